package policy

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"sort"
	"strconv"

	"go.yaml.in/yaml/v3"
)

const (
	maxFileBytes = 1 << 20 // as much as a ConfigMap holds
	maxNodes     = 200_000 // after aliases are expanded
	maxExpanded  = 8 << 20 // bytes of text, likewise
	maxDepth     = 64
)

// An Error is a mistake in a policy file.
type Error struct {
	File  string
	Line  int
	Cause string
}

func (e *Error) Error() string { return fmt.Sprintf("%s:%d: %s", e.File, e.Line, e.Cause) }

// errorAt leaves the file's name to Parse.
func errorAt(n *yaml.Node, format string, args ...any) *Error {
	return &Error{Line: max(n.Line, 1), Cause: fmt.Sprintf(format, args...)}
}

// readDocument returns the file's one document as a plain tree, without aliases or merge keys.
func readDocument(data []byte) (*yaml.Node, *Error) {
	if len(data) > maxFileBytes {
		return nil, &Error{Line: 1, Cause: "the file is larger than 1 MiB"}
	}
	if bare := bytes.TrimPrefix(data, []byte("\ufeff")); json.Valid(bare) {
		data = jsonString.ReplaceAllFunc(bare, requote)
	}
	docs, err := decodeAll(data)
	switch {
	case err != nil:
		return nil, syntaxError(data, err)
	case len(docs) == 0:
		return nil, &Error{Line: 1, Cause: `the file is empty: the shortest policy is "version: 1"`}
	case len(docs) > 1:
		return nil, errorAt(docs[1], "a second YAML document: a policy is one document")
	}
	return new(expander).expand(docs[0], 0)
}

var jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// requote spells a JSON string for the YAML parser, which refuses escaped surrogate pairs.
func requote(literal []byte) []byte {
	var s string
	_ = json.Unmarshal(literal, &s) // it comes from a valid document
	return strconv.AppendQuote(nil, s)
}

// decodeAll returns the documents that hold something.
func decodeAll(data []byte) ([]*yaml.Node, error) {
	var docs []*yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			return docs, nil
		} else if err != nil {
			return nil, err
		}
		if len(doc.Content) > 0 && !isNull(doc.Content[0]) {
			docs = append(docs, doc.Content[0])
		}
	}
}

var yamlErrorPrefix = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)

// syntaxError finds the line of a mistake. The parser names the start of the enclosing block, or no
// line at all, so we look for the shortest beginning of the file that fails in the same way.
func syntaxError(data []byte, err error) *Error {
	var ends []int
	end := 0
	for line := range bytes.Lines(data) {
		end += len(line)
		ends = append(ends, end)
	}
	first := 0
	if m := yamlErrorPrefix.FindStringSubmatch(err.Error()); m != nil {
		named, _ := strconv.Atoi(m[1])
		first = max(min(named, len(ends))-1, 0)
	}
	more := sort.Search(len(ends)-1-first, func(i int) bool {
		_, again := decodeAll(data[:ends[first+i]])
		return again != nil && again.Error() == err.Error()
	})
	index, cause := first+more, yamlErrorPrefix.ReplaceAllString(err.Error(), "")
	if index > 0 && data[ends[index-1]] == '\t' {
		cause += " (indent with spaces, not tabs)"
	}
	return &Error{Line: index + 1, Cause: "not valid YAML: " + cause}
}

type expander struct{ nodes, bytes int }

func (x *expander) expand(n *yaml.Node, depth int) (*yaml.Node, *Error) {
	x.nodes++
	x.bytes += len(n.Value)
	if x.nodes > maxNodes || x.bytes > maxExpanded {
		return nil, errorAt(n, "the policy is too large once its aliases are expanded")
	}
	if depth > maxDepth {
		return nil, errorAt(n, "nested more than %d deep, or an anchor contains itself", maxDepth)
	}
	if n.Kind == yaml.AliasNode {
		return x.expand(n.Alias, depth+1)
	}
	out := *n
	out.Anchor, out.Content = "", make([]*yaml.Node, len(n.Content))
	for i, child := range n.Content {
		var err *Error
		if out.Content[i], err = x.expand(child, depth+1); err != nil {
			return nil, err
		}
	}
	if out.Kind == yaml.MappingNode {
		return &out, flatten(&out)
	}
	return &out, nil
}

// flatten refuses repeated keys, and replaces a merge key by the entries that it brings in.
func flatten(mapping *yaml.Node) *Error {
	lines := map[string]int{}
	var own, sources []*yaml.Node
	for key, value := range entries(mapping) {
		if key.Kind != yaml.ScalarNode {
			return errorAt(key, "a key must be plain text")
		}
		if first, repeated := lines[key.Value]; repeated {
			return errorAt(key, "duplicate key %.60q, first on line %d", key.Value, first)
		}
		lines[key.Value] = key.Line
		switch {
		case key.ShortTag() != "!!merge":
			own = append(own, key, value)
		case value.Kind == yaml.SequenceNode:
			sources = value.Content
		default:
			sources = []*yaml.Node{value}
		}
	}
	for _, source := range sources {
		if source.Kind != yaml.MappingNode {
			return errorAt(mapping, "<< takes a mapping or a list of mappings")
		}
		for key, value := range entries(source) {
			if _, taken := lines[key.Value]; !taken {
				lines[key.Value] = key.Line
				own = append(own, key, value)
			}
		}
	}
	mapping.Content = own
	return nil
}

// entries ranges over the keys and values of a mapping, which may be nil.
func entries(mapping *yaml.Node) func(yield func(key, value *yaml.Node) bool) {
	return func(yield func(key, value *yaml.Node) bool) {
		for i := 0; mapping != nil && i+1 < len(mapping.Content); i += 2 {
			if !yield(mapping.Content[i], mapping.Content[i+1]) {
				return
			}
		}
	}
}

// find follows keys down from a mapping. It returns nil if one is missing or has no value.
func find(n *yaml.Node, keys ...string) *yaml.Node {
	for _, want := range keys {
		mapping := n
		n = nil
		for key, value := range entries(mapping) {
			if key.Value == want && !isNull(value) {
				n = value
			}
		}
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.ShortTag() == "!!null" }
