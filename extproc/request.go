package extproc

import (
	"cmp"
	"strconv"

	"github.com/prefixmesh/prefixmesh/internal/buffer"
	"github.com/prefixmesh/prefixmesh/internal/coding"
	"github.com/prefixmesh/prefixmesh/internal/engine"
	"github.com/prefixmesh/prefixmesh/internal/jsonspan"
)

// A buffered body of unknown length arrives all at once, so room is reserved on a guess.
const unknownLengthGuess = 8 << 20

// upload is the state of the request's body.
type upload struct {
	handling handling
	length   int64 // as stated, or -1
	held     *[]byte
	// changes are made to the request's headers. In duplex mode they wait for the whole body.
	changes map[string]string
}

// handling is what becomes of the chunks of a request's body.
type handling uint8

const (
	passing    handling = iota // they go on as they are
	awaiting                   // one message will hold the whole body
	watching                   // they go on as they are, and we keep a copy
	collecting                 // we keep them, and send the whole body at the end
)

func (s *stream) requestHeaders(header headers, last bool) {
	x := s.engine.Begin(s.Context(), engine.Head{
		Door: "extproc", Method: header.Get(":method"), Host: cmp.Or(header.Get(":authority"), header.Get("host")),
		Path: header.Get(":path"), Header: header, ByPrefix: s.byPrefix,
		FixedResponse: s.modes.response == none || s.modes.response == partial,
	})
	s.exchange, s.length = x, -1
	if length, err := strconv.ParseInt(header.Get("content-length"), 10, 64); err == nil {
		s.length = length
	}
	for _, h := range header {
		if x.Private(string(h.name)) {
			s.change(string(h.name), "")
		}
	}

	var reply *engine.Reply
	bypass := ""
	switch {
	case !x.WantsBody() && !s.modes.observing:
		reply = x.Intercept()
	case !x.WantsBody():
	case last:
		x.Rewrite(nil)
	default:
		if s.handling, bypass = s.chooseHandling(header); bypass != "" {
			reply = s.skip(bypass, nil)
		}
	}
	switch {
	case reply != nil:
		s.answer(reply)
	case s.handling == collecting && s.modes.request == duplex:
	case s.handling != passing || s.isDuplex() && !x.Upgrades() || s.modes.observing:
		s.send(headersReply(s.takeChanges(), nil))
	case x.WantsResponse() && bypass != engine.BypassOverloaded:
		s.send(headersReply(s.takeChanges(), &modes{request: none, response: s.modes.response}))
	default:
		// Closing the stream frees the bodies too where Envoy does not allow the override. A buffered
		// upgrade would hang, and a body that we have no room for must not be sent to us.
		s.send(headersReply(s.takeChanges(), &modes{}))
		s.done = !x.IsModel() || bypass != ""
	}
}

func (s *stream) chooseHandling(header headers) (handling, string) {
	x, size := s.exchange, max(s.length, 0)
	if s.length < 0 && (s.modes.request == buffered || s.modes.request == partial) {
		size = unknownLengthGuess
	}
	if s.modes.request == none {
		return passing, engine.BypassBodyMode
	}
	if bypass := x.Reserve(size); bypass != "" {
		return passing, bypass
	}
	switch {
	case s.modes.request == duplex:
		return collecting, ""
	case s.modes.request != streamed:
		return awaiting, ""
	case s.modes.observing || !x.MayEdit():
		// Chunks that we have taken are lost if we die. Only edits, which fail closed anyway, are worth that.
		return watching, ""
	case !coding.IsIdentity(header.Get("content-encoding")):
		return passing, engine.BypassBodyMode // by then it is too late to change that header
	}
	if x.MayAskUsage() {
		s.change("accept-encoding", "identity") // likewise
	}
	return collecting, ""
}

// skip gives up on the body, and returns the reply to give if the request cannot go without us.
func (s *stream) skip(bypass string, start []byte) *engine.Reply {
	if s.handling = passing; s.modes.observing {
		s.exchange.Watch(nil, bypass)
		return nil
	}
	return s.exchange.Skip(bypass, s.length, start)
}

func (s *stream) change(name, value string) {
	if s.changes == nil {
		s.changes = map[string]string{}
	}
	s.changes[name] = value
}

func (s *stream) takeChanges() map[string]string {
	changes := s.changes
	s.changes = nil
	return changes
}

func (s *stream) requestBody(chunk []byte, last bool) {
	switch s.handling {
	case passing:
		s.pass(chunk, last)
	case awaiting:
		// With trailers to come, even a whole body is not the end of the stream.
		if last || int64(len(chunk)) == s.length || s.modes.stated && s.modes.request == buffered {
			s.rewrite(chunk, last)
		} else if reply := s.skip(engine.BypassBodyMode, chunk); reply != nil {
			s.answer(reply)
		} else {
			s.pass(chunk, last)
		}
	default:
		s.gather(chunk, last)
	}
}

// pass lets a chunk go on as it is.
func (s *stream) pass(chunk []byte, last bool) {
	if s.modes.request == duplex {
		s.stream(requestSide, chunk, last, nil)
	} else {
		s.send(requestBodyUnchanged)
	}
}

func (s *stream) gather(chunk []byte, last bool) {
	s.held = buffer.Grow(s.held, len(chunk))
	*s.held = append(*s.held, chunk...)
	body, watching := *s.held, s.handling == watching
	whole := last || s.modes.request == streamed && int64(len(body)) == s.length
	if bypass := s.exchange.Reserve(int64(len(body))); bypass != "" {
		s.abandon(bypass, last)
		return
	}
	switch {
	case watching:
		// Before the reply, or the response could overtake the record of what was sent.
		if whole {
			s.watch(body)
		}
		s.send(requestBodyUnchanged)
	case whole:
		s.rewrite(body, last)
	case s.modes.request == streamed:
		s.send(requestBodyCleared)
	}
}

func (s *stream) watch(body []byte) {
	bypass := engine.BypassBodyMode
	if s.modes.observing {
		bypass = engine.BypassObservedOnly
	}
	s.exchange.Watch(body, bypass)
	s.settle()
}

// abandon gives up on a body that has outgrown its room, and sends on what was taken of it.
func (s *stream) abandon(bypass string, last bool) {
	taken := s.handling == collecting
	if reply := s.skip(bypass, *s.held); reply != nil {
		s.answer(reply)
	} else if taken {
		s.forward(engine.Outbound{}, *s.held, last)
	} else {
		s.send(requestBodyUnchanged)
	}
	s.settle()
}

func (s *stream) rewrite(body []byte, last bool) {
	if out := s.exchange.Rewrite(body); out.Reply != nil {
		s.answer(out.Reply)
	} else {
		s.forward(out, body, last)
	}
	s.settle()
}

// forward sends the whole request: the original, with any edits.
func (s *stream) forward(out engine.Outbound, original []byte, last bool) {
	for name, value := range out.Header {
		s.change(name, value)
	}
	if len(out.Edits) > 0 && s.length >= 0 {
		s.change("content-length", strconv.Itoa(out.Size))
	}
	switch {
	case s.modes.request == duplex:
		body := jsonspan.Splice(original, out.Edits)
		defer buffer.Put(body)
		s.send(headersReply(s.takeChanges(), nil))
		s.stream(requestSide, *body, last, nil)
	case s.held != nil:
		s.send(requestBodyReply(s.takeChanges()).withRequestBody(pooled(jsonspan.Splice(original, out.Edits))))
	case len(out.Edits) > 0:
		s.send(requestBodyReply(s.takeChanges()).withRequestBody(s.message.edited(out.Edits)))
	default:
		s.send(requestBodyUnchanged)
	}
}

// settle lets go of the body: a response may stream for minutes.
func (s *stream) settle() {
	s.exchange.Release()
	buffer.Put(s.held)
	s.handling, s.held = passing, nil
}

func (s *stream) requestTrailers() {
	var body []byte
	if s.held != nil {
		body = *s.held
	}
	switch {
	case s.handling == watching:
		s.watch(body)
	case s.handling == collecting && s.modes.request == duplex:
		s.rewrite(body, false)
	case s.handling == collecting && len(body) > 0:
		// A reply to trailers cannot carry the chunks that we took.
		s.answer(s.exchange.Refuse(engine.BypassBodyMode))
	}
	if !s.done {
		s.send(requestTrailersUnchanged)
	}
}
