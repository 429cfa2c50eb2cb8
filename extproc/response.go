package extproc

import (
	"bytes"
	"net/http"
	"strconv"

	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"google.golang.org/protobuf/types/known/structpb"
)

func (s *stream) responseHeaders(message *extprocv3.HttpHeaders) {
	header := headersOf(message)
	if s.responding = true; s.exchange == nil {
		s.send(responseHeadersUnchanged)
		return
	}
	status, _ := strconv.Atoi(header.Get(":status"))
	s.filtering = s.exchange.Respond(status, header)
	bodiless := message.GetEndOfStream() || s.modes.response == none || !s.exchange.WantsResponse() && !s.isDuplex()
	if !s.filtering && !bodiless {
		s.send(responseHeadersUnchanged)
		return
	}
	reply := responseHeadersReply(s.filtering)
	if bodiless {
		reply.DynamicMetadata = s.finish()
	}
	s.send(encode(reply))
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
	unchanged := !s.filtering || bytes.Equal(kept, chunk)

	// The client waits for our reply, so it goes first, unless it must carry the usage.
	var metadata *structpb.Struct
	if x != nil && whole {
		x.Observe(chunk)
		metadata = s.finish()
	}
	switch {
	case s.modes.response == duplex:
		s.stream(responseSide, kept, last, metadata)
	case unchanged && metadata == nil:
		s.send(responseBodyUnchanged)
	default:
		reply := responseBodyReply(kept, unchanged)
		reply.DynamicMetadata = metadata
		s.send(encode(reply))
	}
	if x != nil && !whole {
		x.Observe(chunk)
	}
}

func (s *stream) responseTrailers() {
	reply := &extprocv3.ProcessingResponse{Response: &extprocv3.ProcessingResponse_ResponseTrailers{ResponseTrailers: &extprocv3.TrailersResponse{}}}
	if s.exchange != nil {
		if s.filtering && s.modes.response == duplex {
			s.stream(responseSide, s.exchange.Filter(nil, true), false, nil)
		}
		reply.DynamicMetadata = s.finish()
	}
	s.send(encode(reply))
}

// finish ends the exchange, and returns what Envoy's access log may say about it.
func (s *stream) finish() *structpb.Struct { return metadataOf(s.exchange.Finish("")) }
