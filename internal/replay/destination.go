package replay

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/prefixmesh/prefixmesh/internal/dialect"
	"github.com/prefixmesh/prefixmesh/policy"
)

// How a request's provider was found.
const (
	fromPolicy = "policy" // by its route or its host
	fromFlag   = "flag"
	fromFormat = "format"
)

// A Destination is the provider that the simulator plays for some traffic.
type Destination struct {
	Provider string `json:"provider"`
	// From is "policy" if a route or the host names the provider, "flag" if the user did, and
	// "format" if it was assumed from the wire format.
	From string `json:"from"`
	// Unnamed is set if the policy does not lead the engine to this provider, so that it adds no hints.
	Unnamed bool `json:"unnamed,omitempty"`
}

// An address is how a request enters the mesh in order to reach its Destination.
type address struct {
	Destination
	host, prefix string
	proxy        bool
}

// locate finds the door by which a request came or, if it never met a mesh, the one by which it would.
func locate(p *policy.Policy, target policy.Target, format *dialect.Dialect, asked string) address {
	catalog := p.Catalog()
	// Behind Envoy, /anthropic may be a path at the provider itself.
	target.ByPrefix = catalog.ByHost(target.Host) == ""
	if a, routed := follow(p, target); routed {
		if a.From = fromPolicy; a.Provider == "" {
			a.Destination = assume(format, asked)
			a.Unnamed = true
		}
		return a
	}

	assumed := assume(format, asked)
	if prefix := "/" + assumed.Provider; catalog.Upstream(assumed.Provider) != "" {
		target.Path = prefix + target.Path
		if a, _ := follow(p, target); a.proxy && a.Provider == assumed.Provider {
			a.Destination, a.prefix = assumed, prefix
			return a
		}
	}
	assumed.Unnamed = len(catalog.Hosts(assumed.Provider)) == 0
	return address{Destination: assumed, host: hostOf(p, assumed.Provider)}
}

// follow returns the provider that the policy gives a target, and whether it says where the target goes.
func follow(p *policy.Policy, target policy.Target) (a address, routed bool) {
	route := cmp.Or(p.Match(target), &policy.Route{})
	a.host, a.Provider = target.Host, route.Provider
	upstream, host := route.Upstream, target.Host
	if builtin := p.Builtin(target); upstream == nil && builtin != nil {
		upstream, a.Provider = builtin.Upstream, cmp.Or(a.Provider, builtin.Provider)
	}
	if upstream != nil {
		host, a.proxy = upstream.Host, target.ByPrefix
	}
	a.Provider = cmp.Or(a.Provider, p.Catalog().ByHost(host))
	return a, upstream != nil || a.Provider != ""
}

func assume(format *dialect.Dialect, asked string) Destination {
	if asked != "" {
		return Destination{Provider: asked, From: fromFlag}
	}
	native := map[*dialect.Dialect]string{dialect.Anthropic: "anthropic", dialect.Gemini: "gemini", dialect.Converse: "bedrock"}
	return Destination{Provider: cmp.Or(native[format], "openai"), From: fromFormat}
}

// hostOf returns a host by which the engine knows a provider. No connection is ever made to it.
func hostOf(p *policy.Policy, provider string) string {
	if hosts := p.Catalog().Hosts(provider); len(hosts) > 0 {
		return strings.ReplaceAll(hosts[0], "*", "any")
	}
	return provider + ".invalid"
}

// workloadOf names a request's agent as the engine does.
func workloadOf(header http.Header) string {
	product, _, _ := strings.Cut(strings.ReplaceAll(header.Get("User-Agent"), " ", "/"), "/")
	return cmp.Or(header.Get(WorkloadHeader), product, "unknown")
}
