package policy

import (
	"errors"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/prefixmesh/prefixmesh/internal/provider"
	"github.com/prefixmesh/prefixmesh/shaping"
)

const (
	version      = 1
	shapeRuleRef = "shape_rule"
)

// grammar describes the whole file.
var grammar = sync.OnceValue(func() *spec {
	header := matching("The request header whose value keeps the forms and lineage of tenants apart.",
		"a header name", `^[A-Za-z0-9_.-]+$`)
	header.refine = notCredential
	file := section("A prefixmesh policy.", fields{
		"version":          {kind: integer, doc: "The version of this format.", want: strconv.Itoa(version), min: version, max: version},
		"mode":             modeSpec(),
		"target_hit_ratio": between("The hit ratio that reports compare with. It changes no request.", 0, 1),
		"retention":        duration("How long a form is kept after its last use.", time.Second),
		"tenant_header":    header,
		"builtin_routes":   flag("Offer the known providers by host and by path prefix, after the routes below."),
		"routes":           listOf("The first route that matches a request applies.", routeSpec()),
		"providers": {
			kind: object, doc: "New providers, and changes to the built-in ones.",
			keys: matching("", "a name of lower-case letters, digits, dots, dashes and underscores", `^[a-z0-9][a-z0-9._-]*$`),
			each: providerSpec(),
		},
	})
	file.required = []string{"version"}
	return file
})

func modeSpec() *spec {
	return oneOf("observe measures, and adds no hints or new edits. off does not even parse.",
		string(Enforce), string(Observe), string(Off))
}

func routeSpec() *spec {
	shape := fields{}
	for kind := range shaping.Kinds {
		shape[kind.String()] = &spec{ref: shapeRuleRef}
	}
	keepAlive := section("Cheap reads that keep an idle conversation cached. Needs an upstream.", fields{
		"daily_budget": between("US dollars a day.", 0.000001, 1e6),
		"max_bytes":    size("The most memory that held request bodies may take."),
	})
	keepAlive.required = []string{"daily_budget"}
	parameter := line("")
	parameter.refine = notConversationField
	return section("", fields{
		"name": line("The route's name in logs, metrics and reports."),
		"match": section("Conditions that must all hold. * matches any run of characters.", fields{
			"host":        hostSpec(),
			"path_prefix": matching("Whole path segments, which the proxy strips.", "a path that starts with / and has no * or query", `^/[^*?#\s]*$`),
			"model":       line("A pattern of the model's name."),
			"workload":    line("A pattern of the workload's name."),
		}),
		"upstream": upstreamSpec("Where the proxy sends the request."),
		"provider": line("A built-in provider, or one of the providers section."),
		"mode":     modeSpec(),
		"markers": section("Cache hints.", fields{
			"inject": oneOf("auto adds them where they are expected to pay.", "auto", "always", "never"),
			"ttl":    oneOf("auto chooses by what each would have cost the workload.", "auto", "5m", "1h"),
		}),
		"shape": section("Ops that shorten a text before it is first sent.", shape),
		"stabilize": section("Hold the head of a running conversation when the client changes it.", fields{
			"tools":       oneOf("restore undoes a reordering; hold also keeps removed tools.", "report", "restore", "hold"),
			"system":      oneOf("append delivers a changed system prompt at the tail.", "report", "append"),
			"attribution": oneOf("drop removes Claude Code's attribution line, except towards Anthropic.", "keep", "drop"),
		}),
		"request": section("Settings that a conversation takes on at its first turn.", fields{
			"defaults": {kind: object, doc: "Top-level parameters, for requests that leave them out.", keys: parameter, each: &spec{}},
			"first_turn": section("", fields{
				"max_tokens":  whole("An output budget for the first turn.", 1, 1e9),
				"instruction": matching("Text added at the tail of the first turn.", "some text", `\S`),
			}),
		}),
		"keep_alive": keepAlive,
	})
}

func providerSpec() *spec {
	rate := func(doc string) *spec { return between(doc, 0, 100) }
	price := section("US dollars per million tokens.", fields{
		"input":       between("", 0, 1e6),
		"output":      between("", 0, 1e6),
		"tier_above":  whole("The prompt size above which the two factors apply.", 0, 1e9),
		"tier_input":  rate("A factor on the input price."),
		"tier_output": rate("A factor on the output price."),
	})
	price.required = []string{"input", "output"}
	rule := section("Settings for the formats and models listed, or for all. A later rule wins.", fields{
		"formats": listOf("Wire formats.", oneOf("", provider.Formats()...)),
		"models":  listOf("Patterns of model names. Case does not count, and a dot equals a dash.", line("")),
		"marker": oneOf("How the end of a cached prefix is marked.",
			string(provider.CacheControl), string(provider.CachePoint), string(provider.Breakpoint), string(provider.NoMarker)),
		"max_markers":       whole("The most markers in a request.", 1, 64),
		"lookback":          whole("The positions that a marker searches, itself included.", 1, 1e6),
		"min_tokens":        whole("Shorter prefixes are not cached.", 0, 1e9),
		"mark_tools":        flag("A tool definition can carry a marker."),
		"promote":           flag("A string and a lone text block may be told apart."),
		"cache_key":         flag("prompt_cache_key helps routing and is accepted."),
		"ask_usage":         flag("Chat streams need stream_options.include_usage, and accept it."),
		"implicit":          flag("Prefixes are cached without markers."),
		"implicit_ttl":      duration("How long an implicit entry can be expected to last.", time.Second),
		"short_ttl":         duration("The TTL of a marker that states none.", time.Second),
		"long_ttl":          duration("The longer TTL that a marker can ask for, or 0s.", 0),
		"bound_reasoning":   flag("Signed reasoning is rejected or dropped when what precedes it changes."),
		"protect_reasoning": flag("Reasoning text must come back unchanged."),
		"system_messages":   flag("A system message may follow a user turn."),
		"tool_changes":      flag("Tools can be added and removed by an item in the history."),
		"reads_attribution": flag("Claude Code's attribution line must arrive."),
		"window":            whole("The context size in tokens.", 0, 1e9),
		"rates": section("Prices of cached tokens, as multiples of the input price.", fields{
			"read": rate(""), "write": rate(""), "write_long": rate(""), "implicit_read": rate(""), "implicit_write": rate(""),
		}),
		"price": price,
	})
	rule.ref = "provider_rule"
	rule.fields["rules"] = listOf("Rules for some of these formats and models.", rule)

	entry := section("", fields{
		"extends":          oneOf("A built-in provider whose rules come first.", provider.NewCatalog(nil).Names()...),
		"telemetry_name":   line("The value of gen_ai.provider.name."),
		"hosts":            listOf("The hosts that are this provider.", hostSpec()),
		"upstream":         upstreamSpec("The address behind the built-in route /NAME."),
		"refuse_websocket": listOf("Patterns of paths on which an upgrade is answered with 426.", line("")),
	})
	maps.Copy(entry.fields, rule.fields)
	return entry
}

type fields = map[string]*spec

func section(doc string, f fields) *spec  { return &spec{kind: object, doc: doc, fields: f} }
func listOf(doc string, each *spec) *spec { return &spec{kind: list, doc: doc, each: each} }
func flag(doc string) *spec               { return &spec{kind: boolean, doc: doc, want: "true or false"} }
func line(doc string) *spec               { return matching(doc, "one line of text", `^[^\x00-\x1f\x7f-\x9f]+$`) }

func matching(doc, want, pattern string) *spec {
	return &spec{kind: text, doc: doc, want: want, pattern: regexp.MustCompile(pattern)}
}

func oneOf(doc string, values ...string) *spec {
	last := len(values) - 1
	return &spec{kind: text, doc: doc, want: strings.Join(values[:last], ", ") + " or " + values[last], enum: values}
}

func between(doc string, low, high float64) *spec {
	want := "a number from " + strconv.FormatFloat(low, 'f', -1, 64) + " to " + strconv.FormatFloat(high, 'f', -1, 64)
	return &spec{kind: number, doc: doc, want: want, min: low, max: high}
}

func whole(doc string, low, high float64) *spec {
	s := between(doc, low, high)
	s.kind, s.want = integer, strings.Replace(s.want, "number", "whole number", 1)
	return s
}

func hostSpec() *spec {
	return matching("A host, with a port if that matters.", "a host such as api.example.com, without a scheme or path", `^[A-Za-z0-9*_.:\[\]-]+$`)
}

func duration(doc string, least time.Duration) *spec {
	s := matching(doc, "a duration such as 90s, 5m, 720h or 30d", `^(\d+d|(\d+(\.\d+)?[hms])+)$`)
	s.refine = func(n *yaml.Node) string {
		if days, ok := strings.CutSuffix(n.Value, "d"); ok {
			count, _ := strconv.ParseInt(days, 10, 32) // too many days give the largest count, refused below
			n.Value = strconv.FormatInt(count*24, 10) + "h"
		}
		switch d, err := time.ParseDuration(n.Value); {
		case err != nil:
			return "is too long"
		case d < least:
			return "must be at least " + least.String()
		}
		return ""
	}
	return s
}

func size(doc string) *spec {
	s := matching(doc, "a size such as 64MiB, 500KB or 1048576", `^([1-9]\d*) ?(?:([kKMG])(i?))?B?$`)
	s.refine = func(n *yaml.Node) string {
		m := s.pattern.FindStringSubmatch(n.Value)
		bytes, _ := strconv.ParseFloat(m[1], 64)
		step := 1000.0
		if m[3] != "" {
			step = 1024
		}
		for range slices.Index([]string{"", "K", "M", "G"}, strings.ToUpper(m[2])) {
			bytes *= step
		}
		if bytes > 1<<40 {
			return "must be at most 1024GiB"
		}
		*n = yaml.Node{Kind: yaml.ScalarNode, Line: n.Line, Value: strconv.FormatInt(int64(bytes), 10)}
		return ""
	}
	return s
}

func upstreamSpec(doc string) *spec {
	s := matching(doc, "a URL that starts with https:// or http://", `^[Hh][Tt][Tt][Pp][Ss]?://`)
	s.refine = func(n *yaml.Node) string {
		if _, err := parseUpstream(n.Value); err != nil {
			return err.Error()
		}
		return ""
	}
	return s
}

// parseUpstream never quotes the URL in an error, since it may hold a credential.
func parseUpstream(s string) (*url.URL, error) {
	u, err := url.Parse(strings.TrimRight(s, "/"))
	switch {
	case err != nil || u.Hostname() == "" || strings.ContainsAny(u.Host, "*$"):
		return nil, errors.New("is not a valid URL with a host")
	case u.User != nil:
		return nil, errors.New("must not hold credentials: clients send their own")
	case strings.ContainsAny(s, "?#"):
		return nil, errors.New("must not have a query or fragment")
	}
	if _, err := strconv.ParseUint(u.Port(), 10, 16); err != nil && u.Port() != "" {
		return nil, errors.New("has a port above 65535")
	}
	return u, nil
}

func notCredential(n *yaml.Node) string {
	n.Value = strings.ToLower(n.Value)
	if slices.Contains([]string{"authorization", "proxy-authorization", "x-api-key", "api-key", "x-goog-api-key", "cookie"}, n.Value) {
		return "must not be a credential: a new key would lose what its conversations have sent"
	}
	return ""
}

func notConversationField(n *yaml.Node) string {
	if slices.Contains([]string{
		"model", "stream", "stream_options", "messages", "input", "contents", "prompt",
		"system", "instructions", "systemInstruction", "system_instruction", "tools", "toolConfig", "functions",
		"previous_response_id", "conversation", "thread", "cachedContent", "cached_content",
	}, n.Value) {
		return "cannot be " + n.Value + ": only the client can decide it"
	}
	return ""
}

// Schema returns the JSON Schema of a policy file, which is published as policy/schema.json.
func Schema() map[string]any {
	defs := map[string]any{shapeRuleRef: shaping.Schema()}
	schema := grammar().jsonSchema(defs)
	schema["$schema"], schema["$defs"] = "https://json-schema.org/draft/2020-12/schema", defs
	schema["title"], schema["type"] = "prefixmesh policy", object
	return schema
}
