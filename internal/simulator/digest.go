package simulator

import (
	"math/bits"
	"slices"

	"github.com/tidwall/gjson"
	"github.com/zeebo/xxh3"
)

// A digest stands for rendered content, whatever its JSON spelling.
type digest struct {
	exact uint64 // as a cache sees it: key order inside schemas and tool inputs counts
	loose uint64 // as a signature sees it: no key order counts
	size  int    // bytes of rendered text
}

type fields = map[string]gjson.Result

func mix(a, b uint64) uint64 {
	h := (bits.RotateLeft64(a, 23) ^ b + 0x9e3779b97f4a7c15) * 0xbf58476d1ce4e5b9
	h = (h ^ h>>31) * 0x94d049bb133111eb
	return h ^ h>>29
}

func textDigest(text string) digest {
	h := xxh3.HashString(text)
	return digest{h, h, len(text)}
}

// then appends next in order.
func (d digest) then(next digest) digest {
	return digest{mix(d.exact, next.exact), mix(d.loose, next.loose), d.size + next.size}
}

// valueDigest covers a value that is rendered as it is written, such as a schema.
func valueDigest(v gjson.Result) digest {
	switch v.Type {
	case gjson.String:
		return textDigest(v.Str)
	case gjson.JSON:
		d := textDigest(v.Raw[:1])
		isObject := v.IsObject()
		v.ForEach(func(key, value gjson.Result) bool {
			if isObject {
				member := textDigest(key.Str).then(valueDigest(value))
				d = digest{mix(d.exact, member.exact), d.loose + member.loose, d.size + member.size + 2}
			} else {
				d = d.then(valueDigest(value))
			}
			return true
		})
		return d
	}
	return digest{size: len(v.Raw)}.then(digest{exact: xxh3.HashString(v.Raw), loose: xxh3.HashString(v.Raw)})
}

// fieldsDigest covers an object that the provider reads field by field, so that its key order is lost.
func fieldsDigest(object fields, except ...string) digest {
	var d digest
	for key, value := range object {
		if isMarkerKey(key) || value.Type == gjson.Null || slices.Contains(except, key) {
			continue
		}
		member := valueDigest(value)
		if key == "type" || key == "signature" || key == "thoughtSignature" {
			member.size = 0
		}
		name := xxh3.HashString(key)
		d = digest{d.exact + mix(name, member.exact), d.loose + mix(name, member.loose), d.size + member.size}
	}
	return d
}

func isMarkerKey(key string) bool { return key == cacheControl || key == breakpoint }
