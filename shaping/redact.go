package shaping

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

// A secretFormat is found by searching for a literal, which is far quicker than a regular
// expression, and then matching the rest in place.
type secretFormat struct {
	literals []string
	// rest matches right after a literal. With a group, only that is the secret.
	rest *regexp.Regexp
	// midWord lets the literal be the end of a longer word.
	midWord bool
	// needsDigit tells a secret from a name in source code.
	needsDigit bool
}

// secretFormats returns the built-in formats. No rest can run over the start of another attempt
// and then fail, so the search stays linear.
func secretFormats() []secretFormat {
	format := func(rest string, literals ...string) secretFormat {
		return secretFormat{literals: literals, rest: regexp.MustCompile(`^(?:` + rest + `)`)}
	}
	named := func(needsDigit bool, rest string, literals ...string) secretFormat {
		f := format(rest, literals...)
		f.midWord, f.needsDigit = true, needsDigit
		return f
	}
	const (
		value       = `([\w+/~!@#%^*-]{8,}=*)(?:["'\s,;&\\]|$)`
		assignment  = `\\?["']?[ \t]*[:=][ \t]*\\?["']?` + value
		keyHeader   = `[A-Z ]*PRIVATE KEY(?: BLOCK)?-----`
		untilDashes = `(?:-?[^-])*`
	)
	return []secretFormat{
		format(`[\w-]{20,}`, "sk-", "glpat-", "github_pat_", "pypi-AgE", "GOCSPX-"),
		format(`[pousr]_[A-Za-z0-9]{30,}`, "gh"),
		format(`[A-Za-z0-9]{30,}`, "hf_", "npm_", "gsk_", "xai-"),
		format(`[A-Za-z0-9]{16,}`, "sk_live_", "sk_test_", "rk_live_", "whsec_"),
		format(`[A-Z0-9]{16}\b`, "AKIA", "ASIA"),
		format(`[A-Za-z0-9]{12,30}\b`, "LTAI"),
		format(`[\w-]{30,}`, "AIza", "ya29."),
		format(`[abeprs]-[A-Za-z0-9-]{10,}`, "xox"),
		format(`[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*`, "eyJ"),
		named(false, `([\w/]{20,})`, "hooks.slack.com/services/"),
		named(false, keyHeader+`(?:(`+untilDashes+`[A-Za-z0-9+/]{16}`+untilDashes+`)-----END|((?:(?:\s|\\n)+[A-Za-z0-9+/=]{16,})+))`, "-----BEGIN "),
		named(false, `[^\s:/@"']*:([^\s/"'${<][^\s/"']*)@`, "://"),
		named(false, `([\w.~+/-]{20,}=*)`, "Bearer "),
		named(false, `([A-Za-z0-9+/]{8,}=*)`, "uthorization: Basic "),
		named(false, `=["']?`+value, "API_KEY", "SECRET_KEY", "ACCESS_KEY", "TOKEN", "SECRET", "PASSWORD"),
		named(true, assignment, "API_KEY", "SECRET_KEY", "ACCESS_KEY", "TOKEN", "SECRET", "PASSWORD",
			"api_key", "api-key", "apikey", "piKey", "secret_key", "access_key", "AccessKey", "AccountKey",
			"token", "Token", "secret", "Secret", "password", "Password"),
	}
}

type span struct{ start, end int }

func redactOp(p *params) step {
	var formats []secretFormat
	if p.flag("builtin", true) {
		formats = secretFormats()
	}
	var patterns []*regexp.Regexp
	for _, pattern := range p.list("patterns") {
		re := p.compile("patterns", pattern)
		if re != nil && re.MatchString("") {
			p.fail("patterns", "the pattern %q matches the empty text", pattern)
		}
		patterns = append(patterns, re)
	}
	if formats == nil && patterns == nil {
		p.fail("builtin", "with builtin: false, patterns is required")
	}
	replacement := p.text("replacement", "[REDACTED]")
	return step{redacts: true, edit: func(s string) string {
		var secrets []span
		for _, f := range formats {
			for _, literal := range f.literals {
				secrets = f.find(secrets, s, literal)
			}
		}
		for _, re := range patterns {
			group := 2 * max(0, re.SubexpIndex("secret"))
			for _, at := range re.FindAllStringSubmatchIndex(s, -1) {
				if at[group] < at[group+1] {
					secrets = append(secrets, span{at[group], at[group+1]})
				}
			}
		}
		return replaceSpans(s, secrets, replacement)
	}}
}

// find appends the secrets in s that are introduced by literal.
func (f secretFormat) find(secrets []span, s, literal string) []span {
	for at := 0; ; {
		i := strings.Index(s[at:], literal)
		if i < 0 {
			return secrets
		}
		start := at + i
		if at = start + len(literal); !f.midWord && endsInWord(s[:start]) {
			continue
		}
		groups := f.rest.FindStringSubmatchIndex(s[at:])
		if groups == nil {
			continue
		}
		secret := span{start, at + groups[1]}
		for g := 2; g < len(groups); g += 2 {
			if groups[g] >= 0 {
				secret = span{at + groups[g], at + groups[g+1]}
			}
		}
		if !f.needsDigit || strings.ContainsAny(s[secret.start:secret.end], "0123456789") {
			secrets = append(secrets, secret)
		}
		at = secret.end
	}
}

// endsInWord reports whether what follows s would continue a word. The letters and digits that end
// an escape (\n, %20 or a colour code) are not one.
func endsInWord(s string) bool {
	n := len(s)
	if n == 0 || !isWordByte(s[n-1]) && s[n-1] != '-' {
		return false
	}
	if n >= 2 && s[n-2] == '\\' || n >= 3 && s[n-3] == '%' {
		return false
	}
	if s[n-1] == '-' {
		return n >= 2 && (isWordByte(s[n-2]) || s[n-2] == '-') // A lone dash is a removed line in a diff.
	}
	return s[n-1] != 'm' || !strings.HasSuffix(strings.TrimRight(s[:n-1], "0123456789;"), "\x1b[")
}

func isWordByte(c byte) bool {
	return c|0x20 >= 'a' && c|0x20 <= 'z' || c >= '0' && c <= '9' || c == '_'
}

// replaceSpans replaces each span of s. Spans that overlap become one.
func replaceSpans(s string, spans []span, replacement string) string {
	if len(spans) == 0 {
		return s
	}
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	var out strings.Builder
	out.Grow(len(s))
	copied := 0
	for _, sp := range spans {
		if sp.start >= copied {
			out.WriteString(s[copied:sp.start])
			out.WriteString(replacement)
		}
		copied = max(copied, sp.end)
	}
	out.WriteString(s[copied:])
	return out.String()
}
