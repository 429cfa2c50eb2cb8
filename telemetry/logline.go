package telemetry

import (
	"math"
	"strconv"
	"time"

	"github.com/tidwall/gjson"

	"github.com/prefixmesh/prefixmesh/internal/usage"
)

// logVersion rises when a field changes its meaning. Adding a field leaves it as it is.
const logVersion = 1

// A line is a JSON object being written. Its optional fields are left out when empty.
type line []byte

func appendLine(dst []byte, r *Record, target float64) []byte {
	l := line(strconv.AppendInt(append(dst, `{"v":`...), logVersion, 10))
	l = append(r.Start.UTC().AppendFormat(append(l, `,"time":"`...), time.RFC3339Nano), '"')

	l = l.text("route", r.Route).text("workload", r.Workload).text("model", r.Model)
	if r.Status == 0 {
		l = l.null("status")
	}
	l = l.number("status", int64(r.Status)).
		text("request_hash", r.RequestHash).text("prefix", r.Prefix).text("changed_at", r.ChangedAt).
		text("cache", r.Cache).text("bypass", r.Bypass).
		count("bytes_in", usage.Count(r.BytesIn)).count("bytes_out", usage.Count(r.BytesOut)).
		count("input_tokens", r.Tokens.Input).count("cache_read_tokens", r.Tokens.CacheRead).
		count("cache_write_tokens", r.Tokens.CacheWrite).count("cache_write_long_tokens", r.Tokens.CacheWriteLong).
		count("output_tokens", r.Tokens.Output).count("reasoning_tokens", r.Tokens.Reasoning).
		dollars("cost_usd", r.Cost, r.Priced).dollars("saving_usd", r.Saving, r.Priced).dollars("tax_usd", r.Tax, r.Priced)

	l = l.number("tax_tokens", r.TaxTokens).optional("tax_owner", r.TaxOwner).
		optional("change", r.Change).number("changed_offset", int64(r.ChangedOffset)).
		millis("duration_ms", r.Duration).millis("first_chunk_ms", r.FirstChunk).
		millis("overhead_ms", r.Overhead).millis("idle_ms", r.Idle).
		optional("door", r.Door).optional("mode", r.Mode).optional("provider", r.Provider).
		optional("gen_ai_provider", r.GenAIName).optional("dialect", r.Dialect).optional("operation", r.Operation).
		optional("purpose", string(r.Purpose)).optional("host", r.Host).number("port", int64(r.Port))
	if r.Stream {
		l = append(l.key("stream"), "true"...)
	}
	l = l.number("max_tokens", r.MaxTokens).number("window", int64(r.Window)).optional("error", r.Error).
		optional("conversation", r.Conversation).number("turn", int64(r.Turn)).optional("head", r.Head).
		optional("response_id", r.ResponseID).optional("response_model", r.ResponseModel).
		list("finish_reasons", r.FinishReasons).optional("served_by", r.ServedBy).
		optional("usage_problem", r.UsageProblem).optional("miss_reason", r.MissReason).
		optional("dropped_reasoning", r.DroppedReasoning).number("server_tool_calls", int64(r.ServerToolCalls)).
		number("compacted_tokens", r.CompactedTokens).
		list("hints", r.Hints).optional("hint_ttl", r.HintTTL).optional("healed", r.Healed).
		number("shaped", int64(r.Shaped)).number("replayed", int64(r.Replayed)).
		list("rules", r.Rules).list("stabilized", r.Stabilized).list("refusals", r.Refusals).
		list("op_failures", opFailureNames(r.OpFailures)).list("warnings", r.Warnings)
	if target > 0 {
		l = strconv.AppendFloat(l.key("target_hit_ratio"), target, 'f', -1, 64)
	}
	return append(l, "}\n"...)
}

func (l line) key(name string) line { return append(append(append(l, `,"`...), name...), `":`...) }

func (l line) null(name string) line { return append(l.key(name), "null"...) }

func (l line) text(name, value string) line {
	if value == "" {
		return l.null(name)
	}
	return l.optional(name, value)
}

func (l line) optional(name, value string) line {
	if value == "" {
		return l
	}
	return gjson.AppendJSONString(l.key(name), Label(value))
}

func (l line) list(name string, values []string) line {
	if len(values) == 0 {
		return l
	}
	l = append(l.key(name), '[')
	for _, value := range values[:min(len(values), maxListed)] {
		l = append(gjson.AppendJSONString(l, Label(value)), ',')
	}
	l[len(l)-1] = ']'
	return l
}

func (l line) number(name string, value int64) line {
	if value == 0 {
		return l
	}
	return strconv.AppendInt(l.key(name), value, 10)
}

func (l line) count(name string, value usage.Count) line {
	if !value.Known() {
		return l.null(name)
	}
	return strconv.AppendInt(l.key(name), int64(value), 10)
}

func (l line) millis(name string, d time.Duration) line {
	if d == 0 {
		return l
	}
	return strconv.AppendFloat(l.key(name), float64(d.Microseconds())/1000, 'f', -1, 64)
}

func (l line) dollars(name string, amount float64, known bool) line {
	if !known || math.IsNaN(amount) || math.IsInf(amount, 0) {
		return l.null(name)
	}
	return strconv.AppendFloat(l.key(name), math.Round(amount*1e10)/1e10, 'f', -1, 64)
}
