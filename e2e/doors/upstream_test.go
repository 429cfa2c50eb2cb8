package doors

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"
)

// An upstream keeps what it receives, and answers as the running test says.
type upstream struct {
	*httptest.Server
	tls *httptest.Server // the same, with HTTP/2

	mu       sync.Mutex
	handler  http.Handler
	arrivals []arrival
}

// An arrival is a request that the upstream received whole.
type arrival struct {
	*http.Request
	body []byte
}

func newUpstream(t *testing.T) *upstream {
	u := &upstream{}
	u.Server, u.tls = httptest.NewUnstartedServer(u), httptest.NewUnstartedServer(u)
	u.Config.Protocols = new(http.Protocols)
	u.Config.Protocols.SetHTTP1(true)
	u.Config.Protocols.SetUnencryptedHTTP2(true)
	u.Start()
	u.tls.EnableHTTP2 = true
	u.tls.StartTLS()
	t.Cleanup(u.Close)
	t.Cleanup(u.tls.Close)
	u.answer(plainAnswer)
	return u
}

// revokedKey gets its answer before the body is read.
const revokedKey = "revoked"

func (u *upstream) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("X-Api-Key") == revokedKey {
		_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 always is
		w.Header().Set("Content-Length", strconv.Itoa(len(revokedKey)))
		w.WriteHeader(http.StatusUnauthorized)
		flush(w, revokedKey)
		if r.ProtoMajor == 1 {
			_, _ = io.Copy(io.Discard, r.Body) // closing with it unread would reset the connection
		}
		return
	}
	body := bytes.NewBuffer(make([]byte, 0, max(r.ContentLength, 0)+bytes.MinRead))
	if _, err := body.ReadFrom(r.Body); err != nil {
		panic(http.ErrAbortHandler)
	}
	r = r.Clone(r.Context())
	r.Body = io.NopCloser(bytes.NewReader(body.Bytes()))
	u.mu.Lock()
	handler := u.handler
	u.arrivals = append(u.arrivals, arrival{r, body.Bytes()})
	u.mu.Unlock()
	handler.ServeHTTP(w, r)
}

// answer sets the handler, and forgets earlier requests.
func (u *upstream) answer(handler http.HandlerFunc) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.handler, u.arrivals = handler, nil
}

// take returns the requests since it was last called.
func (u *upstream) take() []arrival {
	u.mu.Lock()
	defer u.mu.Unlock()
	arrivals := u.arrivals
	u.arrivals = nil
	return arrivals
}

const (
	eventStream = "text/event-stream"
	plainBody   = `{"id":"msg_1","type":"message","content":[],"stop_reason":"end_turn",` +
		`"usage":{"input_tokens":7,"cache_read_input_tokens":900,"cache_creation_input_tokens":0,"output_tokens":30}}`
	// bothUsage is that of plainBody and of messageEvents.
	bothUsage = "[907,900,0,30]"
)

var messageEvents = []string{
	"event: message_start\n" + `data: {"type":"message_start","message":{"id":"msg_1","usage":{"input_tokens":7,"cache_read_input_tokens":900,"cache_creation_input_tokens":0,"output_tokens":1}}}` + "\n\n",
	"event: ping\n" + `data: {"type":"ping"}` + "\n\n",
	": a comment\n\n",
	"event: content_block_delta\n" + `data: {"type":"content_block_delta","index":0,"delta":{"type":"input_json_delta","partial_json":"{\"city\":\"東京"}}` + "\n\n",
	"event: message_delta\n" + `data: {"type":"message_delta","delta":{"stop_reason":"tool_use"},"usage":{"output_tokens":30}}` + "\n\n",
	"event: message_stop\n" + `data: {"type":"message_stop"}` + "\n\n",
}

const chatUsageEvent = `data: {"id":"c","choices":[],"usage":{"prompt_tokens":80,"completion_tokens":9,"prompt_tokens_details":{"cached_tokens":64}}}` + "\n\n"

var chatEvents = []string{
	`data: {"id":"c","choices":[{"index":0,"delta":{"content":"\"usage\":{},\"choices\":[]"}}],"usage":null}` + "\n\n",
	": keep-alive\n\n",
	`data: {"id":"c","choices":[{"index":0,"delta":{},"finish_reason":"stop"}],"usage":null}` + "\n\n",
	chatUsageEvent,
	"data: [DONE]\n\n",
}

func plainAnswer(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	_, _ = io.WriteString(w, plainBody)
}

func flush(w http.ResponseWriter, text string) {
	_, _ = io.WriteString(w, text)
	w.(http.Flusher).Flush()
}

// inPieces answers with a body cut inside its first and last bytes and at a prime stride. The pauses keep
// most pieces apart on the way.
func inPieces(contentType, encoding, body string) http.HandlerFunc {
	cuts := []int{1, 2, 7, len(body) - 9, len(body) - 2, len(body) - 1, len(body)}
	for stride, at := 37+len(body)/(37*20)*37, 0; at < len(body); at += stride {
		cuts = append(cuts, at)
	}
	slices.Sort(cuts)
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", contentType)
		if encoding != "" {
			w.Header().Set("Content-Encoding", encoding)
		}
		for i := 1; i < len(cuts); i++ {
			flush(w, body[cuts[i-1]:cuts[i]])
			time.Sleep(300 * time.Microsecond)
		}
	}
}

// heldStream sends the first of messageEvents at once, and the rest when release is closed.
func heldStream(release <-chan struct{}) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", eventStream)
		for _, event := range messageEvents {
			flush(w, event)
			select {
			case <-release:
			case <-r.Context().Done():
				return
			}
		}
	}
}
