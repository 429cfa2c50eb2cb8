package extproc

import (
	filterv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"
	"google.golang.org/grpc"

	"github.com/prefixmesh/prefixmesh/internal/buffer"
	"github.com/prefixmesh/prefixmesh/internal/engine"
)

const (
	none     = filterv3.ProcessingMode_NONE
	streamed = filterv3.ProcessingMode_STREAMED
	buffered = filterv3.ProcessingMode_BUFFERED
	partial  = filterv3.ProcessingMode_BUFFERED_PARTIAL
	duplex   = filterv3.ProcessingMode_FULL_DUPLEX_STREAMED
)

// modes says how Envoy sends each body.
type modes struct {
	request, response filterv3.ProcessingMode_BodySendMode
	// stated is unset if Envoy is too old to say, and the modes are only assumed.
	stated bool
	// observing is set if Envoy does not wait for replies.
	observing bool
}

var recommendedModes = modes{request: buffered, response: streamed}

// stream is the state of one HTTP exchange.
type stream struct {
	grpc.ServerStream
	engine   *engine.Engine
	byPrefix bool
	modes    modes
	message  incoming
	done     bool
	err      error

	// exchange is nil if Envoy answered the request itself before showing it to us.
	exchange *engine.Exchange
	upload
	responding bool
	filtering  bool
}

func (s *stream) handle() {
	m := &s.message
	if config := m.GetProtocolConfig(); config != nil {
		s.modes = modes{request: config.GetRequestBodyMode(), response: config.GetResponseBodyMode(), stated: true}
	}
	if m.GetObservabilityMode() {
		s.modes = modes{request: streamed, response: streamed, observing: true}
	}
	switch m.kind {
	case responseBodyField:
		s.responseBody(m.chunk, m.endOfStream)
	case requestBodyField:
		s.requestBody(m.chunk, m.endOfStream)
	case requestHeadersField:
		s.requestHeaders(m.headers, m.endOfStream)
	case responseHeadersField:
		s.responseHeaders(m.headers, m.endOfStream)
	case requestTrailersField:
		s.requestTrailers()
	case responseTrailersField:
		s.responseTrailers()
	}
}

func (s *stream) send(reply *encoded) {
	if s.modes.observing || s.err != nil {
		return
	}
	if s.err = s.SendMsg(reply); s.err != nil {
		s.done = true
	}
}

// isDuplex reports whether Envoy keeps no copy of what it sends us, so that we must see both bodies through.
func (s *stream) isDuplex() bool { return s.modes.request == duplex || s.modes.response == duplex }

// canLeave reports whether Envoy can finish the exchange without us.
func (s *stream) canLeave() bool { return s.responding && !s.isDuplex() && !s.filtering }

// answer gives the client a reply of our own.
func (s *stream) answer(reply *engine.Reply) {
	s.send(encode(immediateResponse(reply)).withMetadata(s.exchange.Finish("")))
	s.done = true
}

func (s *stream) end() {
	s.message.free()
	if s.exchange != nil {
		failure := engine.Cancelled
		if s.done || s.responding && (s.modes.response == none || !s.exchange.WantsResponse()) {
			failure = ""
		}
		s.exchange.Finish(failure)
	}
	buffer.Put(s.held)
}
