package telemetry

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/prefixmesh/prefixmesh/internal/usage"
)

// The errors of LogLine.Parse.
var (
	ErrNotALogLine = errors.New("not a whole line of a request log")
	ErrNewerLog    = errors.New("written by a newer prefixmesh")
)

// A LogLine is one line of the request log, read back.
type LogLine struct {
	Record
	TargetHitRatio float64 // zero if the line has none
	version        int64
}

// Parse fills l from a line, in any order and spacing of its fields. Its strings are slices of text.
func (l *LogLine) Parse(text string) error {
	*l = LogLine{Record: Record{Tokens: usage.NoTokens()}}
	rest, ok := strings.CutPrefix(trimSpace(text), "{")
	for more := ok; more; {
		var key, value logValue
		key, rest = cutValue(rest)
		if rest, ok = strings.CutPrefix(trimSpace(rest), ":"); !ok {
			break
		}
		value, rest = cutValue(rest)
		l.set(key.text(), value)
		rest, more = strings.CutPrefix(trimSpace(rest), ",")
	}
	switch {
	case !ok || strings.TrimSpace(rest) != "}":
		return ErrNotALogLine
	case l.version > logVersion:
		return fmt.Errorf("%w: its log version is %d, and this one reads up to %d", ErrNewerLog, l.version, logVersion)
	case l.version < 1 || l.Start.IsZero() || l.Dialect == "":
		return ErrNotALogLine
	}
	return nil
}

func trimSpace(s string) string {
	for s != "" && s[0] <= ' ' {
		s = s[1:]
	}
	return s
}

// A logValue is the JSON of one value.
type logValue struct {
	raw   string
	plain bool // a string without escapes
}

// cutValue takes plain strings and numbers itself, which is nearly all of a log and thrice as fast as gjson.
func cutValue(s string) (logValue, string) {
	if s = trimSpace(s); s == "" {
		return logValue{}, ""
	}
	switch s[0] {
	case '"':
		for i := 1; i < len(s) && s[i] != '\\'; i++ {
			if s[i] == '"' {
				return logValue{s[:i+1], true}, s[i+1:]
			}
		}
	case '[', '{':
	default:
		end := 0
		for end < len(s) && s[end] != ',' && s[end] != '}' && s[end] > ' ' {
			end++
		}
		return logValue{raw: s[:end]}, s[end:]
	}
	raw := gjson.Get(s, "..0").Raw // the first of a run of values
	return logValue{raw: raw}, s[min(len(raw), len(s)):]
}

func (v logValue) text() string {
	if v.plain {
		return v.raw[1 : len(v.raw)-1]
	}
	return gjson.Parse(v.raw).Str
}

func (v logValue) list() (values []string) {
	gjson.Parse(v.raw).ForEach(func(_, item gjson.Result) bool {
		if item.Str != "" {
			values = append(values, item.Str)
		}
		return len(values) < maxListed
	})
	return values
}

// maxLogNumber keeps sums over a damaged log finite.
const maxLogNumber = 1e12

func (v logValue) real() (float64, bool) {
	if v.raw == "null" {
		return 0, false
	}
	f, err := strconv.ParseFloat(v.raw, 64)
	if err != nil || math.IsNaN(f) || math.Abs(f) > maxLogNumber {
		return 0, false
	}
	return f, true
}

func (v logValue) count() usage.Count {
	if v.raw == "null" {
		return usage.Unknown
	}
	n, err := strconv.Atoi(v.raw)
	if err != nil || n < 0 || int64(n) > maxLogNumber {
		return usage.Unknown
	}
	return usage.Count(n)
}

func (v logValue) number() int { return int(v.count().OrZero()) }

func (v logValue) millis() time.Duration {
	ms, _ := v.real()
	return time.Duration(math.Round(ms*1000)) * time.Microsecond
}

func (l *LogLine) set(key string, v logValue) {
	switch key {
	case "v":
		l.version = v.count().OrZero()
	case "time":
		l.Start, _ = time.Parse(time.RFC3339Nano, v.text())
	case "target_hit_ratio":
		l.TargetHitRatio, _ = v.real()
	case "route":
		l.Route = v.text()
	case "workload":
		l.Workload = v.text()
	case "model":
		l.Model = v.text()
	case "request_hash":
		l.RequestHash = v.text()
	case "prefix":
		l.Prefix = v.text()
	case "changed_at":
		l.ChangedAt = v.text()
	case "change":
		l.Change = v.text()
	case "cache":
		l.Cache = v.text()
	case "bypass":
		l.Bypass = v.text()
	case "tax_owner":
		l.TaxOwner = v.text()
	case "door":
		l.Door = v.text()
	case "mode":
		l.Mode = v.text()
	case "provider":
		l.Provider = v.text()
	case "gen_ai_provider":
		l.GenAIName = v.text()
	case "dialect":
		l.Dialect = v.text()
	case "operation":
		l.Operation = v.text()
	case "host":
		l.Host = v.text()
	case "error":
		l.Error = v.text()
	case "conversation":
		l.Conversation = v.text()
	case "head":
		l.Head = v.text()
	case "response_id":
		l.ResponseID = v.text()
	case "response_model":
		l.ResponseModel = v.text()
	case "served_by":
		l.ServedBy = v.text()
	case "usage_problem":
		l.UsageProblem = v.text()
	case "miss_reason":
		l.MissReason = v.text()
	case "dropped_reasoning":
		l.DroppedReasoning = v.text()
	case "hint_ttl":
		l.HintTTL = v.text()
	case "healed":
		l.Healed = v.text()
	case "purpose":
		l.Purpose = Purpose(v.text())
	case "stream":
		l.Stream = v.raw == "true"
	case "changed_offset":
		l.ChangedOffset = v.number()
	case "status":
		l.Status = v.number()
	case "bytes_in":
		l.BytesIn = v.number()
	case "bytes_out":
		l.BytesOut = v.number()
	case "port":
		l.Port = v.number()
	case "window":
		l.Window = v.number()
	case "turn":
		l.Turn = v.number()
	case "server_tool_calls":
		l.ServerToolCalls = v.number()
	case "shaped":
		l.Shaped = v.number()
	case "replayed":
		l.Replayed = v.number()
	case "tax_tokens":
		l.TaxTokens = v.count().OrZero()
	case "max_tokens":
		l.MaxTokens = v.count().OrZero()
	case "compacted_tokens":
		l.CompactedTokens = v.count().OrZero()
	case "input_tokens":
		l.Tokens.Input = v.count()
	case "cache_read_tokens":
		l.Tokens.CacheRead = v.count()
	case "cache_write_tokens":
		l.Tokens.CacheWrite = v.count()
	case "cache_write_long_tokens":
		l.Tokens.CacheWriteLong = v.count()
	case "output_tokens":
		l.Tokens.Output = v.count()
	case "reasoning_tokens":
		l.Tokens.Reasoning = v.count()
	case "cost_usd":
		l.Cost, l.Priced = v.real()
	case "saving_usd":
		l.Saving, _ = v.real()
	case "tax_usd":
		l.Tax, _ = v.real()
	case "duration_ms":
		l.Duration = v.millis()
	case "first_chunk_ms":
		l.FirstChunk = v.millis()
	case "overhead_ms":
		l.Overhead = v.millis()
	case "idle_ms":
		l.Idle = v.millis()
	case "finish_reasons":
		l.FinishReasons = v.list()
	case "hints":
		l.Hints = v.list()
	case "rules":
		l.Rules = v.list()
	case "stabilized":
		l.Stabilized = v.list()
	case "refusals":
		l.Refusals = v.list()
	case "warnings":
		l.Warnings = v.list()
	case "op_failures":
		for _, name := range v.list() {
			op, reason, _ := strings.Cut(name, ":")
			l.OpFailures = append(l.OpFailures, OpFailure{op, reason})
		}
	}
}
