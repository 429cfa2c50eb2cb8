package engine

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"strconv"
	"time"

	"github.com/prefixmesh/prefixmesh/internal/jsonspan"
	"github.com/prefixmesh/prefixmesh/internal/lineage"
	"github.com/prefixmesh/prefixmesh/internal/stabilize"
	"github.com/prefixmesh/prefixmesh/internal/usage"
	"github.com/prefixmesh/prefixmesh/telemetry"
)

// How an exchange can end before its response does.
const (
	Cancelled     = "cancelled"
	UpstreamError = "upstream_error"
)

var purposes = [...]telemetry.Purpose{telemetry.Generate, telemetry.CountTokens, telemetry.Compact}

// Finish ends the exchange and reports it, once. failure is empty if the response was whole.
func (x *Exchange) Finish(failure string) *telemetry.Record {
	r := &x.record
	if x.finished {
		return r
	}
	x.finished = true
	x.Release()
	r.Duration = time.Since(x.began)
	if x.IsModel() {
		x.describe()
		billed := usage.Result{Tokens: usage.NoTokens(), Context: usage.Unknown}
		if x.reader != nil {
			if billed = x.reader.Finish(); x.reader.Ended() {
				failure = ""
			}
		} else if len(x.errorBody) > 0 {
			x.heal(x.errorEncoding, x.errorBody)
		}
		if r.Error = cmp.Or(billed.ErrorType, failure); r.Status >= 400 {
			r.Error = strconv.Itoa(r.Status)
		}
		x.bill(r, billed)
		if x.finding.Trace != nil {
			x.settle(billed)
		}
	}
	x.engine.config.Recorder.Record(x.ctx, r)
	return r
}

// describe fills in what the request itself showed.
func (x *Exchange) describe() {
	r, f := &x.record, &x.finding
	r.Dialect, r.Operation, r.Purpose = x.endpoint.Dialect.Name, x.endpoint.Dialect.Operation, purposes[x.endpoint.Purpose]
	r.GenAIName, r.Window, r.Cache = x.profile.TelemetryName, x.profile.Window, "unknown"
	r.Stream = r.Stream || x.endpoint.Stream
	if f.Trace == nil {
		return
	}
	r.Prefix, r.ChangedAt, r.ChangedOffset, r.Change = f.Prefix, f.ChangedAt, f.Offset, f.Change
	r.Idle, r.Turn = f.Idle, f.Trace.Turn
	// One string holds all three, since they are made for every request.
	var ids [24]byte
	binary.BigEndian.PutUint64(ids[0:], f.Hash.Lo)
	binary.BigEndian.PutUint64(ids[8:], f.HeadHash.Lo)
	binary.BigEndian.PutUint64(ids[16:], f.Trace.Conversation)
	text := hex.EncodeToString(ids[:])
	r.RequestHash, r.Head, r.Conversation = text[:16], text[16:32], text[32:]
}

// bill copies usage into a record, and prices it.
func (x *Exchange) bill(r *telemetry.Record, billed usage.Result) {
	r.Tokens, r.UsageProblem = billed.Tokens, billed.Problem
	r.ResponseID, r.ResponseModel, r.FinishReasons, r.ServedBy = billed.ID, billed.Model, billed.FinishReasons, billed.ServedBy
	r.MissReason, r.DroppedReasoning, r.ServerToolCalls = billed.MissReason, billed.DroppedReasoning, billed.ServerToolCalls
	if r.Purpose != telemetry.CountTokens {
		r.Cost, r.Priced = x.profile.Cost(billed.Tokens, x.explicit())
	}
}

// settle judges the cache, and passes on what the response taught to whatever comes next.
func (x *Exchange) settle(billed usage.Result) {
	r, f, e := &x.record, &x.finding, x.engine
	verdict := f.Judge(x.profile, billed)
	r.Cache, r.TaxTokens, r.TaxOwner = verdict.Cache, verdict.Lost, verdict.Owner
	if f.Reshaped != "" && verdict.Owner == "provider" {
		r.ChangedAt, r.Change = f.Reshaped, "content_shape"
	}
	var before lineage.Outcome
	if f.Predecessor != nil {
		before = f.Predecessor.Outcome()
	}
	if billed.Input.Known() {
		servedBy := uint32(jsonspan.HashOfString(billed.ServedBy).Lo)
		if billed.ServedBy != "" && before.ServedBy != 0 && before.ServedBy != servedBy {
			r.Warnings = append(r.Warnings, "served_by_changed")
		}
		if f.Prefix == lineage.Compacted || billed.Compacted {
			r.CompactedTokens = max(before.Prompt-billed.Context.OrZero(), 0)
		}
		f.Trace.Update(func(o *lineage.Outcome) {
			o.Prompt, o.Cached, o.ServedBy = billed.Context.OrZero(), lineage.Cached(x.profile, billed, x.explicit()), servedBy
		})
		if r.Priced {
			r.Tax, r.Saving = x.tax(verdict), x.saving(before)
		}
		if len(r.Hints) > 0 && x.plan.Explicit() && !e.planner.Billed(x.turn, x.plan, billed.Tokens) {
			r.Warnings = append(r.Warnings, "hint_ineffective")
		}
		x.keepWarm()
	}

	x.leaveNote()
	if f.Superseded != ([16]byte{}) {
		x.desk.Discard(f.Superseded)
	}
	if billed.ID != "" && x.mayContinue {
		e.tracker.Answered(x.lineageScope(), billed.ID, f.Trace)
		if x.legacy != "" {
			stabilize.Bequeath(x.desk, billed.ID, x.legacy, x.policy.Retention)
		}
	}
}
