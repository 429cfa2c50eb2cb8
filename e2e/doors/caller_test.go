package doors

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/prefixmesh/prefixmesh/e2e/harness"
)

const (
	patience     = 30 * time.Second
	messagesPath = "/anthropic/v1/messages"
	chatPath     = "/openai/v1/chat/completions"
	marker       = `,"cache_control":{"type":"ephemeral"}`
	model        = "claude-opus-5-5"
)

// messages returns an Anthropic request of exactly size bytes, to which the mesh adds a marker.
func messages(size int) string {
	frame := `{"model":"` + model + `","max_tokens":64,"messages":[{"role":"user","content":[{"type":"text","text":"%s"}]}]}`
	padding := size - len(frame) + len("%s")
	return fmt.Sprintf(frame, strings.Repeat("pad ", padding/4+1)[:padding])
}

// A caller is one test's use of a bench, under a workload of its own.
type caller struct {
	*bench
	t        *testing.T
	workload string
	// seen is how many of the workload's records the test has asked for.
	seen *int
}

func (b *bench) caller(t *testing.T, workload string) caller {
	b.upstream.answer(plainAnswer)
	return caller{b, t, workload, new(int)}
}

// newRequest takes the names and values of headers in turn.
func (c caller) newRequest(method, path string, body io.Reader, headers ...string) *http.Request {
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	c.t.Cleanup(cancel)
	request, err := http.NewRequestWithContext(ctx, method, c.url+path, body)
	require.NoError(c.t, err)
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("X-Prefixmesh-Workload", c.workload)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Add(headers[i], headers[i+1])
	}
	return request
}

// A reply is a response that has been read to its end.
type reply struct {
	*http.Response
	body string
}

func (c caller) do(request *http.Request) reply {
	c.t.Helper()
	if c.observing && request.Method == http.MethodPost {
		// Envoy does not wait for an observer, so we do, to keep the records in order.
		counted := func() float64 {
			page := c.metrics()
			return harness.MetricSum(page, "prefixmesh_requests_total") + harness.MetricSum(page, "prefixmesh_bypassed_total")
		}
		before := counted()
		defer harness.WaitFor(c.t, "the observer", func() bool { return c.t.Failed() || counted() > before })
	}
	response, err := c.client.RoundTrip(request)
	require.NoError(c.t, err)
	defer response.Body.Close()
	return reply{response, c.readAll(response.Body)}
}

func (c caller) post(path, body string, headers ...string) reply {
	c.t.Helper()
	return c.do(c.newRequest(http.MethodPost, path, strings.NewReader(body), headers...))
}

// begin posts a request, and returns the body of its response unread.
func (c caller) begin(path, body string) io.ReadCloser {
	c.t.Helper()
	response, err := c.client.RoundTrip(c.newRequest(http.MethodPost, path, strings.NewReader(body)))
	require.NoError(c.t, err)
	c.t.Cleanup(func() { _ = response.Body.Close() })
	require.Equal(c.t, http.StatusOK, response.StatusCode)
	return response.Body
}

func (c caller) readAll(body io.Reader) string {
	c.t.Helper()
	text, err := io.ReadAll(body)
	require.NoError(c.t, err)
	return string(text)
}

// expect reads exactly want, without waiting for more.
func (c caller) expect(body io.Reader, want string) {
	c.t.Helper()
	require.Equal(c.t, want, c.readAll(io.LimitReader(body, int64(len(want)))))
}

// arrived returns the one request that the upstream has had since the last call.
func (c caller) arrived() arrival {
	c.t.Helper()
	arrivals := c.upstream.take()
	require.Equal(c.t, 1, len(arrivals), "requests upstream")
	return arrivals[0]
}

// arrivedMarked checks that a request arrived with a marker and no other change, or as it was if the door cannot edit.
func (c caller) arrivedMarked(sent string) arrival {
	c.t.Helper()
	got := c.arrived()
	before, after, marked := strings.Cut(string(got.body), marker)
	require.Equal(c.t, c.edits(), marked, "a marker")
	same(c.t, sent, before+after)
	return got
}

// same is require.Equal for bodies that are too long to print.
func same(t *testing.T, want, got string) {
	t.Helper()
	if want == got {
		return
	}
	at := 0
	for at < min(len(want), len(got)) && want[at] == got[at] {
		at++
	}
	t.Fatalf("want %d bytes and got %d; from byte %d, want %.200q and got %.200q", len(want), len(got), at, want[at:], got[at:])
}

func (c caller) logged() (records []gjson.Result) {
	text, err := os.ReadFile(c.logFile)
	require.NoError(c.t, err)
	for line := range strings.Lines(string(text)) {
		if strings.HasSuffix(line, "\n") && gjson.Get(line, "workload").Str == c.workload {
			records = append(records, gjson.Parse(line))
		}
	}
	return records
}

// records waits for the workload's next records, and returns them in the order that their requests began.
func (c caller) records(count int) (records []gjson.Result) {
	c.t.Helper()
	*c.seen += count
	harness.WaitFor(c.t, fmt.Sprintf("record %d", *c.seen), func() bool {
		records = c.logged()
		return len(records) >= *c.seen
	})
	require.Len(c.t, records, *c.seen)
	return harness.ByTime(records)[*c.seen-count:]
}

func (c caller) record() gjson.Result {
	c.t.Helper()
	return c.records(1)[0]
}

func usageOf(record gjson.Result) string {
	return record.Get("[input_tokens,cache_read_tokens,cache_write_tokens,output_tokens]").Raw
}

// hasUsage checks a record's usage, which is unknown if the door shows no response.
func (c caller) hasUsage(record gjson.Result, want string) {
	c.t.Helper()
	if c.response == none {
		want = "[null,null,null,null]"
	}
	require.Equal(c.t, want, usageOf(record), record.Raw)
}

// hasBypass checks a record's reason for bypass. A door that cannot edit must give a reason, whichever.
func (c caller) hasBypass(record gjson.Result, want string) {
	c.t.Helper()
	if got := record.Get("bypass").Str; c.edits() {
		require.Equal(c.t, want, got, record.Raw)
	} else {
		require.NotEmpty(c.t, got, record.Raw)
	}
}

// bypassed waits for the metric of bypassed requests to reach a count for a reason.
func (c caller) bypassed(reason string, count float64) {
	c.t.Helper()
	harness.WaitFor(c.t, "a count of "+reason, func() bool {
		return harness.MetricSum(c.metrics(), "prefixmesh_bypassed_total", `"`+reason+`"`) == count
	})
}

// await waits for a channel to be closed or sent to.
func await(t *testing.T, signal <-chan struct{}, what string) {
	t.Helper()
	select {
	case <-signal:
	case <-time.After(patience):
		t.Fatalf("gave up waiting for %s", what)
	}
}
