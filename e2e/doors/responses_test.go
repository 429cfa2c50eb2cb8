package doors

import (
	"context"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/prefixmesh/prefixmesh/internal/coding/codingtest"
)

const (
	chatRequest = `{"model":"gpt-5.5","stream":true,"messages":[{"role":"user","content":"Hello"}]}`
	chatUsage   = "[80,64,null,9]"
)

var messageStream = strings.Join(messageEvents, "")

func errorsPass(t *testing.T, c caller) {
	const body = `{"type":"error","error":{"type":"some_error","message":"no"}}`
	statuses := []int{400, 401, 429, 500, 529}
	for _, status := range statuses {
		c.upstream.answer(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", "7")
			w.WriteHeader(status)
			_, _ = io.WriteString(w, body)
		})
		got := c.post(messagesPath, messages(small))
		require.Equal(t, []any{status, body, "7"}, []any{got.StatusCode, got.body, got.Header.Get("Retry-After")})
		c.arrivedMarked(messages(small))
	}
	for i, record := range c.records(len(statuses)) {
		require.EqualValues(t, statuses[i], record.Get("status").Int())
		c.hasUsage(record, "[null,null,null,null]")
	}
}

// The upstream sends no event until the client has the one before, so a door that held any would hang.
func eventsArriveAtOnce(t *testing.T, c caller) {
	lockstep := func(path, request string, events []string) {
		read := make(chan struct{}, len(events))
		c.upstream.answer(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", eventStream)
			for _, event := range events {
				flush(w, event)
				select {
				case <-read:
				case <-r.Context().Done():
				}
			}
		})
		body := c.begin(path, request)
		for _, event := range events {
			if event != chatUsageEvent || !c.edits() {
				c.expect(body, event)
			}
			read <- struct{}{}
		}
		require.Empty(t, c.readAll(body))
	}
	lockstep(messagesPath, messages(small), messageEvents)
	c.hasUsage(c.record(), bothUsage)
	lockstep(chatPath, chatRequest, chatEvents)
	c.hasUsage(c.record(), chatUsage)
}

func silenceIsWaitedOut(t *testing.T, c caller) {
	const silence = 300 * time.Millisecond
	for _, status := range []int{http.StatusOK, http.StatusTooManyRequests} {
		c.upstream.answer(func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(silence)
			w.Header().Set("Content-Type", eventStream)
			w.WriteHeader(status)
			flush(w, "")
			time.Sleep(silence)
			flush(w, messageStream)
		})
		got := c.post(messagesPath, messages(small))
		require.Equal(t, status, got.StatusCode)
		require.Equal(t, messageStream, got.body)
	}
	c.hasUsage(c.records(2)[0], bothUsage)
}

func theUsageChunkGoesOnlyToWhoAsked(t *testing.T, c caller) {
	whole := strings.Join(chatEvents, "")
	withOptions := func(options string) string { return `{"stream_options":` + options + "," + chatRequest[1:] }
	withLength := func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", eventStream)
		_, _ = io.WriteString(w, whole)
	}
	for _, answer := range []http.HandlerFunc{inPieces(eventStream, "", whole), withLength} {
		c.upstream.answer(answer)
		for request, want := range map[string]string{
			chatRequest: strings.Replace(whole, chatUsageEvent, "", 1),
			withOptions(`{"include_obfuscation":false}`): strings.Replace(whole, chatUsageEvent, "", 1),
			withOptions(`{"include_usage":true}`):        whole,
		} {
			require.Equal(t, want, c.post(chatPath, request, "Accept-Encoding", "gzip").body)
			options := gjson.GetBytes(c.arrived().body, "stream_options")
			require.True(t, options.Get("include_usage").Bool())
			require.Equal(t, strings.Contains(request, "obfuscation"), options.Get("include_obfuscation").Exists())
		}
	}
	for _, record := range c.records(6) {
		c.hasUsage(record, chatUsage)
	}
}

func compressedResponses(t *testing.T, c caller) {
	var events [][]byte
	for _, event := range messageEvents {
		events = append(events, []byte(event))
	}
	passes := func(contentType, encoding string, body []byte) {
		c.upstream.answer(inPieces(contentType, encoding, string(body)))
		got := c.post(messagesPath, messages(small), "Accept-Encoding", encoding)
		same(t, string(body), got.body)
		require.Equal(t, encoding, got.Header.Get("Content-Encoding"))
	}
	for _, encoding := range codingtest.Names {
		passes(eventStream, encoding, codingtest.Encode(encoding, events...))
		passes("application/json", encoding, codingtest.Encode(encoding, []byte(plainBody)))
		passes(eventStream, encoding, []byte("\xff\xff is not in any of these encodings"))
	}
	for three := range slices.Chunk(c.records(3*len(codingtest.Names)), 3) {
		c.hasUsage(three[0], bothUsage)
		c.hasUsage(three[1], bothUsage)
		c.hasUsage(three[2], "[null,null,null,null]")
	}
}

func oddStreams(t *testing.T, c caller) {
	const usage = `"usage":{"input_tokens":907,"input_tokens_details":{"cached_tokens":900,"cache_write_tokens":0},"output_tokens":30}`
	streams := []string{
		`data:{"type":"response.completed","response":{` + usage + "}}\r\n\r\n",
		`data: {"type":"response.completed",` + "\rdata: " + `"response":{` + usage + "}}\r\r",
		`data: {"type":"response.completed","response":{"output":[{"type":"message","text":"` + strings.Repeat("long ", 1<<20) + `"}],` + usage + "}}\n\n",
	}
	for _, stream := range streams {
		c.upstream.answer(inPieces(eventStream, "", stream))
		same(t, stream, c.post("/openai/v1/responses", `{"model":"gpt-5.5","stream":true,"input":"Hello"}`).body)
	}
	for _, record := range c.records(len(streams)) {
		c.hasUsage(record, bothUsage)
	}
}

func responseTrailers(t *testing.T, c caller) {
	passes := func(path, request, stream, want string) {
		c.upstream.answer(func(w http.ResponseWriter, r *http.Request) {
			inPieces(eventStream, "", stream)(w, r)
			w.Header().Set(http.TrailerPrefix+"X-Note", "last")
		})
		got := c.post(path, request)
		require.Equal(t, want, got.body)
		require.Equal(t, "last", got.Trailer.Get("X-Note"))
	}
	passes(messagesPath, messages(small), messageStream, messageStream)
	// With no blank line after the last event, which a door that filters must not keep.
	stream := strings.TrimSpace(strings.Join(chatEvents, ""))
	want := stream
	if c.edits() {
		want = strings.Replace(stream, chatUsageEvent, "", 1)
	}
	passes(chatPath, chatRequest, stream, want)
	records := c.records(2)
	c.hasUsage(records[0], bothUsage)
	c.hasUsage(records[1], chatUsage)
	require.Empty(t, records[0].Get("error").Str)
}

func interimResponsesAreNotTheResponse(t *testing.T, c caller) {
	c.upstream.answer(func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusEarlyHints)
		plainAnswer(w, r)
	})
	require.Equal(t, plainBody, c.post(messagesPath, messages(small)).body)
	record := c.record()
	require.EqualValues(t, http.StatusOK, record.Get("status").Int())
	c.hasUsage(record, bothUsage)
}

func aSlowReaderGetsEverything(t *testing.T, c caller) {
	stream := strings.Repeat(chatEvents[0], 60_000) + strings.Join(chatEvents, "")
	c.upstream.answer(inPieces(eventStream, "", stream))
	body := c.begin(chatPath, chatRequest)
	time.Sleep(300 * time.Millisecond)
	if c.edits() {
		stream = strings.Replace(stream, chatUsageEvent, "", 1)
	}
	same(t, stream, c.readAll(body))
	c.hasUsage(c.record(), chatUsage)
}

func aClientLeavesBeforeTheResponse(t *testing.T, c caller) {
	request, cancelled := c.newRequest(http.MethodPost, messagesPath, strings.NewReader(messages(small))), make(chan struct{})
	ctx, leave := context.WithCancel(request.Context())
	defer leave()
	c.upstream.answer(func(_ http.ResponseWriter, r *http.Request) {
		leave()
		<-r.Context().Done()
		close(cancelled)
	})
	_, err := c.client.RoundTrip(request.WithContext(ctx)) //nolint:bodyclose // there is no response
	require.ErrorIs(t, err, context.Canceled)
	await(t, cancelled, "the upstream to be cancelled")
	if record := c.record(); c.request != none || c.response != none {
		require.Equal(t, "cancelled", record.Get("error").Str, record.Raw)
	}
}

func aClientLeavesInMidStream(t *testing.T, c caller) {
	cancelled := make(chan struct{})
	c.upstream.answer(func(w http.ResponseWriter, r *http.Request) {
		heldStream(nil)(w, r)
		close(cancelled)
	})
	body := c.begin(messagesPath, messages(small))
	c.expect(body, messageEvents[0])
	require.NoError(t, body.Close())
	await(t, cancelled, "the upstream to be cancelled")
	record := c.record()
	require.EqualValues(t, http.StatusOK, record.Get("status").Int())
	if c.response != none {
		assert.Equal(t, "cancelled", record.Get("error").Str, record.Raw)
		assert.EqualValues(t, 900, record.Get("cache_read_tokens").Int(), "the input was billed")
	}
}

func aCutResponseDoesNotLookWhole(t *testing.T, c caller) {
	die := make(chan struct{})
	c.upstream.answer(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", eventStream)
		flush(w, messageEvents[0])
		select {
		case <-die:
		case <-r.Context().Done():
		}
		panic(http.ErrAbortHandler)
	})
	body := c.begin(messagesPath, messages(small))
	c.expect(body, messageEvents[0])
	close(die)
	_, err := io.ReadAll(body)
	require.Error(t, err)
	require.NotErrorIs(t, err, context.DeadlineExceeded)
	if record := c.record(); c.response != none {
		require.NotEmpty(t, record.Get("error").Str, record.Raw)
	}
}
