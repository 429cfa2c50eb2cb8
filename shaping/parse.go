package shaping

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Options says which ops a rule may use beyond the built-in ones.
type Options struct {
	// AllowExec permits the exec op, and with it lets whoever edits the rule run programs.
	AllowExec bool
	// Funcs are ops written in Go, by the name that a rule gives as `op`.
	Funcs map[string]Func
}

// A builder reads an op's keys and returns its step. It reads every key even after a mistake.
type builder func(*params) step

func builtins() map[string]builder {
	return map[string]builder{
		"keep":        keepOp,
		"drop":        dropOp,
		"stub":        stubOp,
		"head":        headOp,
		"tail":        tailOp,
		"truncate":    truncateOp,
		"first_lines": firstLinesOp,
		"json_field":  jsonFieldOp,
		"regex":       regexOp,
		"squeeze":     squeezeOp,
		"redact":      redactOp,
		"extract":     extractOp,
		"exec":        execOp,
		"http":        httpOp,
		"script":      scriptOp,
	}
}

// Parse reads a rule: a list of ops, or a mapping of `ops` and filters. An empty rule gives a nil
// Chain. Every error is an *Error.
func Parse(node *yaml.Node, kind Kind, opts Options) (*Chain, error) {
	if node == nil || node.IsZero() {
		return nil, nil
	}
	chain, ops := &Chain{}, resolve(node)
	if ops.Kind == yaml.MappingNode {
		p := newParams(kind.String(), ops)
		if p.has("op") {
			return nil, p.errorAt("op", "ops go in a list: [{op: ...}]")
		}
		ops = chain.readFilters(p, kind)
		if err := p.finish(); err != nil || ops == nil {
			return nil, err
		}
	}
	if ops.ShortTag() == "!!null" {
		return nil, nil
	}
	if ops.Kind != yaml.SequenceNode {
		return nil, &Error{ops.Line, kind.String() + ": want a list of ops, such as [{op: truncate, max_chars: 8192}]"}
	}
	for _, item := range ops.Content {
		s, err := parseOp(resolve(item), opts)
		if err != nil {
			return nil, err
		}
		chain.steps = append(chain.steps, s)
	}
	if chain.steps == nil {
		return nil, nil
	}
	chain.warnings = chain.harms(kind)
	return chain, nil
}

// readFilters reads the mapping form of a rule and returns its ops.
func (c *Chain) readFilters(p *params, kind Kind) *yaml.Node {
	c.tools = p.list("tools")
	c.excludeTools = p.list("exclude_tools")
	c.minChars = p.count("min_chars", 0, 0)
	c.skipErrors = p.flag("skip_errors", false)
	if c.tools != nil && len(c.tools) == 0 {
		p.fail("tools", "tools is empty: name some, or leave it out to take every tool")
	}
	for _, key := range []string{"tools", "exclude_tools"} {
		if p.has(key) && kind != ToolResult && kind != ToolArgs {
			p.fail(key, "%s applies only to tool_result and tool_args", key)
		}
	}
	if len(p.values) > 0 {
		p.require("ops")
	}
	return p.raw("ops", schema{})
}

func parseOp(node *yaml.Node, opts Options) (step, error) {
	if node.Kind != yaml.MappingNode {
		return step{}, &Error{node.Line, "an op is a mapping, such as {op: truncate, max_chars: 8192}"}
	}
	p := newParams("op", node)
	name := p.requiredText("op")
	if p.err != nil {
		return step{}, p.err
	}
	p.owner = name
	ops := builtins()
	for funcName, fn := range opts.Funcs {
		if funcName == name && ops[name] != nil {
			return step{}, p.errorAt("op", "a Go function is registered under the name of this built-in op")
		}
		ops[funcName] = funcOp(fn)
	}
	if ops[name] == nil {
		known := strings.Join(slices.Sorted(maps.Keys(ops)), ", ")
		return step{}, &Error{p.values["op"].Line, fmt.Sprintf("unknown op %q (there are %s)", name, known)}
	}
	if name == "exec" && !opts.AllowExec {
		return step{}, p.errorAt("op", "this op runs a program, which needs --allow-exec")
	}
	p.trusted = opts.AllowExec
	s := ops[name](p)
	s.name = name
	return s, p.finish()
}

// Schema returns the JSON Schema of one rule, with the built-in ops.
func Schema() map[string]any {
	ops := builtins()
	var variants []any
	for _, name := range slices.Sorted(maps.Keys(ops)) {
		p := newParams(name, &yaml.Node{Kind: yaml.MappingNode})
		p.require("op")
		p.raw("op", schema{"const": name})
		ops[name](p)
		variants = append(variants, p.schema())
	}
	list := schema{"type": []string{"array", "null"}, "items": schema{"oneOf": variants}}
	p := newParams("rule", &yaml.Node{Kind: yaml.MappingNode})
	new(Chain).readFilters(p, ToolResult)
	p.raw("ops", list)
	return schema{"oneOf": []any{list, p.schema()}}
}
