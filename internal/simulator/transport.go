package simulator

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"hash/crc32"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
)

// maxBody is the largest request, after decompression, that any provider takes.
const maxBody = 128 << 20

type object = map[string]any

// A response is sent one event at a time, with a flush after each.
type response struct {
	status      int
	contentType string
	events      [][]byte
}

// ServeHTTP answers one request.
func (s *Simulator) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	answer := s.respond(r)
	encoding := s.describe(w.Header(), r, answer)
	w.WriteHeader(answer.status)
	_ = s.send(r.Context(), w, http.NewResponseController(w).Flush, encoding, answer) // the client has left
}

// RoundTrip answers one request without a socket.
func (s *Simulator) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Body != nil {
		defer r.Body.Close()
	}
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	answer := s.respond(r)
	header := http.Header{}
	encoding := s.describe(header, r, answer)
	body, w := io.Pipe()
	go func() { w.CloseWithError(s.send(r.Context(), w, func() error { return nil }, encoding, answer)) }()
	length, err := strconv.ParseInt(header.Get("Content-Length"), 10, 64)
	if err != nil {
		length = -1
	}
	return &http.Response{
		Status: strconv.Itoa(answer.status) + " " + http.StatusText(answer.status), StatusCode: answer.status,
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, Header: header, Body: body, ContentLength: length, Request: r,
	}, nil
}

// describe sets the response headers and returns the content encoding.
func (s *Simulator) describe(header http.Header, r *http.Request, answer response) string {
	header.Set("Content-Type", answer.contentType)
	if encoding := s.config.Compress; encoding != "" && strings.Contains(r.Header.Get("Accept-Encoding"), encoding) {
		header.Set("Content-Encoding", encoding)
		return encoding
	}
	if len(answer.events) == 1 {
		header.Set("Content-Length", strconv.Itoa(len(answer.events[0])))
	}
	return ""
}

type encoder interface {
	io.WriteCloser
	Flush() error
}

type identity struct{ io.Writer }

func (identity) Flush() error { return nil }
func (identity) Close() error { return nil }

func newEncoder(w io.Writer, encoding string) (encoder, error) {
	switch encoding {
	case "gzip":
		return gzip.NewWriter(w), nil
	case "deflate":
		return zlib.NewWriter(w), nil
	case "br":
		return brotli.NewWriter(w), nil
	case "zstd":
		return zstd.NewWriter(w, zstd.WithEncoderConcurrency(1))
	}
	return identity{w}, nil
}

func (s *Simulator) send(ctx context.Context, w io.Writer, flush func() error, encoding string, answer response) error {
	out, err := newEncoder(w, encoding)
	if err != nil {
		return err
	}
	for i, event := range answer.events {
		if s.config.Pace != nil {
			s.config.Pace(ctx, i)
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if _, err := out.Write(event); err != nil {
			return err
		}
		if err := out.Flush(); err != nil {
			return err
		}
		_ = flush() // a writer that cannot flush still gets everything
	}
	return out.Close()
}

func readBody(r *http.Request) ([]byte, *rejection) {
	if r.Body == nil {
		return nil, nil
	}
	var source io.Reader = r.Body
	var err error
	switch encoding := r.Header.Get("Content-Encoding"); encoding {
	case "", "identity":
	case "gzip":
		source, err = gzip.NewReader(source)
	case "zstd":
		var decoder *zstd.Decoder
		if decoder, err = zstd.NewReader(source, zstd.WithDecoderConcurrency(1)); err == nil {
			defer decoder.Close()
			source = decoder
		}
	default:
		return nil, invalid("request_body_encoding_unsupported", "unsupported content encoding %q", encoding)
	}
	body := bytes.NewBuffer(make([]byte, 0, min(max(r.ContentLength, 0), maxBody)+bytes.MinRead))
	if err == nil {
		_, err = body.ReadFrom(io.LimitReader(source, maxBody+1))
	}
	if err != nil {
		return nil, invalid("request_body_encoding_invalid", "the body cannot be read: %v", err)
	}
	if body.Len() > maxBody {
		return nil, &rejection{http.StatusRequestEntityTooLarge, "request_too_large", "the body is too large"}
	}
	return body.Bytes(), nil
}

// encode cannot fail: its values are built here, and a script's arguments are checked by Call.input.
func encode(value any) []byte {
	text, _ := json.Marshal(value)
	return text
}

func jsonResponse(body object) response {
	return response{http.StatusOK, "application/json", [][]byte{encode(body)}}
}

// sseResponse names each event after its "type", if it has one.
func sseResponse(events []object) response {
	answer := response{status: http.StatusOK, contentType: "text/event-stream"}
	for _, event := range events {
		var name string
		if kind, ok := event["type"].(string); ok {
			name = "event: " + kind + "\n"
		}
		answer.events = append(answer.events, []byte(name+"data: "+string(encode(event))+"\n\n"))
	}
	return answer
}

func awsResponse(frames [][]byte) response {
	return response{http.StatusOK, "application/vnd.amazon.eventstream", frames}
}

// awsFrame encodes one message of an AWS event stream.
func awsFrame(eventType string, payload object) []byte {
	const stringHeader, framing = 7, 16
	var headers []byte
	for _, h := range [][2]string{{":event-type", eventType}, {":content-type", "application/json"}, {":message-type", "event"}} {
		headers = append(append(append(headers, byte(len(h[0]))), h[0]...), stringHeader)
		headers = append(binary.BigEndian.AppendUint16(headers, uint16(len(h[1]))), h[1]...)
	}
	body := encode(payload)
	frame := binary.BigEndian.AppendUint32(nil, uint32(framing+len(headers)+len(body)))
	frame = binary.BigEndian.AppendUint32(frame, uint32(len(headers)))
	frame = binary.BigEndian.AppendUint32(frame, crc32.ChecksumIEEE(frame))
	frame = append(append(frame, headers...), body...)
	return binary.BigEndian.AppendUint32(frame, crc32.ChecksumIEEE(frame))
}
