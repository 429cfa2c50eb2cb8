package extproc

import (
	"bytes"
	"net/http"
	"strconv"

	"github.com/prefixmesh/prefixmesh/telemetry"
)

func (s *stream) responseHeaders(header headers, last bool) {
	if s.handling == watching {
		s.watch(nil) // the answer has overtaken the upload
	}
	reply := responseHeadersUnchanged
	if s.responding = true; s.exchange != nil {
		status, _ := strconv.Atoi(header.Get(":status"))
		if s.filtering = s.exchange.Respond(status, header); s.filtering {
			reply = responseLengthRemoved
		}
		if last || s.modes.response == none || !s.exchange.WantsResponse() && !s.isDuplex() {
			reply = reply.withMetadata(s.exchange.Finish(""))
		}
	}
	s.send(reply)
}

func (s *stream) responseBody(chunk []byte, last bool) {
	x, kept := s.exchange, chunk
	if x != nil && !s.responding {
		// Envoy is set not to send the response's headers.
		s.responding, s.filtering = true, x.Respond(http.StatusOK, http.Header{})
	}
	// With trailers to come, even a whole body is not the end of the stream.
	whole := last || s.modes.stated && s.modes.response == buffered
	if s.filtering {
		kept = x.Filter(chunk, whole)
	}

	// The client waits for our reply, so it goes first, unless it must carry the usage.
	var record *telemetry.Record
	if x != nil && whole {
		x.Observe(chunk)
		record = x.Finish("")
	}
	switch {
	case s.modes.response == duplex:
		s.stream(responseSide, kept, last, record)
	case !s.filtering || bytes.Equal(kept, chunk):
		s.send(responseBodyUnchanged.withMetadata(record))
	default:
		s.send(encode(responseSide(replacement(kept))).withMetadata(record))
	}
	if x != nil && !whole {
		x.Observe(chunk)
	}
}

func (s *stream) responseTrailers() {
	reply := responseTrailersUnchanged
	if s.exchange != nil {
		if s.filtering && s.modes.response == duplex {
			s.stream(responseSide, s.exchange.Filter(nil, true), false, nil)
		}
		reply = reply.withMetadata(s.exchange.Finish(""))
	}
	s.send(reply)
}
