package policy

import (
	"net/url"
	"strings"

	"github.com/prefixmesh/prefixmesh/internal/provider"
)

// A Target is what routes are matched against.
type Target struct {
	Host     string // with or without a port
	Path     string // with or without a query
	Workload string
	Model    string
	// ByPrefix is set where the path's prefix, not the host, says where a request is going: at the
	// proxy, and behind an Envoy that routes like it.
	ByPrefix bool
}

// Match returns the first route that matches, or nil.
func (p *Policy) Match(t Target) *Route {
	for _, r := range p.own {
		if p.holdsBeforeBody(r, &t) && optional(r.Match.Model, t.Model) {
			return r
		}
	}
	return p.Builtin(t)
}

// NeedsModel reports whether Match depends on t.Model, which may take reading the body to learn.
func (p *Policy) NeedsModel(t Target) bool {
	for _, r := range p.own {
		if p.holdsBeforeBody(r, &t) {
			return r.Match.Model != ""
		}
	}
	return false
}

// Builtin returns the built-in route for a target's path prefix or host, or nil. Elsewhere a prefix
// proves nothing, since /anthropic is also a path at DeepSeek and others. Only a route found by
// prefix has an Upstream.
func (p *Policy) Builtin(t Target) *Route {
	for _, r := range p.byPrefix {
		if t.ByPrefix && hasSegments(t.Path, r.Match.PathPrefix) {
			return r
		}
	}
	return p.byHost[p.catalog.ByHost(t.Host)]
}

func (p *Policy) holdsBeforeBody(r *Route, t *Target) bool {
	m := &r.Match
	return (m.PathPrefix == "" || hasSegments(t.Path, m.PathPrefix)) && optional(m.Workload, t.Workload) &&
		(m.Host == "" || provider.MatchHost(m.Host, t.Host) || t.ByPrefix && p.leadsToHost(r, t))
}

// leadsToHost reports whether the target's prefix stands for the host that a route asks for.
func (p *Policy) leadsToHost(r *Route, t *Target) bool {
	leader := r
	if r.Match.PathPrefix == "" || r.Upstream == nil {
		leader = p.Builtin(*t)
	}
	return leader != nil && leader.Upstream != nil && provider.MatchHost(r.Match.Host, leader.Upstream.Host)
}

func optional(pattern, s string) bool { return pattern == "" || provider.Glob(pattern, s) }

func hasSegments(path, prefix string) bool {
	rest, ok := strings.CutPrefix(path, prefix)
	return ok && (rest == "" || rest[0] == '/' || rest[0] == '?')
}

// addBuiltinRoutes offers every provider by host and by path prefix. Both routes have the
// provider's name, so that its traffic is reported alike through every door.
func (p *Policy) addBuiltinRoutes() {
	p.byHost = map[string]*Route{}
	for _, name := range p.catalog.Names() {
		route := func(m Match, upstream *url.URL) *Route {
			r := newRoute(name, p.Mode)
			r.Builtin, r.Provider, r.Match, r.Upstream = true, name, m, upstream
			return r
		}
		if hosts := p.catalog.Hosts(name); len(hosts) > 0 {
			p.byHost[name] = route(Match{Host: strings.Join(hosts, ", ")}, nil)
			p.Routes = append(p.Routes, p.byHost[name])
		}
		if upstream, err := parseUpstream(p.catalog.Upstream(name)); err == nil {
			p.byPrefix = append(p.byPrefix, route(Match{PathPrefix: "/" + name}, upstream))
		}
	}
	p.Routes = append(p.Routes, p.byPrefix...)
}
