package report_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh/internal/coding/codingtest"
	"github.com/prefixmesh/prefixmesh/telemetry"
	"github.com/prefixmesh/prefixmesh/telemetry/internal/sample"
	"github.com/prefixmesh/prefixmesh/telemetry/report"
)

func logOf(t testing.TB, records ...*record) string {
	var out bytes.Buffer
	log := telemetry.NewLog(&out)
	for _, r := range records {
		log.Record(r)
	}
	require.NoError(t, log.Close())
	return out.String()
}

func serve(t *testing.T, h http.Handler) string {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return server.URL
}

func TestLogsAndAdminPortsAddUpToTheWhole(t *testing.T) {
	records := append(sample.Team("a", "b", "c", "d"), sample.Full(), sample.Unknown())
	var parts [4][]*record
	for i, r := range records {
		r.Start = r.Start.Add(time.Duration(i) * time.Millisecond)
		parts[i%4] = append(parts[i%4], r)
	}
	zipped := filepath.Join(t.TempDir(), "old.jsonl.gz")
	require.NoError(t, os.WriteFile(zipped, codingtest.Encode("gzip", []byte(logOf(t, parts[0]...))), 0o600))
	sources := []string{zipped, "-", serve(t, live(parts[2]...)), serve(t, live(parts[3]...)) + "/api/report"}

	for _, q := range []report.Query{{}, {By: "model"}, {By: "route", Since: sample.Start.Add(10 * time.Minute), Until: sample.Start.Add(20 * time.Minute)}} {
		got, err := report.Read(t.Context(), q, strings.NewReader(logOf(t, parts[1]...)), sources...)
		require.NoError(t, err)
		want := live(records...).Report(q)
		require.Equal(t, written(t, want, report.Table), written(t, got, report.Table))
		require.Equal(t, written(t, want, report.CSV), written(t, got, report.CSV))
		require.Len(t, got.Conversations[0].Steps, len(want.Conversations[0].Steps))
	}
}

func TestARuleIsUnusedOnlyIfNoReplicaMatchedIt(t *testing.T) {
	replica := func(r *record) string {
		l := live(r)
		l.Observe(func() telemetry.State {
			return telemetry.State{PolicyHash: "abc", PolicyError: "line 3: bad", TargetHitRatio: 0.5,
				Rules: []telemetry.Rule{{Route: "anthropic", Name: "shape.reasoning"}, {Route: "anthropic", Name: "shape.tool_result"}}}
		})
		return serve(t, l)
	}
	r, err := report.Read(t.Context(), report.Query{}, nil, replica(sample.Hit()), replica(hit(func(r *record) { r.Rules = []string{"shape.reasoning"} })))
	require.NoError(t, err)
	require.Equal(t, []string{"unused_rule"}, kinds(r.Leaks))
	require.Equal(t, "shape.tool_result on route anthropic", r.Leaks[0].Detail)
	require.Equal(t, "met", r.Total.Verdict)
	require.Regexp(t, `abc http://127.*\n.*refused: line 3: bad`, written(t, r, report.Table))
}

func TestUntidyLogs(t *testing.T) {
	line := logOf(t, sample.Hit())
	for name, c := range map[string]struct {
		log               string
		requests, skipped int64
	}{
		"empty":                   {"", 0, 0},
		"cut-off last line":       {line + line[:200], 1, 1},
		"only a cut-off line":     {line[:200], 0, 1},
		"continued after a crash": {line[:200] + line, 1, 0},
		"saved on Windows":        {"\uFEFF" + strings.ReplaceAll(line+"\n"+line, "\n", "\r\n"), 2, 0},
		"from kubectl":            {"listening\n[pod/a] " + line + `{"level":"info"}`, 1, 2},
		"an overlong line":        {strings.Repeat("x", 1<<20) + "\n" + line, 1, 1},
	} {
		r, err := report.Read(t.Context(), report.Query{}, strings.NewReader(c.log), "-")
		require.NoError(t, err, name)
		require.Equal(t, []int64{c.requests, c.skipped}, []int64{r.Total.Requests, r.SkippedLines}, name)
	}
}

func TestBadSourcesAreNamed(t *testing.T) {
	answering := func(body string) string {
		return serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) }))
	}
	for _, c := range []struct{ source, stdin, want string }{
		{"-", "\n" + `{"v":2,"when":1}`, "standard input:2: written by a newer prefixmesh"},
		{"-", "version: 1\n", "not a request log"},
		{filepath.Join(t.TempDir(), "missing"), "", "missing"},
		{answering(`{"version":2,"groups":7}`), "", "upgrade it"},
		{answering(`<html>`), "", "not a report"},
		{strings.Replace(serve(t, http.NotFoundHandler()), "//", "//me:secret@", 1), "", "status 404"},
	} {
		_, err := report.Read(t.Context(), report.Query{}, strings.NewReader(c.stdin), c.source)
		require.ErrorContains(t, err, c.want)
		require.NotContains(t, err.Error(), "secret")
	}
}

func BenchmarkMillionLines(b *testing.B) {
	var records []*record
	for team := range 25 {
		for _, r := range sample.Team("a", "b", "c", "d") {
			r.Conversation += fmt.Sprint(team)
			records = append(records, r)
		}
	}
	log := logOf(b, records[:2000]...) + logOf(b, records[2000:]...)
	for b.Loop() {
		var copies []io.Reader
		for range 1_000_000 / len(records) {
			copies = append(copies, strings.NewReader(log))
		}
		r, err := report.Read(b.Context(), report.Query{}, io.MultiReader(copies...), "-")
		require.NoError(b, err)
		require.EqualValues(b, 1_000_000, r.Total.Requests)
	}
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	b.ReportMetric(float64(memory.Sys)/1e6, "MB-from-OS")
}
