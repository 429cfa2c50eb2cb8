package provider

import (
	"regexp"
	"strings"
)

// Glob reports whether s matches pattern, in which * stands for any run of characters.
func Glob(pattern, s string) bool { return glob(pattern, s, false) }

// MatchHost is Glob for a host as a request names it: case and a final dot do not count, nor does
// the port unless the pattern has one. The pattern must be in lower case.
func MatchHost(pattern, host string) bool {
	if withoutPort(pattern) == pattern {
		host = strings.TrimSuffix(withoutPort(host), ".")
	}
	return glob(pattern, host, true)
}

func withoutPort(host string) string {
	for i := len(host) - 1; i >= 0 && host[i] != ']' && host[i] != '.'; i-- {
		if host[i] == ':' {
			return host[:i]
		}
	}
	return host
}

func glob(pattern, s string, fold bool) bool {
	p, i, star, resume := 0, 0, -1, 0
	for i < len(s) {
		c := s[i]
		if fold && 'A' <= c && c <= 'Z' {
			c += 'a' - 'A'
		}
		switch {
		case p < len(pattern) && pattern[p] == '*':
			p++
			if p == len(pattern) {
				return true
			}
			star, resume = p, i
		case p < len(pattern) && pattern[p] == c:
			p++
			i++
		case star >= 0:
			resume++
			p, i = star, resume
		default:
			return false
		}
	}
	return strings.Trim(pattern[p:], "*") == ""
}

// spell gives one spelling to names that platforms write with dots or dashes, in either case.
func spell(model string) string { return strings.ReplaceAll(strings.ToLower(model), ".", "-") }

// What platforms put around a model's name: a vendor or ARN path, Bedrock's region and vendor, and
// dates, revisions and variants.
var (
	modelPrefix = regexp.MustCompile(`^(.*/)?(([a-z-]+\.)?anthropic\.)?`)
	modelSuffix = regexp.MustCompile(`(-\d{8}(-v\d+)?|-\d{4}-\d\d-\d\d|-v1|-latest)?([@:\[].*)?$`)
)

func bareModel(model string) string {
	model = modelPrefix.ReplaceAllString(strings.ToLower(model), "")
	return spell(modelSuffix.ReplaceAllString(model, ""))
}
