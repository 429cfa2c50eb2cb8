package provider

import (
	"slices"
	"time"
)

// Formats returns the names of the wire formats.
func Formats() []string { return []string{"anthropic", "chat", "responses", "gemini", "converse"} }

// An Entry describes a provider, in providers.yaml or in a policy. Its own Rule holds for all its models.
type Entry struct {
	Extends         string   `yaml:"extends"` // a built-in provider whose rules come first
	TelemetryName   string   `yaml:"telemetry_name"`
	Hosts           []string `yaml:"hosts"`
	Upstream        string   `yaml:"upstream"`         // the one public address, if there is one
	RefuseWebSocket []string `yaml:"refuse_websocket"` // patterns of paths
	Rule            `yaml:",inline"`
}

// A Rule sets the fields of a Profile that it names, for the formats and models that it lists, or
// for all if it lists none. Its own Rules are then tried in order, so a later one wins.
type Rule struct {
	Formats []string `yaml:"formats"`
	Models  []string `yaml:"models"`

	Marker     *Marker `yaml:"marker"`
	MaxMarkers *int    `yaml:"max_markers"`
	Lookback   *int    `yaml:"lookback"`
	MinTokens  *int    `yaml:"min_tokens"`
	MarkTools  *bool   `yaml:"mark_tools"`
	Promote    *bool   `yaml:"promote"`
	CacheKey   *bool   `yaml:"cache_key"`
	AskUsage   *bool   `yaml:"ask_usage"`

	Implicit    *bool          `yaml:"implicit"`
	ImplicitTTL *time.Duration `yaml:"implicit_ttl"`
	ShortTTL    *time.Duration `yaml:"short_ttl"`
	LongTTL     *time.Duration `yaml:"long_ttl"`

	BoundReasoning   *bool `yaml:"bound_reasoning"`
	ProtectReasoning *bool `yaml:"protect_reasoning"`
	SystemMessages   *bool `yaml:"system_messages"`
	ToolChanges      *bool `yaml:"tool_changes"`
	ReadsAttribution *bool `yaml:"reads_attribution"`

	Window *int       `yaml:"window"`
	Rates  RatesRule  `yaml:"rates"`
	Price  *PriceRule `yaml:"price"`

	Rules []Rule `yaml:"rules"`
}

// RatesRule sets the Rates that it names.
type RatesRule struct {
	Read          *float64 `yaml:"read"`
	Write         *float64 `yaml:"write"`
	WriteLong     *float64 `yaml:"write_long"`
	ImplicitRead  *float64 `yaml:"implicit_read"`
	ImplicitWrite *float64 `yaml:"implicit_write"`
}

// PriceRule replaces the whole Price.
type PriceRule struct {
	Input      float64  `yaml:"input"`
	Output     float64  `yaml:"output"`
	TierAbove  int64    `yaml:"tier_above"`
	TierInput  *float64 `yaml:"tier_input"`
	TierOutput *float64 `yaml:"tier_output"`
}

// NoMarker is how a rule takes back the marker of an earlier one.
const NoMarker Marker = "none"

// unset stands for a rate that no rule has given yet.
const unset = -1

// resolve builds the profile that rules give to a model.
func resolve(rules []Rule, format, model string) *Profile {
	p := &Profile{
		Format: format, Model: bareModel(model),
		MaxMarkers: 4, Lookback: 20, ShortTTL: 5 * time.Minute, ImplicitTTL: 5 * time.Minute,
		Rates: Rates{unset, unset, unset, unset, unset},
	}
	apply(p, rules, spell(model))
	if p.Marker == NoMarker {
		p.Marker = ""
	}
	if p.Marker == "" {
		p.MaxMarkers, p.MarkTools, p.Promote = 0, false, false
	}
	if !p.Implicit {
		p.ImplicitTTL = 0
	}
	completeRates(p)
	return p
}

func apply(p *Profile, rules []Rule, fullModel string) {
	names := func(pattern string) bool {
		pattern = spell(pattern)
		return Glob(pattern, p.Model) || Glob(pattern, fullModel)
	}
	for i := range rules {
		r := &rules[i]
		if (len(r.Formats) == 0 || slices.Contains(r.Formats, p.Format)) &&
			(len(r.Models) == 0 || slices.ContainsFunc(r.Models, names)) {
			r.set(p)
			apply(p, r.Rules, fullModel)
		}
	}
}

func (r *Rule) set(p *Profile) {
	set(&p.Marker, r.Marker)
	set(&p.MaxMarkers, r.MaxMarkers)
	set(&p.Lookback, r.Lookback)
	set(&p.MinTokens, r.MinTokens)
	set(&p.MarkTools, r.MarkTools)
	set(&p.Promote, r.Promote)
	set(&p.CacheKey, r.CacheKey)
	set(&p.AskUsage, r.AskUsage)
	set(&p.Implicit, r.Implicit)
	set(&p.ImplicitTTL, r.ImplicitTTL)
	set(&p.ShortTTL, r.ShortTTL)
	set(&p.LongTTL, r.LongTTL)
	set(&p.BoundReasoning, r.BoundReasoning)
	set(&p.ProtectReasoning, r.ProtectReasoning)
	set(&p.SystemMessages, r.SystemMessages)
	set(&p.ToolChanges, r.ToolChanges)
	set(&p.ReadsAttribution, r.ReadsAttribution)
	set(&p.Window, r.Window)
	set(&p.Rates.Read, r.Rates.Read)
	set(&p.Rates.Write, r.Rates.Write)
	set(&p.Rates.WriteLong, r.Rates.WriteLong)
	set(&p.Rates.ImplicitRead, r.Rates.ImplicitRead)
	set(&p.Rates.ImplicitWrite, r.Rates.ImplicitWrite)
	if r.Price != nil {
		p.Price = &Price{Input: r.Price.Input, Output: r.Price.Output, TierAbove: r.Price.TierAbove, TierInput: 1, TierOutput: 1}
		set(&p.Price.TierInput, r.Price.TierInput)
		set(&p.Price.TierOutput, r.Price.TierOutput)
	}
}

func set[T any](field, value *T) {
	if value != nil {
		*field = *value
	}
}

// completeRates fills in the rates that no rule gave. A provider with one cache bills it the same
// with or without markers, and no discount is assumed where no marker earns one.
func completeRates(p *Profile) {
	fill := func(rate *float64, candidates ...float64) {
		for _, c := range candidates {
			if *rate == unset {
				*rate = c
			}
		}
	}
	r := &p.Rates
	if p.Marker != "" {
		fill(&r.Read, r.ImplicitRead, 0.1)
		fill(&r.Write, 1.25)
		fill(&r.WriteLong, 2)
	}
	fill(&r.Read, r.ImplicitRead, 1)
	fill(&r.Write, r.ImplicitWrite, 1)
	fill(&r.WriteLong, r.Write)
	fill(&r.ImplicitRead, r.Read)
	if p.Implicit && p.Marker != "" {
		fill(&r.ImplicitWrite, 1)
	}
	fill(&r.ImplicitWrite, r.Write)
}
