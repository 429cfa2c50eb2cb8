package policy

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"strconv"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/prefixmesh/prefixmesh/internal/provider"
	"github.com/prefixmesh/prefixmesh/shaping"
)

// Options says what a policy may use.
type Options struct {
	// AllowExec permits the exec op, and with it lets whoever edits the file run programs.
	AllowExec bool
	// Funcs are ops written in Go, by the name that a policy gives as `op`.
	Funcs map[string]shaping.Func
}

// Default returns the policy that applies without a file: the built-in routes, with cache hints only.
func Default() *Policy {
	p, err := Parse("default", []byte("version: 1\n"), Options{})
	if err != nil {
		panic(err)
	}
	return p
}

// Load reads and parses a policy file.
func Load(path string, opts Options) (*Policy, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, err
	}
	return Parse(path, data, opts)
}

// readFile reads no more than it takes to see that a file is too large.
func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, maxFileBytes+1))
}

// Parse reads a policy in YAML or JSON. name is the file's name in errors and warnings. Every error
// is an *Error.
func Parse(name string, data []byte, opts Options) (*Policy, error) {
	b := builder{file: name, opts: opts}
	if err := b.build(data); err != nil {
		err.File = name
		return nil, err
	}
	return &b.policy, nil
}

type builder struct {
	file   string
	opts   Options
	policy Policy
}

type fileSettings struct {
	Mode           Mode                      `yaml:"mode"`
	TargetHitRatio float64                   `yaml:"target_hit_ratio"`
	Retention      time.Duration             `yaml:"retention"`
	TenantHeader   string                    `yaml:"tenant_header"`
	BuiltinRoutes  bool                      `yaml:"builtin_routes"`
	Providers      map[string]provider.Entry `yaml:"providers"`
}

func (b *builder) build(data []byte) *Error {
	root, err := readDocument(data)
	if err != nil {
		return err
	}
	if err := checkVersion(root); err != nil {
		return err
	}
	if err := grammar().check(root, ""); err != nil {
		return err
	}
	settings := fileSettings{Mode: Enforce, TargetHitRatio: 0.99, Retention: 720 * time.Hour, BuiltinRoutes: true}
	if err := decode(root, &settings); err != nil {
		return err
	}
	hash := sha256.Sum256(data)
	b.policy = Policy{
		Hash:           hex.EncodeToString(hash[:8]),
		Mode:           settings.Mode,
		TargetHitRatio: settings.TargetHitRatio,
		Retention:      settings.Retention,
		TenantHeader:   settings.TenantHeader,
		catalog:        provider.NewCatalog(settings.Providers),
	}
	if routes := find(root, "routes"); routes != nil {
		if err := b.addRoutes(routes.Content); err != nil {
			return err
		}
	}
	if settings.BuiltinRoutes {
		b.policy.addBuiltinRoutes()
	}
	return nil
}

// checkVersion comes first, so that a newer file is not blamed for its newer keys.
func checkVersion(root *yaml.Node) *Error {
	if root.Kind != yaml.MappingNode {
		return errorAt(root, `a policy is a mapping that starts with "version: %d"`, version)
	}
	n := find(root, "version")
	if n == nil {
		return errorAt(root, `version is missing: start the file with "version: %d"`, version)
	}
	if v, err := strconv.ParseFloat(n.Value, 64); err == nil && v > version {
		return errorAt(n, "version %s is newer than this prefixmesh reads, which is version %d", n.Value, version)
	}
	return nil
}

// decode fills out from a node that the grammar has passed.
func decode(n *yaml.Node, out any) *Error {
	if err := n.Decode(out); err != nil {
		return errorAt(n, "%v", err)
	}
	return nil
}

func (b *builder) warn(n *yaml.Node, r *Route, warning string) {
	b.policy.Warnings = append(b.policy.Warnings, fmt.Sprintf("%s:%d: route %q: %s", b.file, n.Line, r.Name, warning))
}
