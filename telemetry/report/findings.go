package report

import (
	"cmp"
	"slices"
	"time"

	"github.com/prefixmesh/prefixmesh/telemetry"
)

// causeOf names what broke a request's prefix or cache, or is empty if nothing did.
func causeOf(r *telemetry.Record) string {
	taxed := r.TaxTokens > 0
	switch {
	case !taxed && (!r.Changed() || r.Change == "content_shape"):
		return ""
	case taxed && r.TaxOwner == "mesh":
		return "mesh"
	case taxed && r.TaxOwner == "idle":
		return "expired"
	case taxed && r.TaxOwner == "provider" && slices.Contains(r.Warnings, "served_by_changed"):
		return "served_by_changed"
	case taxed && r.TaxOwner == "provider" && r.Change != "content_shape":
		return "provider_miss"
	case r.Prefix == "compacted":
		return "compaction"
	case causes[r.Change].title != "":
		return r.Change
	}
	return "changed"
}

func (t *tally) findCause(r *telemetry.Record, totals *Totals) {
	kind := causeOf(r)
	if kind == "" {
		return
	}
	f := Finding{Kind: kind, Workload: r.Workload, Owner: cmp.Or(r.TaxOwner, "client"), Tokens: totals.TaxTokens, Tax: totals.Tax}
	switch kind {
	case "setting":
		f.Detail = r.ChangedAt
	case "provider_miss":
		f.Detail = r.MissReason
	case "expired":
		if r.Idle >= time.Hour {
			f.Kind = "expired_long"
		}
	default:
		f.At = r.ChangedAt
	}
	t.addFinding(f)
}

func isCompaction(r *telemetry.Record) bool { return r.Prefix == "compacted" || r.CompactedTokens > 0 }

func (t *tally) findLeaks(r *telemetry.Record, totals *Totals) {
	leak := func(kind, detail string, tokens int64) {
		t.addFinding(Finding{Kind: kind, Detail: detail, Workload: r.Workload, Tokens: tokens})
	}
	if isCompaction(r) {
		kind := "compacted_tokens"
		if before := totals.Input + r.CompactedTokens; r.Tokens.Input.Known() && before < int64(r.Window)/2 {
			kind = "early_compaction"
		}
		t.addFinding(Finding{Kind: kind, Workload: r.Workload, Tokens: r.CompactedTokens, Tax: totals.Tax})
	}
	if r.ServerToolCalls > 0 {
		t.addFinding(Finding{Kind: "server_tools", Workload: r.Workload, Calls: int64(r.ServerToolCalls)})
	}
	if totals.UnknownUsage > 0 {
		switch reason := r.UnknownUsage(); {
		case reason == "failed":
			leak("failed", "", 0)
		case reason != "cache_unreported":
			leak("unknown_usage", reason, 0)
		case r.Dialect == "gemini" || r.Dialect == "converse":
			leak("cache_omitted", "", totals.Input)
		default:
			leak("cache_unreported", "", totals.Input)
		}
	}
	if totals.Unpriced > 0 {
		leak("unpriced", r.Model, totals.Input+totals.Output)
	}
	if r.Cache == "below_minimum" {
		leak("below_minimum", "", totals.Input)
	}
	if r.Bypass != "" {
		leak("bypass", r.Bypass, 0)
	}
	if r.DroppedReasoning != "" && r.DroppedReasoning != "turn_boundary" {
		leak("provider_dropped_reasoning", r.DroppedReasoning, 0)
	}
	if r.Healed != "" {
		leak("hint_refused", r.Healed, 0)
	}
	for _, warning := range r.Warnings {
		if leaks[warning].title != "" {
			leak(warning, "", 0)
		} else if warning != "served_by_changed" {
			leak("warning", warning, 0)
		}
	}
	for i, reason := range r.Refusals {
		if !slices.Contains(r.Refusals[:i], reason) {
			leak("refusal", reason, 0)
		}
	}
	for i, f := range r.OpFailures {
		if !slices.Contains(r.OpFailures[:i], f) {
			leak("op_failure", f.Op+": "+f.Reason, 0)
		}
	}
}

// coldStarts finds conversations that each paid for the same tools and system prompt, because
// none could yet read what the other was writing.
type coldStarts map[string]coldStart

type coldStart struct {
	conversation string
	begun, ready time.Time
	input        int64
}

func (c coldStarts) record(r *telemetry.Record, t *tally) {
	const maxHeads = 1024
	if r.Cache != "cold" || r.Head == "" || r.Turn > 1 || !r.Generates() {
		return
	}
	this := coldStart{own(r.Conversation), r.Start, r.Start.Add(cmp.Or(r.FirstChunk, r.Duration)), r.Tokens.Input.OrZero()}
	other, seen := c[r.Head]
	if seen && (other.conversation != this.conversation || this.conversation == "") &&
		this.begun.Before(other.ready) && other.begun.Before(this.ready) {
		t.addFinding(Finding{Kind: "cold_together", Workload: r.Workload, Tokens: min(this.input, other.input)})
	}
	if !seen && len(c) >= maxHeads {
		clear(c)
	}
	c[own(r.Head)] = this
}
