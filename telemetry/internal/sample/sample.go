// Package sample makes up request records for the tests of the telemetry packages.
package sample

import (
	"fmt"
	"time"

	"github.com/prefixmesh/prefixmesh/telemetry"
)

// Start is when the sample traffic begins.
var Start = time.Date(2027, 1, 4, 9, 0, 0, 0, time.UTC)

// Hit returns an ordinary request, which read 900 of its 1,000 input tokens from the cache.
func Hit() *telemetry.Record {
	return &telemetry.Record{
		Start: Start, Duration: 3 * time.Second, FirstChunk: 700 * time.Millisecond, Overhead: 85 * time.Microsecond,
		Door: "proxy", Route: "anthropic", Mode: "enforce", Workload: "reviewer", Provider: "anthropic", GenAIName: "anthropic",
		Dialect: "anthropic", Operation: "chat", Purpose: telemetry.Generate, Host: "upstream.test", Port: 443,
		Model: "claude-sonnet-5-5", Stream: true, MaxTokens: 32000, Status: 200, BytesIn: 4000, BytesOut: 4037,
		RequestHash: "5f0c3a9d2b7e4c11", Conversation: "c41d8e02", Turn: 2, ResponseID: "msg_0123456789abcdefghijklmn",
		ResponseModel: "claude-sonnet-5-5", FinishReasons: []string{"tool_use"}, Prefix: "extended", Idle: 8 * time.Second,
		Head: "9a1b2c3d4e5f6071", Cache: "hit", Window: 1_000_000,
		Tokens: telemetry.Tokens{Input: 1000, CacheRead: 900, CacheWrite: 90, CacheWriteLong: -1, Output: 50, Reasoning: 10},
		Priced: true, Cost: 0.25, Saving: 0.125, Hints: []string{"cache_control"}, HintTTL: "5m",
	}
}

// Full returns a request in which every field is set.
func Full() *telemetry.Record {
	r := Hit()
	r.Error, r.Bypass, r.ServedBy, r.UsageProblem = "overloaded_error", "store_down", "Host A", "conflict"
	r.Prefix, r.ChangedAt, r.Change, r.Cache = "tools_changed", "tools[3]", "tools_reordered", "broken"
	r.MissReason, r.DroppedReasoning, r.ServerToolCalls, r.CompactedTokens = "tools_changed", "prefix_mismatch", 2, 700
	r.Tokens.CacheWriteLong, r.TaxTokens, r.Tax, r.TaxOwner = 40, 80, 0.0625, "client"
	r.Healed, r.Shaped, r.Replayed, r.ChangedOffset = "cache_control", 1, 2, 512
	r.Rules, r.Stabilized, r.Refusals = []string{"shape.reasoning"}, []string{"tools"}, []string{"protected", "protected"}
	r.OpFailures, r.Warnings = []telemetry.OpFailure{{Op: "exec", Reason: "timeout"}}, []string{"tools_not_deferred"}
	return r
}

// Unknown returns a request that succeeded and reported no usage.
func Unknown() *telemetry.Record {
	r := Hit()
	r.Tokens = telemetry.Tokens{Input: -1, CacheRead: -1, CacheWrite: -1, CacheWriteLong: -1, Output: -1, Reasoning: -1}
	r.Cache, r.UsageProblem, r.Priced, r.Cost, r.Saving = "unknown", "absent", false, 0, 0
	return r
}

// Team returns a conversation for each workload, each with its own way of losing the cache.
func Team(workloads ...string) (records []*telemetry.Record) {
	breaks := []func(*telemetry.Record){
		func(r *telemetry.Record) {
			r.Prefix, r.Change, r.ChangedAt = "system_changed", "volatile_text", "system[1]"
		},
		func(r *telemetry.Record) { r.Cache, r.TaxOwner, r.Idle = "expired", "idle", 12*time.Minute },
		func(r *telemetry.Record) {
			r.Prefix, r.Change, r.ChangedAt = "tools_changed", "tools_reordered", "tools[4]"
		},
		func(r *telemetry.Record) {
			r.Prefix, r.Change, r.ChangedAt, r.CompactedTokens = "compacted", "compaction", "messages[0]", 60_000
		},
	}
	for w, workload := range workloads {
		n := Hit().Tokens
		n.Input, n.Output, n.Reasoning = 18_000, 600, 200
		for turn := 1; turn <= 40; turn++ {
			r := Hit()
			r.Workload, r.Conversation, r.Head, r.Turn = workload, fmt.Sprintf("%08x", 0x9e3779b1*uint32(w+1)), workload, turn
			r.Start, r.Idle = Start.Add(time.Duration(turn*40+w)*time.Second), time.Duration(turn*turn%90+1)*time.Second
			n.CacheRead = n.Input
			n.Input += 2100
			if turn == 1 {
				r.Prefix, r.Cache, r.Idle, n.CacheRead = "first", "cold", 0, 0
			} else if turn%(9+5*w) == 0 {
				r.Cache, r.TaxOwner, r.TaxTokens, n.CacheRead = "broken", "client", int64(n.CacheRead-6000), 6000
				breaks[w%len(breaks)](r)
			}
			n.CacheWrite = n.Input - n.CacheRead - 300
			r.Tokens, r.Tax = n, float64(r.TaxTokens)*2.4e-6
			r.Cost, r.Saving = float64(n.CacheRead)*1e-7+float64(n.CacheWrite)*2.5e-6+0.0066, float64(n.CacheRead)*1e-7*float64(w%2)
			records = append(records, r)
		}
	}
	return records
}
