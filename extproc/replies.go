package extproc

import (
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	filterv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"
	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"

	"github.com/prefixmesh/prefixmesh/internal/engine"
	"github.com/prefixmesh/prefixmesh/telemetry"
)

// duplexChunk is below the 64 KB that Envoy asks of a streamed reply.
const duplexChunk = 62_000

// Replies that never differ are encoded once.
var (
	requestHeadersUnchanged   = encode(&extprocv3.ProcessingResponse{Response: &extprocv3.ProcessingResponse_RequestHeaders{}})
	requestTrailersUnchanged  = encode(&extprocv3.ProcessingResponse{Response: &extprocv3.ProcessingResponse_RequestTrailers{}})
	responseHeadersUnchanged  = encode(responseHeadersReply(nil))
	responseLengthRemoved     = encode(responseHeadersReply(map[string]string{"content-length": ""}))
	requestBodyUnchanged      = encode(requestSide(nil))
	requestBodyCleared        = encode(requestSide(replacement(nil)))
	responseTrailersUnchanged = encode(&extprocv3.ProcessingResponse{Response: &extprocv3.ProcessingResponse_ResponseTrailers{}})
	responseBodyUnchanged     = encode(responseSide(nil))
)

// A side makes the reply to a chunk of the request's body, or of the response's.
type side func(*extprocv3.CommonResponse) *extprocv3.ProcessingResponse

func requestSide(common *extprocv3.CommonResponse) *extprocv3.ProcessingResponse {
	return &extprocv3.ProcessingResponse{Response: &extprocv3.ProcessingResponse_RequestBody{RequestBody: &extprocv3.BodyResponse{Response: common}}}
}

func responseSide(common *extprocv3.CommonResponse) *extprocv3.ProcessingResponse {
	return &extprocv3.ProcessingResponse{Response: &extprocv3.ProcessingResponse_ResponseBody{ResponseBody: &extprocv3.BodyResponse{Response: common}}}
}

func replacement(body []byte) *extprocv3.CommonResponse {
	if len(body) == 0 {
		return &extprocv3.CommonResponse{BodyMutation: &extprocv3.BodyMutation{Mutation: &extprocv3.BodyMutation_ClearBody{ClearBody: true}}}
	}
	return &extprocv3.CommonResponse{BodyMutation: &extprocv3.BodyMutation{Mutation: &extprocv3.BodyMutation_Body{Body: body}}}
}

// mutationOf sets headers, and removes those whose value is empty.
func mutationOf(changes map[string]string) *extprocv3.HeaderMutation {
	if len(changes) == 0 {
		return nil
	}
	mutation := &extprocv3.HeaderMutation{}
	for name, value := range changes {
		if value == "" {
			mutation.RemoveHeaders = append(mutation.RemoveHeaders, name)
			continue
		}
		mutation.SetHeaders = append(mutation.SetHeaders, &corev3.HeaderValueOption{
			Header:       &corev3.HeaderValue{Key: name, RawValue: []byte(value)},
			AppendAction: corev3.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD,
		})
	}
	return mutation
}

func headersReply(changes map[string]string, override *modes) *encoded {
	if len(changes) == 0 && override == nil {
		return requestHeadersUnchanged
	}
	reply := &extprocv3.ProcessingResponse{Response: &extprocv3.ProcessingResponse_RequestHeaders{
		RequestHeaders: &extprocv3.HeadersResponse{Response: &extprocv3.CommonResponse{HeaderMutation: mutationOf(changes)}},
	}}
	if override != nil {
		reply.ModeOverride = &filterv3.ProcessingMode{RequestBodyMode: override.request, ResponseBodyMode: override.response}
	}
	return encode(reply)
}

func requestBodyReply(changes map[string]string) *encoded {
	return encode(requestSide(&extprocv3.CommonResponse{HeaderMutation: mutationOf(changes)}))
}

func responseHeadersReply(changes map[string]string) *extprocv3.ProcessingResponse {
	reply := &extprocv3.HeadersResponse{}
	if len(changes) > 0 {
		reply.Response = &extprocv3.CommonResponse{HeaderMutation: mutationOf(changes)}
	}
	return &extprocv3.ProcessingResponse{Response: &extprocv3.ProcessingResponse_ResponseHeaders{ResponseHeaders: reply}}
}

// stream sends a part of a body in duplex mode. The last of its messages carries the record, if there is one.
func (s *stream) stream(reply side, body []byte, last bool, record *telemetry.Record) {
	for more := len(body) > 0 || last; more; {
		part := body[:min(len(body), duplexChunk)]
		body, more = body[len(part):], len(part) < len(body)
		response := reply(&extprocv3.CommonResponse{BodyMutation: &extprocv3.BodyMutation{Mutation: &extprocv3.BodyMutation_StreamedResponse{
			StreamedResponse: &extprocv3.StreamedBodyResponse{Body: part, EndOfStream: last && !more},
		}}})
		if more {
			s.send(encode(response))
		} else {
			s.send(encode(response).withMetadata(record))
		}
	}
}

func immediateResponse(reply *engine.Reply) *extprocv3.ProcessingResponse {
	return &extprocv3.ProcessingResponse{Response: &extprocv3.ProcessingResponse_ImmediateResponse{ImmediateResponse: &extprocv3.ImmediateResponse{
		Status: &typev3.HttpStatus{Code: typev3.StatusCode(reply.Status)}, Headers: mutationOf(reply.Header), Body: reply.Body, Details: "prefixmesh",
	}}}
}
