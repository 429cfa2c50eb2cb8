package shaping

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// An Error is a mistake in a rule.
type Error struct {
	Line  int
	Cause string
}

func (e *Error) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Cause) }

type schema = map[string]any

// params reads the keys of one YAML mapping. Reading a key also declares it, so parsing, the check
// for unknown keys and the JSON Schema cannot drift apart. The first error is kept for finish.
type params struct {
	owner      string
	node       *yaml.Node
	values     map[string]yaml.Node
	properties schema
	required   []string
	err        error
	// trusted is set if whoever edits the rule may run programs, and so read any secret.
	trusted bool
}

func newParams(owner string, node *yaml.Node) *params {
	p := &params{owner: owner, node: node, properties: schema{}}
	if err := node.Decode(&p.values); err != nil {
		p.fail("", "%s", strings.Join(strings.Fields(strings.TrimPrefix(err.Error(), "yaml: unmarshal errors:")), " "))
	}
	return p
}

func (p *params) has(key string) bool {
	_, ok := p.values[key]
	return ok
}

// fail records a mistake on the line of key's value, or of the mapping if it lacks that key.
func (p *params) fail(key, format string, args ...any) {
	if p.err == nil {
		p.err = p.errorAt(key, format, args...)
	}
}

func (p *params) errorAt(key, format string, args ...any) *Error {
	line := p.node.Line
	if value, ok := p.values[key]; ok {
		line = value.Line
	}
	return &Error{Line: line, Cause: p.owner + ": " + fmt.Sprintf(format, args...)}
}

// finish returns the first mistake. An unknown key comes first, as it often explains a missing one.
func (p *params) finish() error {
	for _, key := range slices.Sorted(maps.Keys(p.values)) {
		if p.properties[key] == nil {
			return p.errorAt(key, "unknown key %q (it takes %s)", key, strings.Join(slices.Sorted(maps.Keys(p.properties)), ", "))
		}
	}
	return p.err
}

func (p *params) schema() schema {
	s := schema{"type": "object", "properties": p.properties, "additionalProperties": false}
	if p.required != nil {
		s["required"] = p.required
	}
	return s
}

func (p *params) require(key string) {
	p.required = append(p.required, key)
	if !p.has(key) {
		p.fail(key, "%s is required", key)
	}
}

// raw declares key and returns its value, or nil if it is absent.
func (p *params) raw(key string, s schema) *yaml.Node {
	p.properties[key] = s
	value, ok := p.values[key]
	if !ok {
		return nil
	}
	return resolve(&value)
}

func read[T any](p *params, key string, value T, want string, s schema) T {
	node := p.raw(key, s)
	if node == nil {
		return value
	}
	// The decoder would round a fraction down and take a null for the default.
	mistyped := node.ShortTag() == "!!null" || s["type"] == "integer" && node.ShortTag() != "!!int"
	if mistyped || node.Decode(&value) != nil {
		p.fail(key, "%s must be %s", key, want)
	}
	return value
}

func (p *params) count(key string, byDefault, least int) int {
	want := fmt.Sprintf("a whole number of at least %d", least)
	n := read(p, key, byDefault, want, schema{"type": "integer", "minimum": least})
	if n < least && p.has(key) {
		p.fail(key, "%s must be %s", key, want)
	}
	return n
}

func (p *params) flag(key string, byDefault bool) bool {
	return read(p, key, byDefault, "true or false", schema{"type": "boolean", "default": byDefault})
}

func (p *params) text(key, byDefault string) string {
	return read(p, key, byDefault, "a string", schema{"type": "string"})
}

func (p *params) requiredText(key string) string {
	p.require(key)
	s := p.text(key, "")
	if s == "" {
		p.fail(key, "%s must not be empty", key)
	}
	return s
}

// choice reads one of options, of which the first is the default.
func (p *params) choice(key string, options ...string) string {
	want := "one of " + strings.Join(options, ", ")
	s := read(p, key, options[0], want, schema{"enum": options, "default": options[0]})
	if !slices.Contains(options, s) {
		p.fail(key, "%s must be %s", key, want)
	}
	return s
}

func (p *params) list(key string) []string {
	return read[[]string](p, key, nil, "a list of strings, such as [a, b]",
		schema{"type": "array", "items": schema{"type": []string{"string", "number", "boolean"}}})
}

func (p *params) table(key string) map[string]string {
	return read[map[string]string](p, key, nil, "a mapping of names to strings",
		schema{"type": "object", "additionalProperties": schema{"type": []string{"string", "number", "boolean"}}})
}

func (p *params) duration(key string, byDefault time.Duration) time.Duration {
	const want = "a positive duration, such as 2s or 500ms"
	d := read(p, key, byDefault, want, schema{"type": "string", "pattern": `^([0-9.]+(ns|us|µs|ms|s|m|h))+$`})
	if d <= 0 {
		p.fail(key, "%s must be %s", key, want)
	}
	return d
}

// resolve looks through aliases and the document wrapper.
func resolve(node *yaml.Node) *yaml.Node {
	switch {
	case node.Kind == yaml.AliasNode:
		return resolve(node.Alias)
	case node.Kind == yaml.DocumentNode && len(node.Content) > 0:
		return resolve(node.Content[0])
	}
	return node
}
