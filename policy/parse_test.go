package policy

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh/shaping"
)

func mustParse(t testing.TB, file string) *Policy {
	t.Helper()
	p, err := Parse("p.yaml", []byte(file), Options{})
	require.NoError(t, err)
	return p
}

const everySetting = `version: 1
mode: observe
target_hit_ratio: 0.9
retention: 7d
tenant_header: X-Team
builtin_routes: false
routes:
  - name: coding
    match: {host: API.deepseek.com, path_prefix: /deepseek/, model: "deepseek-*", workload: 2027}
    upstream: https://api.deepseek.com/
    markers: {inject: always, ttl: 1h}
    shape:
      tool_result: [{op: truncate, max_chars: 8192}]
    stabilize: {tools: hold, system: append, attribution: drop}
    request:
      defaults:
        thinking: {type: enabled, budget: 0x10, 7: [1.0, "a<b", ~, 2027-01-02]}
        seed: 9223372036854775807
      first_turn: {max_tokens: 512, instruction: Plan first.}
    keep_alive: {daily_budget: 5.00, max_bytes: 2MiB}
`

func TestEverySettingIsRead(t *testing.T) {
	for name, file := range map[string]string{
		"clean":           everySetting,
		"BOM and CRLF":    "\ufeff" + strings.ReplaceAll(everySetting, "\n", "\r\n"),
		"document fences": "---\n" + everySetting + "---\n",
	} {
		t.Run(name, func(t *testing.T) {
			p := mustParse(t, file)
			assert.InDelta(t, 0.9, p.TargetHitRatio, 0)
			assert.Equal(t, 168*time.Hour, p.Retention)
			assert.Equal(t, "x-team", p.TenantHeader)
			require.Len(t, p.Routes, 1)
			r := p.Routes[0]
			assert.Equal(t, Match{"api.deepseek.com", "/deepseek", "deepseek-*", "2027"}, r.Match)
			assert.Equal(t, "https://api.deepseek.com", r.Upstream.String())
			assert.Equal(t, "deepseek", r.Provider)
			assert.Equal(t, Observe, r.Mode)
			assert.Equal(t, Markers{"always", "1h"}, r.Markers)
			assert.Equal(t, Stabilize{"hold", "append", "drop"}, r.Stabilize)
			assert.Equal(t, []string{"thinking", "seed"}, r.Request.DefaultKeys)
			assert.Equal(t, `{"type":"enabled","budget":16,"7":[1.0,"a<b",null,"2027-01-02"]}`, string(r.Request.Defaults["thinking"]))
			assert.Equal(t, "9223372036854775807", string(r.Request.Defaults["seed"]))
			assert.Equal(t, 512, r.Request.FirstTurnMaxTokens)
			assert.Equal(t, "Plan first.", r.Request.FirstTurnInstruction)
			assert.Equal(t, &KeepAlive{5, 2 << 20}, r.KeepAlive)
			assert.Equal(t, []string{
				"shape.tool_result", "stabilize.tools", "stabilize.system", "stabilize.attribution",
				"request.defaults", "request.first_turn",
			}, r.Rules())
		})
	}
}

func TestDefaultPolicyEditsNoContent(t *testing.T) {
	p := Default()
	assert.Equal(t, 720*time.Hour, p.Retention)
	require.NotEmpty(t, p.Routes)
	for _, r := range p.Routes {
		assert.True(t, r.Builtin && r.Mode == Enforce && r.KeepAlive == nil, r.Name)
		assert.Empty(t, r.Rules(), r.Name)
	}
}

func TestJSONWithTabsAndEscapesIsAPolicy(t *testing.T) {
	p := mustParse(t, "{\n\t\"version\": 1,\n\t\"routes\": [\n\t\t{\"name\": \"a\\/\\ud83d\\ude80\", \"mode\": \"off\", \"markers\": null}\n\t]\n}\n")
	assert.Equal(t, Off, p.Routes[0].Mode)
	assert.Equal(t, "a/🚀", p.Routes[0].Name)
}

func TestErrorsNameLineAndCause(t *testing.T) {
	route := func(s string) string { return "version: 1\nroutes:\n  - name: a\n    " + s + "\n" }
	for file, want := range map[string]string{
		"# nothing\n":                                           "1: the file is empty",
		"- a\n":                                                 "1: a policy is a mapping",
		"mode: off\n":                                           "1: version is missing",
		"novelty: 1\nversion: 2\n":                              "2: version 2 is newer",
		"version: 0\n":                                          "1: version must be 1",
		"version: '1'\n":                                        "1: version must be 1, without quotes",
		"version: 1\nroutes:\n\t- name: a\n":                    "3: not valid YAML: found character that cannot start any token (indent with spaces, not tabs)",
		"version: 1\n---\nversion: 1\n":                         "3: a second YAML document",
		"version: 1\nmode: off\nmode: off\n":                    `3: duplicate key "mode", first on line 2`,
		"version: 1\nrotes: []\n":                               `2: unknown key "rotes" in the policy: did you mean "routes"?`,
		"version: 1\nmode: false\n":                             `2: mode must be enforce, observe or off, not "false"`,
		"version: 1\nmode:\n":                                   "2: mode must be enforce",
		"version: 1\ntarget_hit_ratio: 99\n":                    "2: target_hit_ratio must be a number from 0 to 1",
		"version: 1\ntarget_hit_ratio: .nan":                    "2: target_hit_ratio must be a number",
		"version: 1\nretention: 30\n":                           "2: retention must be a duration",
		"version: 1\nretention: 0s\n":                           "2: retention must be at least 1s",
		"version: 1\nretention: 99999999999d":                   "2: retention is too long",
		"version: 1\ntenant_header: Cookie":                     "2: tenant_header must not be a credential",
		"version: 1\nroutes: {name: a}\n":                       "2: routes must be a list",
		"version: 1\nroutes:\n  -\n":                            "3: routes has an empty item",
		"version: 1\n\nmode: *m\n\n":                            "3: not valid YAML: unknown anchor",
		"version: 1\nroutes: &r [*r]\n":                         "2: nested more than 64 deep",
		"version: 1\n\n# caf\xe9 noir\n\n":                      "3: not valid YAML",
		"version: 1\nproviders:\n  x:\n    price: {input: 1}":   "4: providers.x.price needs output",
		"version: 1\nproviders:\n  x:\n    rules: [{model: a}]": `4: unknown key "model" in providers.x.rules[]: did you mean "models"?`,

		route("mode: off\n   provider: x\n\n"):             "5: not valid YAML",
		route("match: {host: a\n    mode: off"):            "4: not valid YAML",
		route("mode: off\n  - name: a"):                    `5: duplicate route name "a", first on line 3`,
		route("provider: antropic"):                        `4: unknown provider "antropic": did you mean "anthropic"?`,
		route("markers: {lifetime: 1h}"):                   `4: unknown key "lifetime" in routes[].markers: expected one of inject, ttl`,
		route("match: {path_prefix: v1}"):                  "4: routes[].match.path_prefix must be a path",
		route("match: {host: 'https://u:secret@a'}"):       "4: routes[].match.host must be a host",
		route("upstream: ftp://u:secret@a"):                "4: routes[].upstream must be a URL that starts with https://",
		route("upstream: https://u:secret@a"):              "4: routes[].upstream must not hold credentials",
		route("upstream: https://a/?key=secret"):           "4: routes[].upstream must not have a query",
		route("upstream: http://a:99999"):                  "4: routes[].upstream has a port above",
		route("keep_alive: {daily_budget: 1}"):             "4: keep_alive needs the route to have an upstream",
		route("keep_alive: {}"):                            "4: routes[].keep_alive needs daily_budget",
		route("request: {defaults: {stream: true}}"):       "4: a key of routes[].request.defaults cannot be stream",
		route("request: {defaults: {top_p: .inf}}"):        `4: request.defaults: ".inf" has no form in JSON`,
		route("request: {first_turn: {max_tokens: 1.5}}"):  "4: routes[].request.first_turn.max_tokens must be a whole number",
		route("shape:\n      reasoning:\n        - op: x"): `6: unknown op "x"`,
	} {
		_, err := Parse("p.yaml", []byte(file), Options{})
		if assert.ErrorContains(t, err, "p.yaml:"+want, file) {
			assert.NotContains(t, err.Error(), "secret")
		}
	}
}

func TestSizeAndExpansionAreBounded(t *testing.T) {
	_, err := Parse("p", []byte("version: 1\n#"+strings.Repeat("x", maxFileBytes)), Options{})
	require.ErrorContains(t, err, "larger than 1 MiB")

	bomb := "version: 1\na0: &a0 [x, x]\n"
	for i := range 25 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	_, err = Parse("p", []byte(bomb), Options{})
	require.ErrorContains(t, err, "too large once its aliases are expanded")
}

func TestAnchorsAndMergeKeys(t *testing.T) {
	p := mustParse(t, `version: 1
routes:
  - &base
    name: route-2
    match: {workload: a}
    mode: observe
    shape: {reasoning: &cut [{op: head, max_chars: 9}]}
  - match: {workload: b}
    shape: {tool_result: *cut}
  - name: third
    <<: [{mode: off}, *base]
    match: {workload: c}
`)
	assert.Equal(t, "route-2_", p.Routes[1].Name)
	assert.Equal(t, []string{"shape.tool_result"}, p.Routes[1].Rules())
	third := p.Routes[2]
	assert.Equal(t, []any{"third", Off, "c", []string{"shape.reasoning"}}, []any{third.Name, third.Mode, third.Match.Workload, third.Rules()})
}

func TestOptionsReachTheOps(t *testing.T) {
	file := []byte("version: 1\nroutes: [{shape: {tool_result: [{op: mine}]}}]")
	mine := func(context.Context, shaping.Input) (string, error) { return "short", nil }
	p, err := Parse("p", file, Options{Funcs: map[string]shaping.Func{"mine": mine}})
	require.NoError(t, err)
	in := shaping.Input{Text: "a longer text", Kind: shaping.ToolResult}
	assert.Equal(t, "short", p.Routes[0].Shape[shaping.ToolResult].Apply(t.Context(), in).Text)

	file = []byte("version: 1\nroutes: [{shape: {tool_result: [{op: exec, command: [cat]}]}}]")
	_, err = Parse("p", file, Options{})
	require.ErrorContains(t, err, "--allow-exec")
	_, err = Parse("p", file, Options{AllowExec: true})
	require.NoError(t, err)
}

func TestARoutesOwnModeWinsWithAWarning(t *testing.T) {
	p := mustParse(t, "version: 1\nmode: off\nroutes:\n  - mode: enforce\n  - name: late\n")
	assert.Equal(t, []Mode{Enforce, Off, Off}, []Mode{p.Routes[0].Mode, p.Routes[1].Mode, p.Routes[2].Mode})
	assert.Equal(t, []string{
		`p.yaml:4: route "route-1": its own mode enforce overrides the top-level mode off`,
		`p.yaml:5: route "late": never matches, because "route-1" matches everything`,
	}, p.Warnings)
}

func TestProvidersSectionExtendsTheCatalog(t *testing.T) {
	p := mustParse(t, `version: 1
providers:
  relay:
    extends: anthropic
    hosts: [relay.internal]
    upstream: http://relay.internal:8080
    long_ttl: 0s
    rules: [{models: [big-*], price: {input: 2, output: 8}, rates: {read: 0}}]
routes:
  - {match: {workload: a}, upstream: "https://relay.internal/v2"}
`)
	assert.Equal(t, "relay", p.Routes[0].Provider)
	assert.Equal(t, "relay.internal:8080", p.Match(Target{ByPrefix: true, Path: "/relay/v1/messages"}).Upstream.Host)
	profile := p.Catalog().Lookup("relay", "anthropic", "big-1")
	assert.NotEmpty(t, profile.Marker)
	assert.Zero(t, profile.LongTTL)
	assert.Zero(t, profile.Rates.Read)
	assert.InDelta(t, 8, profile.Price.Output, 0)
}

func FuzzParse(f *testing.F) {
	f.Add(everySetting)
	f.Add("version: 1\nproviders: {a: &a {rules: [{<<: {window: 1}}]}, b: *a}")
	f.Fuzz(func(t *testing.T, file string) {
		p, err := Parse("p", []byte(file), Options{})
		if err != nil {
			require.Regexp(t, `^p:[1-9]\d*: .`, err.Error())
			return
		}
		p.Match(Target{Host: "h", Path: "/"})
	})
}
