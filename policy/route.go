package policy

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/prefixmesh/prefixmesh/shaping"
)

const defaultKeepAliveBytes = 64 << 20

func newRoute(name string, mode Mode) *Route {
	return &Route{
		Name:      name,
		Mode:      mode,
		Markers:   Markers{Inject: "auto", TTL: "auto"},
		Stabilize: Stabilize{Tools: "report", System: "report", Attribution: "keep"},
	}
}

func (b *builder) addRoutes(nodes []*yaml.Node) *Error {
	lines := map[string]int{}
	for _, n := range nodes {
		if name := find(n, "name"); name != nil {
			if first, taken := lines[name.Value]; taken {
				return errorAt(name, "duplicate route name %.60q, first on line %d", name.Value, first)
			}
			lines[name.Value] = name.Line
		}
	}
	firstWith := map[Match]*Route{}
	for i, n := range nodes {
		name := fmt.Sprintf("route-%d", i+1)
		for lines[name] != 0 {
			name += "_"
		}
		r := newRoute(name, b.policy.Mode)
		if err := b.readRoute(n, r); err != nil {
			return err
		}
		b.warnAbout(n, r, firstWith)
		b.policy.own = append(b.policy.own, r)
	}
	b.policy.Routes = slices.Clone(b.policy.own)
	return nil
}

func (b *builder) readRoute(n *yaml.Node, r *Route) *Error {
	var upstream string
	if find(n, "keep_alive") != nil {
		r.KeepAlive = &KeepAlive{MaxBytes: defaultKeepAliveBytes}
	}
	type binding struct {
		path  string
		field any
	}
	bindings := []binding{
		{"name", &r.Name}, {"upstream", &upstream}, {"provider", &r.Provider}, {"mode", &r.Mode},
		{"match.host", &r.Match.Host}, {"match.path_prefix", &r.Match.PathPrefix},
		{"match.model", &r.Match.Model}, {"match.workload", &r.Match.Workload},
		{"markers.inject", &r.Markers.Inject}, {"markers.ttl", &r.Markers.TTL},
		{"stabilize.tools", &r.Stabilize.Tools}, {"stabilize.system", &r.Stabilize.System},
		{"stabilize.attribution", &r.Stabilize.Attribution},
		{"request.first_turn.max_tokens", &r.Request.FirstTurnMaxTokens},
		{"request.first_turn.instruction", &r.Request.FirstTurnInstruction},
	}
	if r.KeepAlive != nil {
		bindings = append(bindings,
			binding{"keep_alive.daily_budget", &r.KeepAlive.DailyBudget}, binding{"keep_alive.max_bytes", &r.KeepAlive.MaxBytes})
	}
	for _, bound := range bindings {
		if value := find(n, strings.Split(bound.path, ".")...); value != nil {
			if err := decode(value, bound.field); err != nil {
				return err
			}
		}
	}
	r.Match.Host = strings.ToLower(r.Match.Host)
	r.Match.PathPrefix = strings.TrimRight(r.Match.PathPrefix, "/")
	r.Upstream, _ = parseUpstream(upstream) // nil if there is none; the grammar refused a bad one

	catalog := b.policy.catalog
	switch {
	case r.Provider != "" && !catalog.Has(r.Provider):
		return errorAt(find(n, "provider"), "unknown provider %.60q%s", r.Provider, suggest(r.Provider, catalog.Names()))
	case r.KeepAlive != nil && r.Upstream == nil:
		return errorAt(find(n, "keep_alive"), "keep_alive needs the route to have an upstream, which is where its reads go")
	case r.Provider == "" && r.Upstream != nil:
		r.Provider = catalog.ByHost(r.Upstream.Host)
	}
	if err := b.readShape(n, r); err != nil {
		return err
	}
	if err := r.Request.readDefaults(find(n, "request", "defaults")); err != nil {
		return err
	}
	r.rules = r.listRules()
	return nil
}

func (b *builder) readShape(route *yaml.Node, r *Route) *Error {
	for kind := range shaping.Kinds {
		n := find(route, "shape", kind.String())
		if n == nil {
			continue
		}
		chain, err := shaping.Parse(n, kind, shaping.Options{AllowExec: b.opts.AllowExec, Funcs: b.opts.Funcs})
		if mistake, ok := errors.AsType[*shaping.Error](err); ok {
			return &Error{Line: mistake.Line, Cause: mistake.Cause}
		} else if err != nil {
			return errorAt(n, "%v", err)
		}
		if r.Shape[kind] = chain; chain != nil {
			for _, warning := range chain.Warnings() {
				b.warn(n, r, warning)
			}
		}
	}
	return nil
}

func (r *Route) listRules() []string {
	var rules []string
	add := func(name string, configured bool) {
		if configured {
			rules = append(rules, name)
		}
	}
	for kind := range shaping.Kinds {
		add("shape."+kind.String(), r.Shape[kind] != nil)
	}
	add("stabilize.tools", r.Stabilize.Tools != "report")
	add("stabilize.system", r.Stabilize.System != "report")
	add("stabilize.attribution", r.Stabilize.Attribution != "keep")
	add("request.defaults", len(r.Request.Defaults) > 0)
	add("request.first_turn", r.Request.FirstTurnMaxTokens > 0 || r.Request.FirstTurnInstruction != "")
	return slices.Clip(rules)
}

// warnAbout notes settings that are valid but unlikely to do what was meant.
func (b *builder) warnAbout(n *yaml.Node, r *Route, firstWith map[Match]*Route) {
	if earlier := firstWith[Match{}]; earlier != nil {
		b.warn(n, r, fmt.Sprintf("never matches, because %q matches everything", earlier.Name))
	} else if earlier := firstWith[r.Match]; earlier != nil {
		b.warn(n, r, fmt.Sprintf("never matches, because %q has the same conditions", earlier.Name))
	} else {
		firstWith[r.Match] = r
	}
	if r.Mode != b.policy.Mode && (r.Mode == Enforce || b.policy.Mode == Off) {
		b.warn(find(n, "mode"), r, fmt.Sprintf("its own mode %s overrides the top-level mode %s", r.Mode, b.policy.Mode))
	}
	if r.Mode == Off && len(r.rules) > 0 {
		b.warn(n, r, "mode off stops replaying what was shaped, which breaks running conversations; observe does not")
	}
}

func (r *Request) readDefaults(n *yaml.Node) *Error {
	for key, value := range entries(n) {
		var out bytes.Buffer
		if err := writeJSON(&out, value); err != nil {
			return err
		}
		if r.Defaults == nil {
			r.Defaults = map[string]json.RawMessage{}
		}
		r.Defaults[key.Value] = out.Bytes()
		r.DefaultKeys = append(r.DefaultKeys, key.Value)
	}
	return nil
}

// writeJSON keeps the order of keys and the spelling of numbers, since a model may read them.
func writeJSON(out *bytes.Buffer, n *yaml.Node) *Error {
	if n.Kind == yaml.ScalarNode {
		return writeJSONScalar(out, n)
	}
	brackets, separators := "[]", ",,"
	if n.Kind == yaml.MappingNode {
		brackets, separators = "{}", ",:"
	}
	out.WriteByte(brackets[0])
	for i, child := range n.Content {
		if i > 0 {
			out.WriteByte(separators[i%2])
		}
		if n.Kind == yaml.MappingNode && i%2 == 0 {
			child.Tag = "!!str"
		}
		if err := writeJSON(out, child); err != nil {
			return err
		}
	}
	out.WriteByte(brackets[1])
	return nil
}

func writeJSONScalar(out *bytes.Buffer, n *yaml.Node) *Error {
	var value any = n.Value
	switch n.ShortTag() {
	case "!!int", "!!float", "!!bool", "!!null":
		if json.Valid([]byte(n.Value)) {
			value = json.RawMessage(n.Value)
		} else if err := decode(n, &value); err != nil {
			return err
		}
	}
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	if encoder.Encode(value) != nil {
		return errorAt(n, "request.defaults: %.60q has no form in JSON", n.Value)
	}
	out.Truncate(out.Len() - len("\n"))
	return nil
}
