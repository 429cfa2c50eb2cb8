package telemetry

import (
	"cmp"
	"context"
	"strconv"
	"strings"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/prefixmesh/prefixmesh/internal/usage"
)

// The attributes that spans and metrics share. The GenAI conventions are no longer in OpenTelemetry's
// Go module, so their names are spelled out.
const (
	keyOperation = "gen_ai.operation.name"
	keyProvider  = "gen_ai.provider.name"
	keyModel     = "gen_ai.request.model"
	keyError     = "error.type"
	keyRoute     = "prefixmesh.route"
	keyWorkload  = "prefixmesh.workload"
	keyDoor      = "prefixmesh.door"
	keyCache     = "prefixmesh.cache"
	keyPrefix    = "prefixmesh.prefix"
	keyChange    = "prefixmesh.change"
)

var attributesPool = sync.Pool{New: func() any { return new(attributes) }}

// span makes the request's span after the fact, and returns a context that holds it.
func (r *Recorder) span(ctx context.Context, rec *Record) context.Context {
	name := strings.TrimSpace(rec.Operation + " " + Label(rec.Model))
	ctx, span := r.tracer.Start(ctx, name, trace.WithSpanKind(trace.SpanKindClient), trace.WithTimestamp(rec.Start))
	if span.IsRecording() {
		a := attributesPool.Get().(*attributes)
		a.genAI(rec)
		a.diagnosis(rec)
		a.actions(rec)
		span.SetAttributes(*a...)
		*a = (*a)[:0]
		attributesPool.Put(a)
		if rec.Failed() {
			span.SetStatus(codes.Error, "")
		}
	}
	span.End(trace.WithTimestamp(rec.Start.Add(rec.Duration)))
	return ctx
}

// attributes leaves out what is empty or unknown: each one costs time to export.
type attributes []attribute.KeyValue

func (a *attributes) text(key, value string) {
	if value != "" {
		*a = append(*a, attribute.String(key, Label(value)))
	}
}

func (a *attributes) list(key string, values []string) {
	if len(values) > 0 {
		*a = append(*a, attribute.StringSlice(key, values))
	}
}

func (a *attributes) number(key string, value int64) {
	if value != 0 {
		*a = append(*a, attribute.Int64(key, value))
	}
}

func (a *attributes) real(key string, value float64) {
	if value != 0 {
		*a = append(*a, attribute.Float64(key, value))
	}
}

func (a *attributes) count(key string, value usage.Count) {
	if value.Known() {
		*a = append(*a, attribute.Int64(key, int64(value)))
	}
}

func errorType(r *Record) string {
	if r.Error == "" && r.Failed() {
		return strconv.Itoa(r.Status)
	}
	return r.Error
}

func (a *attributes) genAI(r *Record) {
	a.text(keyOperation, r.Operation)
	a.text(keyProvider, cmp.Or(r.GenAIName, r.Provider))
	a.text(keyModel, r.Model)
	*a = append(*a, attribute.Bool("gen_ai.request.stream", r.Stream))
	a.number("gen_ai.request.max_tokens", r.MaxTokens)
	a.text("gen_ai.conversation.id", r.Conversation)
	a.text("gen_ai.response.id", r.ResponseID)
	a.text("gen_ai.response.model", r.ResponseModel)
	a.list("gen_ai.response.finish_reasons", r.FinishReasons)
	a.real("gen_ai.response.time_to_first_chunk", r.FirstChunk.Seconds())
	a.count("gen_ai.usage.input_tokens", r.Tokens.Input)
	a.count("gen_ai.usage.cache_read.input_tokens", r.Tokens.CacheRead)
	a.count("gen_ai.usage.cache_write.input_tokens", r.Tokens.CacheWrite)
	a.count("gen_ai.usage.output_tokens", r.Tokens.Output)
	a.count("gen_ai.usage.reasoning.output_tokens", r.Tokens.Reasoning)
	a.text("server.address", r.Host)
	a.number("server.port", int64(r.Port))
	a.number("http.response.status_code", int64(r.Status))
	a.text(keyError, errorType(r))
}

func (a *attributes) diagnosis(r *Record) {
	a.text(keyDoor, r.Door)
	a.text(keyRoute, r.Route)
	a.text(keyWorkload, r.Workload)
	if r.Mode != "enforce" {
		a.text("prefixmesh.mode", r.Mode)
	}
	if !r.Generates() {
		a.text("prefixmesh.purpose", string(r.Purpose))
	}
	a.text("prefixmesh.request_hash", r.RequestHash)
	a.text("prefixmesh.bypass", r.Bypass)
	a.number("prefixmesh.turn", int64(r.Turn))
	a.text(keyPrefix, r.Prefix)
	a.text("prefixmesh.changed_at", r.ChangedAt)
	a.number("prefixmesh.changed_offset", int64(r.ChangedOffset))
	a.text(keyChange, r.Change)
	a.real("prefixmesh.idle", r.Idle.Seconds())
	a.text(keyCache, r.Cache)
	a.number("prefixmesh.cache_write_long_tokens", r.Tokens.CacheWriteLong.OrZero())
	a.text("prefixmesh.usage_problem", r.UsageProblem)
	a.text("prefixmesh.miss_reason", r.MissReason)
	a.text("prefixmesh.dropped_reasoning", r.DroppedReasoning)
	a.text("prefixmesh.served_by", r.ServedBy)
	a.number("prefixmesh.server_tool_calls", int64(r.ServerToolCalls))
	a.number("prefixmesh.compacted_tokens", r.CompactedTokens)
	a.number("prefixmesh.break_tax.tokens", r.TaxTokens)
	a.text("prefixmesh.break_tax.owner", r.TaxOwner)
	if r.Priced {
		*a = append(*a, attribute.Float64("prefixmesh.cost.usd", r.Cost))
		a.real("prefixmesh.saving.usd", r.Saving)
		a.real("prefixmesh.break_tax.usd", r.Tax)
	}
	a.list("prefixmesh.warnings", r.Warnings)
}

func (a *attributes) actions(r *Record) {
	a.real("prefixmesh.overhead", r.Overhead.Seconds())
	a.number("prefixmesh.bytes_in", int64(r.BytesIn))
	a.number("prefixmesh.bytes_out", int64(r.BytesOut))
	a.list("prefixmesh.hints", r.Hints)
	a.text("prefixmesh.hint_ttl", r.HintTTL)
	a.text("prefixmesh.healed", r.Healed)
	a.number("prefixmesh.shaped", int64(r.Shaped))
	a.number("prefixmesh.replayed", int64(r.Replayed))
	a.list("prefixmesh.rules", r.Rules)
	a.list("prefixmesh.stabilized", r.Stabilized)
	a.list("prefixmesh.refusals", r.Refusals[:min(len(r.Refusals), maxListed)])
	a.list("prefixmesh.op_failures", opFailureNames(r.OpFailures))
}

// maxListed bounds the lists that have an entry for each text of a request.
const maxListed = 32

func opFailureNames(failures []OpFailure) (names []string) {
	for _, f := range failures[:min(len(failures), maxListed)] {
		names = append(names, f.Op+":"+f.Reason)
	}
	return names
}
