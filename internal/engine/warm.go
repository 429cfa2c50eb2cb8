package engine

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"github.com/prefixmesh/prefixmesh/internal/buffer"
	"github.com/prefixmesh/prefixmesh/internal/dialect"
	"github.com/prefixmesh/prefixmesh/internal/jsonspan"
	"github.com/prefixmesh/prefixmesh/internal/keepalive"
	"github.com/prefixmesh/prefixmesh/internal/lineage"
	"github.com/prefixmesh/prefixmesh/internal/planner"
	"github.com/prefixmesh/prefixmesh/internal/usage"
	"github.com/prefixmesh/prefixmesh/policy"
	"github.com/prefixmesh/prefixmesh/telemetry"
)

// keepsAlive reports whether an idle conversation like this one can be read cheaply. A read asks for
// no output, which a request with a thinking budget may not do, and dropping that would miss the cache.
func (x *Exchange) keepsAlive(doc *dialect.Request) bool {
	readable := doc.Dialect == dialect.Anthropic && x.endpoint.Model == "" || doc.Dialect == dialect.Chat
	return x.route.KeepAlive != nil && x.route.Upstream != nil && x.profile.Price != nil && readable && !doc.Has("thinking.budget_tokens")
}

// holdWarm prepares the read that would keep the request cached.
func (x *Exchange) holdWarm(doc *dialect.Request, original []byte, out Outbound) {
	if !x.turn.KeepAlive || !x.explicit() {
		return
	}
	sent := doc
	if len(out.Edits) > 0 {
		body := jsonspan.Splice(original, out.Edits)
		defer buffer.Put(body)
		var err error
		if sent, err = x.engine.parser.Parse(doc.Dialect, x.tenant, *body); err != nil {
			return
		}
		defer sent.Release()
	}
	output := "1"
	if x.profile.ReadsAttribution {
		output = "0" // Anthropic's own API takes this as a request to warm the cache
	}
	_, path := sent.MaxTokens()
	edits := sent.Set(sent.Set(nil, path, output), "stream", "false")
	if sent.Has("stream_options") {
		edits = sent.Set(edits, "stream_options", "null")
	}
	body := jsonspan.Splice(sent.Body, edits)
	defer buffer.Put(body)

	header := x.head.Header.Clone()
	for name, value := range out.Header {
		header.Set(name, value)
	}
	for name := range header {
		if x.Private(name) {
			delete(header, name)
		}
	}
	x.warm = &keepalive.Read{Key: x.finding.Trace, Route: x.route.Name, URL: x.Upstream(), Header: header, Body: string(*body)}
}

// keepWarm hands the read to the keeper, once the response has shown that there is a cache to keep.
func (x *Exchange) keepWarm() {
	outcome, read := x.finding.Trace.Outcome(), x.warm
	if x.warm = nil; read == nil || outcome.Cached == 0 || outcome.Choice == planner.Unmarked {
		return
	}
	// The read outlives the request, and keeps none of it but what these need.
	warmed := &Exchange{
		engine: x.engine, record: x.record, profile: x.profile, survey: x.survey, placed: x.placed, turn: x.turn,
		endpoint: x.endpoint, finding: lineage.Finding{Trace: x.finding.Trace},
	}
	price, _ := x.profile.InputPrice(outcome.Prompt)
	read.Estimate = price * (float64(outcome.Cached)*x.profile.Rates.Read + float64(outcome.Prompt-outcome.Cached))
	choice := max(outcome.Choice, x.plan.Choice)
	read.Due = func(reads int) (time.Time, bool) {
		after, worth := warmed.engine.planner.KeepAlive(warmed.turn, choice, reads)
		return warmed.turn.Now.Add(after), worth
	}
	upstream := *x.route.Upstream
	read.Limits = func() *policy.KeepAlive {
		// The policy in force decides, so that deleting the rule or the route stops the reads at once.
		for _, route := range warmed.engine.config.Policy.Policy().Routes {
			if route.Name == read.Route && route.Mode == policy.Enforce && route.Upstream != nil && *route.Upstream == upstream {
				return route.KeepAlive
			}
		}
		return nil
	}
	read.Done = warmed.recordRead
	x.engine.keeper.Hold(read)
}

// recordRead reports a keep-alive read, and returns its cost and whether it found the cache.
func (x *Exchange) recordRead(result keepalive.Result) (cost float64, warm bool) {
	last := &x.record
	r := telemetry.Record{
		Start: result.Start, Duration: result.Duration, Door: last.Door, Route: last.Route, Mode: last.Mode, Workload: last.Workload,
		Provider: last.Provider, GenAIName: last.GenAIName, Dialect: last.Dialect, Operation: last.Operation, Purpose: telemetry.KeepAlive,
		Host: last.Host, Port: last.Port, Model: last.Model, Conversation: last.Conversation, Turn: last.Turn,
		Status: result.Status, BytesOut: result.Sent, Idle: result.Start.Sub(last.Start), Cache: "unknown",
	}
	reader := usage.NewReader(x.endpoint.Dialect.Usage, "application/json", "")
	if result.Status == http.StatusOK {
		reader.Write(result.Body)
	} else if r.Error = UpstreamError; result.Status != 0 {
		r.Error = strconv.Itoa(result.Status)
	}
	x.bill(&r, reader.Finish())
	r.Saving = -r.Cost
	if warm = r.Tokens.CacheRead.OrZero() > r.Tokens.CacheWrite.OrZero(); warm {
		r.Cache = "hit"
		x.finding.Trace.Update(func(o *lineage.Outcome) { o.KeptAlive = r.Idle })
	} else if r.Tokens.CacheRead.Known() {
		r.Cache = "provider_miss"
	}
	x.engine.config.Recorder.Record(context.Background(), &r)
	return r.Cost, warm
}
