package provider

import (
	"bytes"
	"cmp"
	_ "embed"
	"hash/maphash"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"go.yaml.in/yaml/v3"
)

// Generic is the provider of which nothing is known.
const Generic = "generic"

const (
	cacheSets   = 512
	maxModelLen = 512 // longer than any ARN
)

//go:embed providers.yaml
var builtinYAML []byte

var builtin = sync.OnceValue(func() map[string]Entry {
	var file struct {
		Shared    map[string][]Rule `yaml:"shared"`
		Providers map[string]Entry  `yaml:"providers"`
	}
	decoder := yaml.NewDecoder(bytes.NewReader(builtinYAML))
	decoder.KnownFields(true)
	if err := decoder.Decode(&file); err != nil {
		panic("provider: providers.yaml: " + err.Error())
	}
	return file.Providers
})

// A Catalog knows the built-in providers and those of one policy. It is safe for concurrent use.
type Catalog struct {
	entries map[string]*Entry
	hosts   []hostPattern
	seed    maphash.Seed
	// Model names come from clients, so profiles are kept in a table of fixed size.
	cache [cacheSets][2]atomic.Pointer[cached]
}

type hostPattern struct {
	pattern  string
	provider string
}

type lookupKey struct{ provider, format, model string }

type cached struct {
	key     lookupKey
	profile *Profile
}

// NewCatalog returns the built-in providers with overrides, which may be nil, laid over them. An
// override's rules come after the built-in ones, and its hosts before.
func NewCatalog(overrides map[string]Entry) *Catalog {
	c := &Catalog{entries: map[string]*Entry{}, seed: maphash.MakeSeed()}
	for _, layer := range []map[string]Entry{builtin(), overrides} {
		var hosts []hostPattern
		for _, name := range slices.Sorted(maps.Keys(layer)) {
			c.merge(name, layer[name])
			for _, host := range layer[name].Hosts {
				hosts = append(hosts, hostPattern{strings.ToLower(host), name})
			}
		}
		c.hosts = append(hosts, c.hosts...)
	}
	return c
}

func (c *Catalog) merge(name string, from Entry) {
	e := c.entries[name]
	if e == nil {
		e = &Entry{TelemetryName: name}
		c.entries[name] = e
	}
	if base, ok := builtin()[from.Extends]; ok {
		e.TelemetryName = cmp.Or(base.TelemetryName, from.Extends)
		e.RefuseWebSocket = append(e.RefuseWebSocket, base.RefuseWebSocket...)
		e.Rules = append(e.Rules, base.Rule)
	}
	e.TelemetryName = cmp.Or(from.TelemetryName, e.TelemetryName)
	e.Upstream = cmp.Or(from.Upstream, e.Upstream)
	e.Hosts = append(e.Hosts, from.Hosts...)
	if from.RefuseWebSocket != nil {
		e.RefuseWebSocket = slices.Clone(from.RefuseWebSocket)
	}
	e.Rules = append(e.Rules, from.Rule)
}

// Names returns the providers' names, sorted.
func (c *Catalog) Names() []string { return slices.Sorted(maps.Keys(c.entries)) }

// Has reports whether the catalog knows a provider by that name.
func (c *Catalog) Has(provider string) bool { return c.entries[provider] != nil }

// Hosts returns the patterns of a provider's hosts.
func (c *Catalog) Hosts(provider string) []string { return slices.Clone(c.entry(provider).Hosts) }

// Upstream returns the URL of a provider's public address, or "" if it has no fixed one.
func (c *Catalog) Upstream(provider string) string { return c.entry(provider).Upstream }

func (c *Catalog) entry(provider string) *Entry {
	return cmp.Or(c.entries[provider], c.entries[Generic])
}

// ByHost returns the provider that serves a host, with or without a port, or "".
func (c *Catalog) ByHost(host string) string {
	name := strings.TrimSuffix(withoutPort(host), ".")
	for _, h := range c.hosts {
		// Most hosts, such as the proxy's own address, are ruled out by their last letter.
		if last := h.pattern[len(h.pattern)-1]; 'a' <= last && last <= 'z' && (name == "" || name[len(name)-1]|0x20 != last) {
			continue
		}
		if MatchHost(h.pattern, host) {
			return h.provider
		}
	}
	return ""
}

// RefusesWebSocket reports whether an upgrade on this path, without its query, should be answered
// with 426 because the provider's clients are known to fall back to HTTP at once.
func (c *Catalog) RefusesWebSocket(provider, path string) bool {
	return slices.ContainsFunc(c.entry(provider).RefuseWebSocket, func(pattern string) bool { return Glob(pattern, path) })
}

// Lookup returns the profile of a model, never nil. An unknown or empty provider is Generic. Equal
// arguments give equal profiles, but not always the same pointer. The arguments are not retained.
func (c *Catalog) Lookup(provider, format, model string) *Profile {
	if len(model) > maxModelLen {
		model = ""
	}
	key := lookupKey{provider, format, model}
	ways := &c.cache[maphash.Comparable(c.seed, key)%cacheSets]
	for i := range ways {
		if hit := ways[i].Load(); hit != nil && hit.key == key {
			return hit.profile
		}
	}
	// The strings may alias a request's buffer.
	own := lookupKey{strings.Clone(provider), strings.Clone(format), strings.Clone(model)}
	e := c.entry(provider)
	p := resolve(e.Rules, own.format, own.model)
	p.Provider, p.TelemetryName = own.provider, e.TelemetryName
	if !c.Has(provider) {
		p.Provider = Generic
	}
	ways[1].Store(ways[0].Swap(&cached{own, p}))
	return p
}
