package simulator

import (
	"errors"
	"fmt"
	"slices"

	"github.com/tidwall/gjson"
)

// OnlyHintsDiffer returns an error that names the place, unless received is sent with nothing but cache
// hints added: markers, a TTL on a marker that had none, a cache key, cache options, a request for streamed
// usage, and a string turned into a lone text block. Key order counts, and the client's own hints must stay.
func OnlyHintsDiffer(sent, received []byte) error {
	if !gjson.ValidBytes(sent) || !gjson.ValidBytes(received) {
		return errors.New("a body is not valid JSON")
	}
	if at, differs := difference("", gjson.ParseBytes(sent), gjson.ParseBytes(received)); differs {
		return fmt.Errorf("more than hints changed at $%s", at)
	}
	return nil
}

// difference compares two values found under key, and returns the path of the first difference.
func difference(key string, sent, received gjson.Result) (at string, differs bool) {
	switch {
	case sent.Raw == received.Raw, key == "include_usage" && received.Type == gjson.True:
		return "", false
	case sent.Type == gjson.Null && key == "stream_options":
		return difference(key, gjson.Parse("{}"), received)
	case sent.Type == gjson.String && received.IsArray() && (key == "content" || key == "system" || key == "output"):
		parts := received.Array()
		if len(parts) != 1 {
			return "", true
		}
		part := parts[0].Map()
		return "", !isText(part) || part["text"].Str != sent.Str || len(part)-len(markersIn(part, false)) != 2
	case sent.IsObject() && received.IsObject(), sent.IsArray() && received.IsArray():
		return memberDifference(key, members(sent), members(received))
	}
	return "", sent.Type != gjson.String || received.Type != gjson.String || sent.Str != received.Str
}

// A member of an array has no key.
type member struct {
	key   string
	value gjson.Result
}

func members(container gjson.Result) (all []member) {
	container.ForEach(func(key, value gjson.Result) bool {
		all = append(all, member{key.Str, value})
		return true
	})
	return all
}

func memberDifference(parent string, sent, received []member) (string, bool) {
	i := 0
	for _, got := range received {
		if i < len(sent) && sent[i].key == got.key && isCachePoint(sent[i]) == isCachePoint(got) {
			if at, differs := difference(got.key, sent[i].value, got.value); differs {
				return step(sent[i], i) + at, true
			}
			i++
		} else if !mayBeAdded(parent, got) {
			return step(got, i), true
		}
	}
	if i < len(sent) {
		return step(sent[i], i), true
	}
	return "", false
}

func step(m member, index int) string {
	if m.key == "" {
		return fmt.Sprintf(".%d", index)
	}
	return "." + m.key
}

func isCachePoint(m member) bool { return m.key == "" && m.value.Get(cachePoint).Exists() }

func mayBeAdded(parent string, m member) bool {
	switch {
	case isMarkerKey(parent), parent == cachePoint, parent == "prompt_cache_options":
		return m.key == "ttl"
	case parent == "stream_options":
		return m.key == "include_usage"
	}
	return isMarkerKey(m.key) || isCachePoint(m) ||
		parent == "" && slices.Contains([]string{"prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "stream_options"}, m.key)
}
