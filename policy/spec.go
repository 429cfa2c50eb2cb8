package policy

import (
	"cmp"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// A spec says what may stand at one place in the file. It both checks a policy and gives the JSON
// Schema, so that the two cannot drift apart.
type spec struct {
	kind kind
	doc  string
	want string // completes "must be ..." for a scalar

	enum     []string
	pattern  *regexp.Regexp
	min, max float64
	// refine makes the checks that a pattern cannot, and may put the value in its standard form.
	refine func(*yaml.Node) (cause string)

	fields   map[string]*spec
	required []string
	keys     *spec // of an object whose keys are the user's
	each     *spec // the items of a list, or the values of such an object

	ref string // its name under $defs, if it has one
}

type kind string

const (
	object  kind = "object"
	list    kind = "array"
	text    kind = "string"
	integer kind = "integer"
	number  kind = "number"
	boolean kind = "boolean"
	opaque  kind = "" // checked by whoever reads it
)

// check reports the first mistake in n, which stands at path.
func (s *spec) check(n *yaml.Node, path string) *Error {
	switch {
	case s.kind == opaque:
		return nil
	case s.kind != object && s.kind != list:
		return s.checkScalar(n, path)
	case isNull(n):
		return nil // a section whose lines are all commented out
	case s.kind == object:
		return s.checkObject(n, path)
	case n.Kind != yaml.SequenceNode:
		return errorAt(n, "%s must be a list", path)
	}
	for _, item := range n.Content {
		if isNull(item) {
			return errorAt(item, "%s has an empty item", path)
		}
		if err := s.each.check(item, path+"[]"); err != nil {
			return err
		}
	}
	return nil
}

func (s *spec) checkObject(n *yaml.Node, path string) *Error {
	if n.Kind != yaml.MappingNode {
		return errorAt(n, "%s must be a mapping of keys to values", path)
	}
	for key, value := range entries(n) {
		field := cmp.Or(s.fields[key.Value], s.each)
		if field == nil {
			return errorAt(key, "unknown key %.60q in %s%s", key.Value, cmp.Or(path, "the policy"),
				suggest(key.Value, slices.Sorted(maps.Keys(s.fields))))
		}
		if s.keys != nil {
			if err := s.keys.check(key, "a key of "+path); err != nil {
				return err
			}
		}
		if err := field.check(value, strings.TrimPrefix(path+"."+key.Value, ".")); err != nil {
			return err
		}
	}
	for _, key := range s.required {
		if find(n, key) == nil {
			return errorAt(n, "%s needs %s", path, key)
		}
	}
	return nil
}

func (s *spec) checkScalar(n *yaml.Node, path string) *Error {
	if n.Kind != yaml.ScalarNode || isNull(n) {
		return errorAt(n, "%s must be %s", path, s.want)
	}
	if !s.admits(n) {
		if s.admits(&yaml.Node{Kind: yaml.ScalarNode, Value: n.Value}) {
			return errorAt(n, "%s must be %s, without quotes", path, s.want)
		}
		if strings.Contains(n.Value, "@") || strings.Contains(n.Value, "://") { // a URL may hold a credential
			return errorAt(n, "%s must be %s", path, s.want)
		}
		return errorAt(n, "%s must be %s, not %.60q", path, s.want, n.Value)
	}
	if s.refine != nil {
		if cause := s.refine(n); cause != "" {
			return errorAt(n, "%s %s", path, cause)
		}
	}
	return nil
}

func (s *spec) admits(n *yaml.Node) bool {
	switch s.kind {
	case text:
		n.Tag = "!!str" // a name such as 2027 needs no quotes
		return (s.enum == nil || slices.Contains(s.enum, n.Value)) && (s.pattern == nil || s.pattern.MatchString(n.Value))
	case boolean:
		return n.ShortTag() == "!!bool" && n.Decode(new(bool)) == nil
	default:
		var v float64
		return n.Decode(&v) == nil && s.min <= v && v <= s.max && (s.kind == number || v == math.Trunc(v))
	}
}

// jsonSchema describes s. A spec that has a ref is added to defs and referred to.
func (s *spec) jsonSchema(defs map[string]any) map[string]any {
	if s.ref != "" {
		if _, known := defs[s.ref]; !known {
			inline := *s
			inline.ref, defs[s.ref] = "", nil
			defs[s.ref] = inline.jsonSchema(defs)
		}
		return map[string]any{"$ref": "#/$defs/" + s.ref}
	}
	out := map[string]any{}
	put := func(key string, value any, wanted bool) {
		if wanted {
			out[key] = value
		}
	}
	put("description", s.doc, s.doc != "")
	put("type", s.kind, s.kind != opaque)
	switch s.kind {
	case text:
		put("enum", s.enum, s.enum != nil)
		put("type", []kind{text, number}, s.enum == nil && (s.pattern == nil || s.pattern.MatchString("1")))
		if s.pattern != nil {
			out["pattern"] = s.pattern.String()
		}
	case integer, number:
		out["minimum"], out["maximum"] = s.min, s.max
	case list:
		out["type"], out["items"] = []kind{list, "null"}, s.each.jsonSchema(defs)
	case object:
		properties := map[string]any{}
		for key, field := range s.fields {
			properties[key] = field.jsonSchema(defs)
		}
		out["type"], out["additionalProperties"] = []kind{object, "null"}, false
		put("properties", properties, len(properties) > 0)
		put("required", s.required, s.required != nil)
		if s.each != nil {
			out["additionalProperties"], out["propertyNames"] = s.each.jsonSchema(defs), s.keys.jsonSchema(defs)
		}
	}
	return out
}

// suggest names the nearest of the known words, or all of them if none is near.
func suggest(word string, known []string) string {
	word = strings.ToLower(word[:min(len(word), 60)])
	nearest := slices.MinFunc(known, func(a, b string) int { return editDistance(word, a) - editDistance(word, b) })
	if editDistance(word, nearest) <= max(2, len(word)/3) {
		return `: did you mean "` + nearest + `"?`
	}
	return ": expected one of " + strings.Join(known, ", ")
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
