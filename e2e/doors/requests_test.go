package doors

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh/internal/agents"
	"github.com/prefixmesh/prefixmesh/internal/coding/codingtest"
	"github.com/prefixmesh/prefixmesh/internal/simulator"
)

const (
	small     = 12 << 10
	bodyLimit = 32 << 20
)

func headersPassButOurs(t *testing.T, c caller) {
	const query = "?beta=true&b=%2F+x&a"
	c.upstream.answer(func(w http.ResponseWriter, r *http.Request) {
		w.Header()["Anthropic-Ratelimit-Tokens-Remaining"] = []string{"1", "2"}
		plainAnswer(w, r)
	})
	got := c.post(messagesPath+query, messages(small), "X-Api-Key", "made-up", "Anthropic-Beta", "a,b", "User-Agent", "agent/1",
		"Accept-Encoding", "gzip, br", "X-Repeated", "1", "X-Repeated", "2", "X-Prefixmesh-Anything", "private")
	require.Equal(t, plainBody, got.body)
	require.Equal(t, []string{"1", "2"}, got.Header["Anthropic-Ratelimit-Tokens-Remaining"])

	in := c.arrivedMarked(messages(small))
	require.Equal(t, "/v1/messages"+query, in.RequestURI)
	require.Equal(t, []bool{c.http2, c.http2}, []bool{got.ProtoMajor == 2, in.ProtoMajor == 2})
	if c.request != partial && c.request != streamed && c.request != duplex { // in those Envoy sends chunks
		require.Equal(t, strconv.Itoa(len(in.body)), in.Header.Get("Content-Length"))
	}
	in.Header.Del("Content-Length")
	want := http.Header{
		"Content-Type": {"application/json"}, "X-Api-Key": {"made-up"}, "Anthropic-Beta": {"a,b"}, "User-Agent": {"agent/1"},
		"Accept-Encoding": {"gzip, br"}, "X-Repeated": {"1", "2"},
	}
	require.Equal(t, want, in.Header)
	record := c.record()
	c.hasBypass(record, "")
	c.hasUsage(record, bothUsage)
}

func emptyBodies(t *testing.T, c caller) {
	require.Equal(t, plainBody, c.post(messagesPath, "").body)
	require.Empty(t, c.arrived().body)
	require.Equal(t, plainBody, c.do(c.newRequest(http.MethodPost, messagesPath, iotest.OneByteReader(strings.NewReader("")))).body)
	require.Empty(t, c.arrived().body)

	for _, answer := range []http.HandlerFunc{
		func(http.ResponseWriter, *http.Request) {},
		func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) },
		func(w http.ResponseWriter, _ *http.Request) { flush(w, "") }, // chunked
	} {
		c.upstream.answer(answer)
		got := c.post(messagesPath, messages(small))
		require.Less(t, got.StatusCode, 300)
		require.Empty(t, got.body)
	}
	records := c.records(5)
	c.hasBypass(records[0], "empty_body")
	c.hasBypass(records[1], "empty_body")
	for _, record := range records[2:] {
		c.hasUsage(record, "[null,null,null,null]")
	}
}

func otherPathsPassAndAreCounted(t *testing.T, c caller) {
	upload := strings.Repeat("\x00\xffbinary", 300_000)
	requests := [][3]string{
		{http.MethodGet, "/v1/models", ""}, {http.MethodHead, "/api/hello", ""}, {http.MethodOptions, "/v1/messages", ""},
		{http.MethodPost, "/v1/files", upload}, {http.MethodPost, "/v1/messages/batches", messages(small)}, {http.MethodDelete, "/v1/files/a%2Fb", ""},
	}
	for _, r := range requests {
		got := c.do(c.newRequest(r[0], "/anthropic"+r[1], strings.NewReader(r[2])))
		require.Equal(t, http.StatusOK, got.StatusCode)
		require.Equal(t, r[0] != http.MethodHead, got.body == plainBody)
		in := c.arrived()
		require.Equal(t, r[0]+r[1], in.Method+in.RequestURI)
		require.Empty(t, in.Header.Get("X-Prefixmesh-Workload"))
		same(t, r[2], string(in.body))
	}
	c.bypassed("unknown_endpoint", float64(len(requests)))
}

func unreadableBodiesPass(t *testing.T, c caller) {
	bodies := []string{messages(small)[:small-9], "\xff\xfe not JSON", `{"model":"` + model + `","messages":7}`}
	for _, body := range bodies {
		require.Equal(t, plainBody, c.post(messagesPath, body).body)
		same(t, body, string(c.arrived().body))
	}
	for i, record := range c.records(len(bodies)) {
		c.hasBypass(record, []string{"invalid_json", "invalid_json", "unknown_shape"}[i])
		c.hasUsage(record, bothUsage)
	}
}

var expanding = sync.OnceValue(func() []byte { return codingtest.Encode("zstd", make([]byte, 2*bodyLimit)) })

func compressedRequests(t *testing.T, c caller) {
	const path = "/deepseek/v1/chat/completions" // which gets no hints, and binds no reasoning
	unedited := []byte(`{"model":"deepseek-flash","messages":[{"role":"user","content":"Hello"}]}`)
	var reasons []string
	passes := func(encoding string, body []byte, reason string) {
		require.Equal(t, plainBody, c.post(path, string(body), "Content-Encoding", encoding).body)
		in := c.arrived()
		require.Equal(t, encoding, in.Header.Get("Content-Encoding"))
		same(t, string(body), string(in.body))
		reasons = append(reasons, reason)
	}
	for _, encoding := range []string{"gzip", "zstd"} {
		whole := codingtest.Encode(encoding, unedited)
		passes(encoding, whole, "")
		passes(encoding, whole[:len(whole)/2], "undecodable")
	}
	passes("zstd", expanding(), "too_large")
	passes("made-up", unedited, "undecodable")
	for i, record := range c.records(len(reasons)) {
		if c.request == streamed && c.edits() {
			reasons[i] = "body_mode" // Envoy has sent the headers on, so the encoding cannot change
		}
		c.hasBypass(record, reasons[i])
	}

	if c.edits() && c.request != streamed {
		for _, encoding := range []string{"gzip", "zstd"} {
			c.post(messagesPath, string(codingtest.Encode(encoding, []byte(messages(small)))), "Content-Encoding", encoding)
			require.Empty(t, c.arrivedMarked(messages(small)).Header.Get("Content-Encoding"))
		}
		c.records(2)
	}
}

// trickle hides a body's length, and gives it out in pieces.
type trickle struct{ io.Reader }

func (r trickle) Read(p []byte) (int, error) { return r.Reader.Read(p[:min(len(p), 4093)]) }

func chunkedUploads(t *testing.T, c caller) {
	for _, size := range []int{small, 256 << 10, 700 << 10} {
		require.Equal(t, plainBody, c.do(c.newRequest(http.MethodPost, messagesPath, trickle{strings.NewReader(messages(size))})).body)
		c.arrivedMarked(messages(size))
	}
	require.Equal(t, plainBody, c.post(messagesPath, messages(small), "Expect", "100-continue").body)
	c.arrivedMarked(messages(small))
	for _, record := range c.records(4) {
		c.hasBypass(record, "")
		c.hasUsage(record, bothUsage)
	}
}

func (c caller) postWithTrailer() reply {
	request := c.newRequest(http.MethodPost, messagesPath, trickle{strings.NewReader(messages(small))})
	request.Trailer = http.Header{"X-Note": {"last"}}
	return c.do(request)
}

// In two modes only the trailers say that the body is over, and a reply to them cannot carry it.
func (d door) editsBeforeTrailers() bool { return d.request != streamed && d.request != partial }

func requestTrailers(t *testing.T, c caller) {
	require.Equal(t, plainBody, c.postWithTrailer().body)
	var in arrival
	if c.editsBeforeTrailers() {
		in = c.arrivedMarked(messages(small))
		c.hasBypass(c.record(), "")
	} else {
		in = c.arrived()
		same(t, messages(small), string(in.body))
		c.hasBypass(c.record(), "body_mode")
	}
	require.Equal(t, "last", in.Trailer.Get("X-Note"))
}

func requestTrailersWhereThereAreEdits(t *testing.T, c caller) {
	if c.shapeSomething(); c.editsBeforeTrailers() {
		requestTrailers(t, c)
		return
	}
	require.Equal(t, http.StatusServiceUnavailable, c.postWithTrailer().StatusCode)
	require.Empty(t, c.upstream.take())
	c.hasBypass(c.record(), "body_mode")
}

func signedRequestsAreOnlyObserved(t *testing.T, c caller) {
	const path = "/model/us.anthropic.claude-opus-5-5-v1%3A0/invoke"
	body := messages(small)
	digest := fmt.Sprintf("%x", sha256.Sum256([]byte(body)))
	signature := "AWS4-HMAC-SHA256 Credential=MADEUP/20270101/us-east-1/bedrock/aws4_request, " +
		"SignedHeaders=accept-encoding;content-type;x-amz-content-sha256, Signature=" + digest
	got := c.post("/bedrock"+path, body, "Authorization", signature, "X-Amz-Content-Sha256", digest, "Accept-Encoding", "gzip")
	require.Equal(t, plainBody, got.body)
	in := c.arrived()
	same(t, body, string(in.body))
	require.Equal(t, []string{path, signature, digest, "gzip"},
		[]string{in.RequestURI, in.Header.Get("Authorization"), in.Header.Get("X-Amz-Content-Sha256"), in.Header.Get("Accept-Encoding")})
	record := c.record()
	if c.request == streamed {
		c.hasBypass(record, "body_mode") // like all else that is only watched in this mode
	} else {
		c.hasBypass(record, "signed_request")
	}
	c.hasUsage(record, bothUsage)
}

func aRefusedHintHeals(t *testing.T, c caller) {
	for _, status := range []int{http.StatusBadRequest, http.StatusForbidden, http.StatusUnprocessableEntity} {
		// A refusal is remembered by model, so each has its own.
		body := strings.Replace(messages(small), model, fmt.Sprint("claude-opus-", status), 1)
		c.upstream.answer(simulator.New(simulator.Config{RefuseHints: status, Compress: "gzip"}).ServeHTTP)
		first := c.post(messagesPath, body, "Accept-Encoding", "gzip")
		arrivals := c.upstream.take()
		require.Contains(t, string(arrivals[0].body), marker)
		if c.retries() {
			require.Equal(t, http.StatusOK, first.StatusCode)
			require.Len(t, arrivals, 2)
			same(t, body, string(arrivals[1].body))
		} else {
			require.Equal(t, status, first.StatusCode)
			require.Len(t, arrivals, 1)
		}
		// At once, as a client that retries would.
		require.Equal(t, http.StatusOK, c.post(messagesPath, body).StatusCode)
		same(t, body, string(c.arrived().body))
	}
	for pair := range slices.Chunk(c.records(6), 2) {
		require.Equal(t, "cache_control", pair[0].Get("healed").Str)
		require.False(t, pair[1].Get("hints").Exists())
	}
}

func healingKeepsTheEdits(t *testing.T, c caller) {
	agent := c.agent("anthropic", agents.Config{Model: "claude-opus-edited"})
	c.upstream.answer(simulator.New(simulator.Config{}).ServeHTTP)
	require.NoError(t, agent.Run(t.Context(), 2))
	c.upstream.answer(simulator.New(simulator.Config{RefuseHints: http.StatusBadRequest, IgnoreForeign: true}).ServeHTTP)
	turn, err := agent.Step(t.Context())
	require.NoError(t, err)
	arrivals := c.upstream.take()
	require.Len(t, arrivals, 2)
	require.NoError(t, simulator.OnlyHintsDiffer(arrivals[1].body, arrivals[0].body))
	require.Less(t, len(arrivals[1].body), len(turn.Body)-2000)
	c.records(3)
}

func anAnswerMayOvertakeTheUpload(t *testing.T, c caller) {
	for _, path := range []string{messagesPath, "/anthropic/v1/files"} {
		got := c.post(path, messages(2<<20), "X-Api-Key", revokedKey)
		require.Equal(t, []any{http.StatusUnauthorized, revokedKey}, []any{got.StatusCode, got.body})
	}
	record := c.record()
	require.EqualValues(t, http.StatusUnauthorized, record.Get("status").Int())
	if c.request == streamed {
		require.NotEmpty(t, record.Get("bypass").Str, "it went on unprocessed")
	}
}

// Together these uploads claim more than the whole body budget.
func abandonedUploadsGiveBackTheirRoom(t *testing.T, c caller) {
	const count = 6
	for range count {
		body := io.MultiReader(strings.NewReader(messages(small)), stall(50*time.Millisecond))
		request := c.newRequest(http.MethodPost, messagesPath, body)
		request.ContentLength = bodyLimit
		if response, err := c.client.RoundTrip(request); err == nil {
			require.NoError(t, response.Body.Close())
			require.GreaterOrEqual(t, response.StatusCode, 400)
		}
	}
	require.Equal(t, plainBody, c.post(messagesPath, messages(small)).body)
	c.arrivedMarked(messages(small))
	for _, record := range c.records(count + 1) {
		c.hasBypass(record, "")
	}
}

// A stall is a body that pauses, and then fails.
type stall time.Duration

func (s stall) Read([]byte) (int, error) {
	time.Sleep(time.Duration(s))
	return 0, io.ErrUnexpectedEOF
}

func aPolicyOfHintsAlone(t *testing.T, c caller) {
	require.Equal(t, plainBody, c.post(messagesPath, messages(small)).body)
	record := c.record()
	c.hasUsage(record, bothUsage)
	if c.request != streamed {
		c.arrivedMarked(messages(small))
		return
	}
	// A hint is not worth taking chunks that Envoy could not get back from a processor that dies.
	same(t, messages(small), string(c.arrived().body))
	c.hasBypass(record, "body_mode")
	require.Equal(t, "first", record.Get("prefix").Str)
}

// oneAtATime keeps the doors from all holding a huge body at once.
var oneAtATime sync.Mutex

func bodiesUpToTheLimitAreEdited(t *testing.T, c caller) {
	sizes := []int{33 << 10, 6 << 20, bodyLimit}
	func() {
		oneAtATime.Lock()
		defer oneAtATime.Unlock()
		for _, size := range sizes {
			body := messages(size)
			require.Equal(t, plainBody, c.post(messagesPath, body).body)
			c.arrivedMarked(body)
		}
	}()
	for i, record := range c.records(len(sizes)) {
		c.hasBypass(record, "")
		c.hasUsage(record, bothUsage)
		require.EqualValues(t, sizes[i], record.Get("bytes_in").Int())
	}
}

var tooLarge = sync.OnceValue(func() string { return messages(bodyLimit + 1<<20) })

// postTooLarge sends a body that is over the limit, with its length stated and without.
func (c caller) postTooLarge(then func(reply)) {
	oneAtATime.Lock()
	defer oneAtATime.Unlock()
	then(c.post(messagesPath, tooLarge()))
	then(c.do(c.newRequest(http.MethodPost, messagesPath, io.NopCloser(io.MultiReader(strings.NewReader(tooLarge()))))))
}

func largerBodiesPass(t *testing.T, c caller) {
	c.postTooLarge(func(got reply) {
		require.Equal(t, plainBody, got.body)
		same(t, tooLarge(), string(c.arrived().body))
	})
	for _, record := range c.records(2) {
		c.hasBypass(record, "too_large")
		c.hasUsage(record, bothUsage)
	}
}

func largerBodiesAreRefusedWhereThereAreEdits(t *testing.T, c caller) {
	c.shapeSomething()
	c.postTooLarge(func(got reply) {
		require.Equal(t, http.StatusServiceUnavailable, got.StatusCode)
		require.Contains(t, got.body, "too_large")
		require.Empty(t, c.upstream.take())
	})
	for _, record := range c.records(2) {
		c.hasBypass(record, "too_large")
	}
}
