package usage

import (
	"bytes"
	"strings"
	"unsafe"

	"github.com/tidwall/gjson"
)

// view returns b as a string without a copy. Whatever outlives b must be cloned.
func view(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

func skipSpace(b []byte) []byte {
	for len(b) > 0 && b[0] <= ' ' {
		b = b[1:]
	}
	return b
}

// valueAfter returns what follows the first JSON key, at any depth, that ends in keyEnd, or nil.
// KeyEnd includes the closing quote, so text inside a string, whose quotes are escaped, never matches.
func valueAfter(data []byte, keyEnd string) []byte {
	for {
		i := strings.Index(view(data), keyEnd)
		if i < 0 {
			return nil
		}
		if data = skipSpace(data[i+len(keyEnd):]); len(data) > 0 && data[0] == ':' {
			return skipSpace(data[1:])
		}
	}
}

// hasValue reports, without parsing, whether such a key has a value other than null or "".
func hasValue(data []byte, keyEnd string) bool {
	for {
		if data = valueAfter(data, keyEnd); len(data) == 0 {
			return false
		}
		if data[0] != 'n' && !bytes.HasPrefix(data, []byte(`""`)) {
			return true
		}
	}
}

// members calls f for each member of an object or element of an array, and for nothing else.
func members(v gjson.Result, f func(key string, value gjson.Result)) {
	if v.Type == gjson.JSON {
		v.ForEach(func(key, value gjson.Result) bool {
			f(key.Str, value)
			return true
		})
	}
}

// keep stores a copy of v in dst if v is a short identifier, and so cannot be prose.
func keep(dst *string, v gjson.Result) {
	if v.Str != *dst && isIdentifier(v.Str, 128) {
		*dst = strings.Clone(v.Str)
	}
}

func isIdentifier(s string, maxLen int) bool {
	for i := range len(s) {
		b := s[i]
		if letter := b | 0x20; (letter < 'a' || letter > 'z') && (b < '0' || b > '9') && !strings.ContainsRune("_-.:/@+=", rune(b)) {
			return false
		}
	}
	return s != "" && len(s) <= maxLen
}

// isHostName admits names such as "Google AI Studio".
func isHostName(s string) bool {
	return strings.Count(s, " ") <= 2 && isIdentifier(strings.ReplaceAll(s, " ", "_"), 32)
}

// knownErrorTypes are the only error types passed on, since an error body may quote the request anywhere.
const knownErrorTypes = " api_error authentication_error billing_error invalid_request_error not_found_error" +
	" overloaded_error permission_error rate_limit_error request_too_large timeout_error thread_not_found" +
	" content_filter context_length_exceeded insufficient_quota invalid_api_key invalid_prompt model_not_found" +
	" rate_limit_exceeded server_error server_is_overloaded slow_down data_inspection_failed" +
	" CANCELLED DEADLINE_EXCEEDED FAILED_PRECONDITION INTERNAL INVALID_ARGUMENT NOT_FOUND PERMISSION_DENIED" +
	" RESOURCE_EXHAUSTED UNAUTHENTICATED UNAVAILABLE" +
	" internalServerException modelStreamErrorException modelTimeoutException serviceUnavailableException" +
	" throttlingException validationException "

// errorType returns the first candidate that is a known type or an HTTP status.
func errorType(candidates ...string) string {
	for _, s := range candidates {
		isStatus := len(s) == 3 && strings.Trim(s, "0123456789") == ""
		if isStatus || isIdentifier(s, 32) && strings.Contains(knownErrorTypes, " "+s+" ") {
			return strings.Clone(s)
		}
	}
	return "provider_error"
}
