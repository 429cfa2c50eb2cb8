package engine

import (
	"cmp"
	"net/url"
	"strconv"
	"strings"

	"github.com/prefixmesh/prefixmesh/policy"
	"github.com/prefixmesh/prefixmesh/telemetry"
)

// destination is where a request goes, and under which rules.
type destination struct {
	route    *policy.Route
	provider string
	// upstream is nil unless the policy names one. It takes the place of prefix.
	upstream *url.URL
	prefix   string
	// scope names the upstream in the ledger.
	scope string
}

// unrouted holds the route of requests that match none, by mode. They are still measured, and
// their forms still replay, so deleting a route drains it.
var unrouted = func() map[policy.Mode]*policy.Route {
	routes := map[policy.Mode]*policy.Route{}
	for _, mode := range []policy.Mode{policy.Enforce, policy.Observe, policy.Off} {
		routes[mode] = &policy.Route{Name: "default", Mode: mode, Markers: policy.Markers{Inject: "auto", TTL: "auto"}}
	}
	return routes
}()

func (x *Exchange) target(model string) policy.Target {
	return policy.Target{Host: x.head.Host, Path: x.head.Path, Workload: x.record.Workload, Model: model, ByPrefix: x.head.ByPrefix}
}

func (x *Exchange) resolve(model string) {
	target, catalog := x.target(model), x.policy.Catalog()
	route := cmp.Or(x.policy.Match(target), unrouted[x.policy.Mode])
	d := destination{route: route, provider: route.Provider, upstream: route.Upstream, prefix: route.Match.PathPrefix}
	if d.upstream == nil && x.head.ByPrefix {
		// A route that names no upstream only sets rules, and leaves the way to the built-in ones.
		if builtin := x.policy.Builtin(target); builtin != nil && builtin.Upstream != nil {
			d.upstream, d.prefix, d.provider = builtin.Upstream, builtin.Match.PathPrefix, cmp.Or(d.provider, builtin.Provider)
		} else if address := catalog.Upstream(route.Provider); address != "" && !route.Builtin && d.prefix != "" && x.head.Door == "proxy" {
			d.upstream, _ = url.Parse(address) // the policy checked it
		}
	}
	at := url.URL{Host: x.head.Host}
	if d.upstream != nil {
		at = *d.upstream
	}
	d.provider = cmp.Or(d.provider, catalog.ByHost(at.Host), "generic")
	d.scope = strings.ToLower(strings.TrimSuffix(at.Hostname(), "."))

	r := &x.record
	r.Route, r.Mode, r.Provider, r.Model = route.Name, string(route.Mode), d.provider, telemetry.Label(model)
	r.Host, r.Port = telemetry.Label(d.scope), map[string]int{"http": 80, "https": 443}[at.Scheme]
	if port := at.Port(); port != "" {
		if r.Port, _ = strconv.Atoi(port); r.Port != 80 && r.Port != 443 && (d.upstream != nil || x.head.HostIsUpstream) {
			d.scope += ":" + port
		}
	}
	x.destination = d
	if x.IsModel() {
		x.profile = catalog.Lookup(d.provider, x.endpoint.Dialect.Name, model)
	}
}

// Upstream returns the URL that the policy gives the request, or nil if it gives none. Only the path
// and the query come from the request.
func (x *Exchange) Upstream() *url.URL {
	if x.upstream == nil {
		return nil
	}
	path, query, _ := strings.Cut(x.head.Path, "?")
	target := *x.upstream
	target.RawPath = strings.TrimSuffix(target.EscapedPath(), "/") + strings.TrimPrefix(path, x.prefix)
	target.Path, _ = url.PathUnescape(target.RawPath) // the server has parsed it
	if target.RawQuery != "" && query != "" {
		target.RawQuery += "&"
	}
	target.RawQuery += query
	return &target
}

// edits reports whether the route asks for new edits to what the model reads.
func (d *destination) edits() bool { return d.route.Mode == policy.Enforce && len(d.route.Rules()) > 0 }
