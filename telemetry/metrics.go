package telemetry

import (
	"cmp"
	"context"
	"errors"

	"go.opentelemetry.io/otel/metric"

	"github.com/prefixmesh/prefixmesh/internal/usage"
)

const (
	keyReason = "prefixmesh.reason"
	keyKind   = "prefixmesh.kind"
)

type metrics struct {
	table seriesTable
	plain *series // for what is not split by workload and model

	duration, firstChunk, overhead                  metric.Float64Histogram
	inputSize, outputSize                           metric.Int64Histogram
	input, output, cacheRead, cacheWrite, reasoning metric.Int64Counter
	cost, saving, surcharge, tax                    metric.Float64Counter

	requests, bypassed, unknownUsage, unpriced, measuredTokens, hitTokens metric.Int64Counter
	changes, taxTokens, compactedTokens, serverTools, droppedReasoning    metric.Int64Counter
	hints, healed, texts, rules, refusals, opFailures, warnings           metric.Int64Counter
}

func newMetrics(meter metric.Meter) (*metrics, error) {
	var errs error
	counter := func(name, unit, description string) metric.Int64Counter {
		c, err := meter.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(description))
		errs = errors.Join(errs, err)
		return c
	}
	dollars := func(name, description string) metric.Float64Counter {
		c, err := meter.Float64Counter(name, metric.WithUnit("{USD}"), metric.WithDescription(description))
		errs = errors.Join(errs, err)
		return c
	}
	seconds := func(name, description string, bounds ...float64) metric.Float64Histogram {
		h, err := meter.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(description),
			metric.WithExplicitBucketBoundaries(bounds...))
		errs = errors.Join(errs, err)
		return h
	}
	sizes := func(name, description string) metric.Int64Histogram {
		h, err := meter.Int64Histogram(name, metric.WithUnit("{token}"), metric.WithDescription(description),
			metric.WithExplicitBucketBoundaries(16, 64, 256, 1<<10, 4<<10, 16<<10, 64<<10, 128<<10, 256<<10, 1<<20))
		errs = errors.Join(errs, err)
		return h
	}
	const genAI = "gen_ai.client.inference."
	slow := []float64{0.04, 0.08, 0.16, 0.32, 0.64, 1.28, 2.56, 5.12, 10.24, 20.48, 40.96, 81.92, 163.84, 327.68}
	m := &metrics{
		table: seriesTable{series: map[seriesKey]*series{}, workloads: map[string]string{}, models: map[string]string{}},
		plain: newSeries(),

		duration:   seconds(genAI+"duration", "Duration of a model request.", slow...),
		firstChunk: seconds(genAI+"time_to_first_chunk", "Time until a stream's first chunk.", slow...),
		inputSize:  sizes(genAI+"operation.input_tokens", "Input tokens of one request."),
		outputSize: sizes(genAI+"operation.output_tokens", "Output tokens of one request."),
		input:      counter(genAI+"usage.input_tokens", "{token}", "Input tokens, with cache reads and writes."),
		output:     counter(genAI+"usage.output_tokens", "{token}", "Output tokens, with reasoning."),
		cacheRead:  counter(genAI+"usage.cache_read.input_tokens", "{token}", "Input tokens read from the cache."),
		cacheWrite: counter(genAI+"usage.cache_write.input_tokens", "{token}", "Input tokens written to the cache."),
		reasoning:  counter(genAI+"usage.reasoning.output_tokens", "{token}", "Output tokens spent on reasoning."),

		overhead: seconds("prefixmesh.overhead", "Time that the mesh added before forwarding.",
			0.00005, 0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5),
		cost:      dollars("prefixmesh.cost.usd", "Cost of the requests whose price and usage are known."),
		saving:    dollars("prefixmesh.saving.usd", "Saving from the mesh's hints and edits, on requests that they made cheaper."),
		surcharge: dollars("prefixmesh.surcharge.usd", "Extra cost of the mesh's hints and edits, on requests that they made dearer."),
		tax:       dollars("prefixmesh.break_tax.usd", "Cost of paying again for tokens that had been cached."),

		requests:         counter("prefixmesh.requests", "{request}", "Model requests."),
		bypassed:         counter("prefixmesh.bypassed", "{request}", "Requests forwarded unprocessed, or refused."),
		unknownUsage:     counter("prefixmesh.unknown_usage", "{request}", "Requests missing from the hit ratio for want of usage."),
		unpriced:         counter("prefixmesh.unpriced", "{request}", "Requests with usage and no price."),
		measuredTokens:   counter("prefixmesh.measured_tokens", "{token}", "The hit ratio's denominator."),
		hitTokens:        counter("prefixmesh.hit_tokens", "{token}", "The hit ratio's numerator."),
		changes:          counter("prefixmesh.prefix_changes", "{request}", "Requests that changed what their predecessor had sent."),
		taxTokens:        counter("prefixmesh.break_tax.tokens", "{token}", "Tokens that had been cached and were paid for again."),
		compactedTokens:  counter("prefixmesh.compacted_tokens", "{token}", "Tokens removed by compactions."),
		serverTools:      counter("prefixmesh.server_tool_calls", "{call}", "Tool calls that the provider ran."),
		droppedReasoning: counter("prefixmesh.dropped_reasoning", "{request}", "Requests whose earlier reasoning the provider dropped."),
		hints:            counter("prefixmesh.hints", "{request}", "Requests that the mesh added a kind of hint to."),
		healed:           counter("prefixmesh.healed_hints", "{request}", "Requests rejected for a hint, which is then no longer sent."),
		texts:            counter("prefixmesh.edited_texts", "{text}", "Texts sent in an edited form."),
		rules:            counter("prefixmesh.rule_matches", "{request}", "Requests that a policy rule changed."),
		refusals:         counter("prefixmesh.refusals", "{edit}", "Edits that the guard refused."),
		opFailures:       counter("prefixmesh.op_failures", "{failure}", "Ops that failed and were skipped."),
		warnings:         counter("prefixmesh.warnings", "{request}", "Requests with a costly pattern."),
	}
	return m, errs
}

func (m *metrics) record(ctx context.Context, r *Record) {
	if r.Bypass != "" || r.Dialect == "" {
		m.bypassed.Add(ctx, 1, m.plain.withBoth(keyRoute, r.Route, keyReason, cmp.Or(r.Bypass, "unknown")).add...)
	}
	if r.Dialect == "" {
		return
	}
	s := m.table.of(r)
	m.requests.Add(ctx, 1, s.withBoth(keyCache, r.Cache, keyError, errorType(r)).add...)
	m.overhead.Record(ctx, r.Overhead.Seconds(), m.plain.with(keyDoor, r.Door).record...)
	if r.Purpose != CountTokens {
		m.recordGenAI(ctx, r, s)
		m.recordMoney(ctx, r, s)
	}
	m.recordCache(ctx, r, s)
	m.recordActions(ctx, r, s)
}

func (m *metrics) recordGenAI(ctx context.Context, r *Record, s *series) {
	timed := s.labels
	if r.Failed() {
		timed = s.with(keyError, errorType(r))
	}
	m.duration.Record(ctx, r.Duration.Seconds(), timed.record...)
	if r.FirstChunk > 0 {
		m.firstChunk.Record(ctx, r.FirstChunk.Seconds(), s.record...)
	}
	if r.Tokens.Input.Known() {
		m.inputSize.Record(ctx, int64(r.Tokens.Input), s.record...)
	}
	if r.Tokens.Output.Known() {
		m.outputSize.Record(ctx, int64(r.Tokens.Output), s.record...)
	}
	modality := s.with("gen_ai.token.modality", "unknown")
	add := func(c metric.Int64Counter, n usage.Count) {
		if n.Known() {
			c.Add(ctx, int64(n), modality.add...)
		}
	}
	add(m.input, r.Tokens.Input)
	add(m.output, r.Tokens.Output)
	add(m.cacheRead, r.Tokens.CacheRead)
	add(m.cacheWrite, r.Tokens.CacheWrite)
	add(m.reasoning, r.Tokens.Reasoning)
}

func (m *metrics) recordMoney(ctx context.Context, r *Record, s *series) {
	if r.TaxTokens > 0 {
		owner := s.with("prefixmesh.owner", r.TaxOwner)
		m.taxTokens.Add(ctx, r.TaxTokens, owner.add...)
		if r.Priced {
			m.tax.Add(ctx, max(r.Tax, 0), owner.add...)
		}
	}
	if r.Priced {
		// A net saving can fall, which a counter cannot, so its two sides are counted apart.
		m.cost.Add(ctx, r.Cost, s.add...)
		m.saving.Add(ctx, max(r.Saving, 0), s.add...)
		m.surcharge.Add(ctx, max(-r.Saving, 0), s.add...)
	} else if r.Tokens.Input.Known() {
		m.unpriced.Add(ctx, 1, s.add...)
	}
}

func (m *metrics) recordCache(ctx context.Context, r *Record, s *series) {
	if r.Generates() {
		if reason := r.UnknownUsage(); reason != "" {
			m.unknownUsage.Add(ctx, 1, s.with(keyReason, reason).add...)
		} else {
			m.measuredTokens.Add(ctx, int64(r.Tokens.Input), s.add...)
			m.hitTokens.Add(ctx, int64(r.Tokens.CacheRead), s.add...)
		}
	}
	if r.Changed() {
		m.changes.Add(ctx, 1, s.withBoth(keyPrefix, r.Prefix, keyChange, r.Change).add...)
	}
	if r.CompactedTokens > 0 {
		m.compactedTokens.Add(ctx, r.CompactedTokens, s.add...)
	}
	if r.ServerToolCalls > 0 {
		m.serverTools.Add(ctx, int64(r.ServerToolCalls), s.add...)
	}
	if r.DroppedReasoning != "" {
		m.droppedReasoning.Add(ctx, 1, s.add...)
	}
}

func (m *metrics) recordActions(ctx context.Context, r *Record, s *series) {
	each := func(c metric.Int64Counter, key string, values []string) {
		for _, value := range values {
			c.Add(ctx, 1, s.with(key, value).add...)
		}
	}
	each(m.hints, keyKind, r.Hints)
	each(m.rules, "prefixmesh.rule", r.Rules)
	each(m.refusals, keyReason, r.Refusals)
	each(m.warnings, keyKind, r.Warnings)
	for _, f := range r.OpFailures {
		m.opFailures.Add(ctx, 1, s.withBoth("prefixmesh.op", f.Op, keyReason, f.Reason).add...)
	}
	if r.Healed != "" {
		m.healed.Add(ctx, 1, s.with(keyKind, r.Healed).add...)
	}
	if r.Shaped > 0 {
		m.texts.Add(ctx, int64(r.Shaped), s.with(keyKind, "shaped").add...)
	}
	if r.Replayed > 0 {
		m.texts.Add(ctx, int64(r.Replayed), s.with(keyKind, "replayed").add...)
	}
}
