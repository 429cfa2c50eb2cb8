package report_test

import (
	"bytes"
	"encoding/csv"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh/telemetry"
	"github.com/prefixmesh/prefixmesh/telemetry/internal/sample"
	"github.com/prefixmesh/prefixmesh/telemetry/report"
)

type record = telemetry.Record

func live(records ...*record) *report.Live {
	l := new(report.Live)
	for _, r := range records {
		l.Record(r)
	}
	return l
}

func hit(change func(*record)) *record {
	r := sample.Hit()
	change(r)
	return r
}

func kinds(findings []report.Finding) (all []string) {
	for _, f := range findings {
		all = append(all, f.Kind)
	}
	return all
}

func written(t *testing.T, r *report.Report, f report.Format) string {
	var out bytes.Buffer
	require.NoError(t, r.Write(&out, f))
	return out.String()
}

func TestHitRatioIsTokensOverTokens(t *testing.T) {
	cold := hit(func(r *record) { r.Tokens.Input, r.Tokens.CacheRead = 3000, 0 })
	failed := hit(func(r *record) { r.Error = "overloaded_error" })
	counting := hit(func(r *record) { r.Purpose = telemetry.CountTokens })
	keepAlive := hit(func(r *record) { r.Purpose = telemetry.KeepAlive })
	total := live(sample.Hit(), cold, failed, counting, keepAlive, sample.Unknown()).Report(report.Query{}).Total
	require.Equal(t, 1800.0/5000, *total.HitRatio)
	require.Equal(t, []int64{6, 1, 1, 6000}, []int64{total.Requests, total.Failed, total.UnknownUsage, total.Input})
	require.Equal(t, 1.0, total.Cost)
}

func TestTheTargetIsNeverMetWhileUsageIsUnknown(t *testing.T) {
	verdict := func(target float64, records ...*record) string {
		return live(records...).Report(report.Query{Target: target}).Total.Verdict
	}
	require.Equal(t, "met", verdict(0.9, sample.Hit()))
	require.Equal(t, "missed", verdict(0.91, sample.Hit()))
	require.Equal(t, "unknown", verdict(0.9, sample.Hit(), sample.Unknown()))
	require.Equal(t, "unknown", verdict(0.9))
}

func TestUnknownIsNotShownAsZero(t *testing.T) {
	require.Regexp(t, `reviewer +1( +unknown){8}\n`, written(t, live(sample.Unknown()).Report(report.Query{}), report.Table))
	unsplit := hit(func(r *record) { r.Tokens.Reasoning = -1 })
	require.Equal(t, 0.2, *live(unsplit, sample.Hit()).Report(report.Query{}).Total.ReasoningShare)
}

func TestCausesAreRankedByTax(t *testing.T) {
	r := live(sample.Team("a", "b", "c", "d")...).Report(report.Query{})
	require.Equal(t, []string{"volatile_text", "tools_reordered", "expired", "compaction"}, kinds(r.Causes))
	require.Equal(t, []string{"a", "system[1]", "client"}, []string{r.Causes[0].Workload, r.Causes[0].At, r.Causes[0].Owner})
	var tax float64
	for _, c := range r.Causes {
		tax += c.Tax
	}
	require.InDelta(t, r.Total.Tax, tax, 1e-9)
	require.EqualValues(t, 2, r.Idle[2].Requests)
	require.Less(t, *r.Idle[2].HitRatio, 0.2)
	require.Len(t, r.Recent, 50)
	require.Equal(t, r.To, r.Recent[0].Time)
	require.Len(t, r.Compactions, 1)
	require.Equal(t, "a", r.Conversations[0].Workload)
	require.Equal(t, "volatile_text", r.Conversations[0].Steps[8].Break.Kind)
}

func TestEveryKindOfChangeHasAFix(t *testing.T) {
	for change := range strings.FieldsSeq(`tools_reordered tools_added tools_removed tools_edited key_order volatile_text
		attribution_line system_edited reasoning_dropped message_edited message_removed message_added compaction setting content_shape`) {
		causes := live(hit(func(r *record) { r.Change, r.TaxOwner, r.TaxTokens = change, "client", 5 })).Report(report.Query{}).Causes
		require.Equal(t, []string{change}, kinds(causes))
		require.NotEmpty(t, causes[0].Fix)
	}
}

func TestFindings(t *testing.T) {
	for want, change := range map[string]func(*record){
		"":                           func(r *record) { r.Prefix, r.Change = "forked", "content_shape" },
		"mesh":                       func(r *record) { r.TaxTokens, r.TaxOwner = 5, "mesh" },
		"expired_long":               func(r *record) { r.TaxTokens, r.TaxOwner, r.Idle = 5, "idle", 2*time.Hour },
		"provider_miss":              func(r *record) { r.TaxTokens, r.TaxOwner = 5, "provider" },
		"served_by_changed":          func(r *record) { r.TaxTokens, r.TaxOwner, r.Warnings = 5, "provider", []string{"served_by_changed"} },
		"early_compaction":           func(r *record) { r.CompactedTokens = 100_000 },
		"compacted_tokens":           func(r *record) { r.CompactedTokens = 900_000 },
		"thinking":                   func(r *record) { r.Tokens.Reasoning = 40 },
		"server_tools":               func(r *record) { r.ServerToolCalls = 2 },
		"cache_unreported":           func(r *record) { r.Tokens.CacheRead = -1 },
		"cache_omitted":              func(r *record) { r.Tokens.CacheRead, r.Dialect = -1, "gemini" },
		"unknown_usage":              func(r *record) { r.Tokens.CacheRead, r.UsageProblem = -1, "conflict" },
		"failed":                     func(r *record) { r.Tokens.Input, r.Status = -1, 500 },
		"unpriced":                   func(r *record) { r.Priced = false },
		"bypass":                     func(r *record) { r.Dialect, r.Bypass = "", "upgrade" },
		"tools_not_deferred":         func(r *record) { r.Warnings = []string{"tools_not_deferred"} },
		"provider_dropped_reasoning": func(r *record) { r.DroppedReasoning = "prefix_mismatch" },
	} {
		r := live(hit(change)).Report(report.Query{})
		found := slices.Concat(r.Causes, r.Leaks)
		require.Equal(t, want, strings.Join(kinds(found), " "))
		for _, f := range found {
			require.NotEmpty(t, f.Fix, want)
		}
	}
}

func TestSubAgentsThatStartColdTogether(t *testing.T) {
	start := func(conversation string, after time.Duration) *record {
		return hit(func(r *record) {
			r.Conversation, r.Start, r.Cache, r.Turn = conversation, r.Start.Add(after), "cold", 1
		})
	}
	leaks := live(start("a", 0), start("b", time.Millisecond), start("c", 0), start("d", time.Hour)).Report(report.Query{}).Leaks
	require.Equal(t, []string{"cold_together"}, kinds(leaks))
	require.EqualValues(t, 2, leaks[0].Requests)
}

func TestLiveRangesStayCloseAsTrafficAges(t *testing.T) {
	const minutes = 30 * 24 * 60
	l := new(report.Live)
	for i := range minutes {
		l.Record(hit(func(r *record) { r.Start = r.Start.Add(time.Duration(i) * time.Minute) }))
	}
	for _, last := range []int{5, 60, 24 * 60, minutes} {
		got := l.Report(report.Query{Since: sample.Start.Add(time.Duration(minutes-last) * time.Minute)}).Total.Requests
		require.GreaterOrEqual(t, got, int64(last))
		require.InEpsilon(t, last, got, 0.3)
	}
}

func TestManyNamesAreSummedAsOther(t *testing.T) {
	l := live(sample.Team("costly")...)
	for i := range 5000 {
		l.Record(hit(func(r *record) { r.Workload, r.Conversation = fmt.Sprint(i), fmt.Sprint(i) }))
	}
	r := l.Report(report.Query{})
	require.EqualValues(t, 5040, r.Total.Requests)
	require.Len(t, r.Groups, 201)
	require.Equal(t, telemetry.Other, r.Groups[0].Name)
	require.Equal(t, "costly", r.Conversations[0].Workload)
}

func TestNamesStayText(t *testing.T) {
	const name = " =cmd|\x1b[2J\u202e\t\n,\"x"
	r := live(hit(func(r *record) { r.Workload, r.Model, r.Priced = name, name, false })).Report(report.Query{})
	table := written(t, r, report.Table)
	require.False(t, strings.ContainsAny(table, "\x1b\u202e\t"))
	require.Contains(t, table, "Spend      unknown")

	rows, err := csv.NewReader(strings.NewReader(written(t, r, report.CSV))).ReadAll()
	require.NoError(t, err)
	require.Equal(t, "' =cmd|\uFFFD[2J\uFFFD\uFFFD\uFFFD,\"x", rows[1][0])
	require.Equal(t, []string{"cost_usd", ""}, []string{rows[0][15], rows[1][15]})
}

func TestTableLeadsWithWhatToFix(t *testing.T) {
	l := live(sample.Team("a", "b", "c", "d")...)
	l.Simulated = true
	require.Regexp(t, `(?s)simulated.*160 requests.*target 99.0%: missed.*1\. a: A date, time or id.*Fix: .*By workload.*idle gap.*compactions.*Recent requests`,
		written(t, l.Report(report.Query{}), report.Table))
	require.Contains(t, written(t, live().Report(report.Query{}), report.Table), "prefixmesh demo")
}

func TestQueries(t *testing.T) {
	l := live(sample.Hit())
	l.Now = func() time.Time { return sample.Start.Add(48 * time.Hour) }
	for query, want := range map[string]string{
		"by=model":                            `"name": "claude-sonnet-5-5"`,
		"since=3d&until=2027-01-04T09:00:01Z": `"name": "reviewer"`,
		"since=2027-01-04&format=csv":         "reviewer,1,",
		"since=90m":                           `"groups": []`,
		"until=2027-01-04T09:00:00Z":          `"groups": []`,
		"by=colour":                           "not workload, model or route",
		"since=yesterday":                     "not an age",
		"since=2027-01-05&until=2027-01-04":   "earlier than",
		"format=xml":                          "not table, json or csv",
	} {
		w := httptest.NewRecorder()
		l.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/api/report?"+query, nil))
		require.Contains(t, w.Body.String(), want, query)
	}
}
