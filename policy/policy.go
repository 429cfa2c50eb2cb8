// Package policy defines the policy file: its types, validation, route matching and reload.
package policy

import (
	"encoding/json"
	"net/url"
	"slices"
	"time"

	"github.com/prefixmesh/prefixmesh/internal/provider"
	"github.com/prefixmesh/prefixmesh/shaping"
)

// A Policy is one valid version of the policy file, with defaults filled in. It is read-only.
type Policy struct {
	Hash           string // of the file's content
	TargetHitRatio float64
	Retention      time.Duration
	TenantHeader   string   // in lower case
	Routes         []*Route // the file's own, then the built-in ones
	Warnings       []string // settings that are valid but known to harm agents
	Mode           Mode     // the top-level one, for requests that match no route

	catalog  *provider.Catalog
	own      []*Route
	byHost   map[string]*Route // built-in, by provider
	byPrefix []*Route          // built-in
}

// Catalog returns the built-in providers, as this policy extends them.
func (p *Policy) Catalog() *provider.Catalog { return p.catalog }

// Mode says how much the mesh may do to a request.
type Mode string

// The modes.
const (
	Enforce Mode = "enforce"
	Observe Mode = "observe" // measure and replay forms; no hints, no new edits
	Off     Mode = "off"     // do not even parse
)

// A Route says what happens to the requests that it matches.
type Route struct {
	Name      string
	Builtin   bool
	Match     Match
	Upstream  *url.URL // nil if the route serves only doors that know their destination
	Provider  string   // empty if the destination's host decides
	Mode      Mode
	Markers   Markers
	Shape     [shaping.Kinds]*shaping.Chain // by shaping.Kind; nil where there is no rule
	Stabilize Stabilize
	Request   Request
	KeepAlive *KeepAlive // nil unless asked for

	rules []string
}

// Rules names the content edits that the route asks for, such as shape.tool_result or
// stabilize.tools. The caller must not change the slice.
func (r *Route) Rules() []string { return r.rules }

// Match holds the conditions of a route. An empty one always holds; * matches any run of characters.
type Match struct {
	Host       string
	PathPrefix string // whole segments, with no * and no final slash
	Model      string
	Workload   string
}

// Markers says whether cache hints are added, and for how long they ask.
type Markers struct {
	Inject string // auto, always or never
	TTL    string // auto, 5m or 1h
}

// Stabilize says how the head of a running conversation is held when the client changes it.
type Stabilize struct {
	Tools       string // report, restore or hold
	System      string // report or append
	Attribution string // keep or drop
}

// Request holds settings that a conversation takes on at its first turn.
type Request struct {
	// Defaults maps a top-level parameter to its value when the client leaves it out.
	Defaults             map[string]json.RawMessage
	DefaultKeys          []string // the keys of Defaults, in the file's order
	FirstTurnMaxTokens   int
	FirstTurnInstruction string
}

// KeepAlive bounds the reads that keep idle conversations cached.
type KeepAlive struct {
	DailyBudget float64 // US dollars
	MaxBytes    int64   // of request bodies held in memory
}

// A Source yields the policy in force: a Policy itself, or a Watcher.
type Source interface {
	Policy() *Policy
	// LastError says why a newer version is not in force.
	LastError() error
}

// Policy returns p, which makes a Policy a Source that never changes.
func (p *Policy) Policy() *Policy { return p }

// LastError returns nil.
func (*Policy) LastError() error { return nil }

// Edits reports whether any route asks for a change to what the model reads.
func (p *Policy) Edits() bool {
	return slices.ContainsFunc(p.Routes, func(r *Route) bool { return len(r.rules) > 0 })
}
