package extproc

import (
	"errors"
	"slices"
	"unsafe"

	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"google.golang.org/grpc/encoding"
	protocodec "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/prefixmesh/prefixmesh/internal/buffer"
	"github.com/prefixmesh/prefixmesh/internal/jsonspan"
)

// The stock codec copies a body twice on the way in and once on the way out, into memory that it
// has just cleared. This one gathers it once into a pooled buffer, and sends one as it is. It also
// reads headers without an object for each. All other fields are the generated code's.
type codec struct{ encoding.CodecV2 }

func newCodec() codec { return codec{encoding.GetCodecV2(protocodec.Name)} }

// Field numbers of ProcessingRequest, HttpBody, HttpHeaders, ProcessingResponse and the way from there to a body.
const (
	requestHeadersField   = 2
	responseHeadersField  = 3
	requestBodyField      = 4
	responseBodyField     = 5
	requestTrailersField  = 6
	responseTrailersField = 7
	metadataField         = 8
	attributesField       = 9

	bodyField    = 1
	bodyEndField = 2

	headerMapField  = 1
	headersEndField = 3

	requestBodyReplyField = 3
	commonResponseField   = 1
	bodyMutationField     = 3
)

// incoming is a ProcessingRequest, less the part of the HTTP exchange that it carries.
type incoming struct {
	extprocv3.ProcessingRequest
	// kind is the number of the field that held that part.
	kind        protowire.Number
	headers     headers
	chunk       []byte
	endOfStream bool
	// backing holds chunk.
	backing mem.Buffer
}

func (m *incoming) free() {
	if m.backing != nil {
		m.backing.Free()
	}
	m.ProtocolConfig, m.kind, m.headers, m.chunk, m.endOfStream, m.backing = nil, 0, nil, nil, false, nil
}

// encoded is a ProcessingResponse in wire form.
type encoded struct{ parts mem.BufferSlice }

func encode(response *extprocv3.ProcessingResponse) *encoded {
	wire, _ := proto.Marshal(response) // its strings are valid UTF-8
	return &encoded{mem.BufferSlice{mem.SliceBuffer(wire)}}
}

// withRequestBody adds a body, whose parts gRPC frees once sent, to a reply to a request's body. A
// message that occurs twice on the wire is merged.
func (e *encoded) withRequestBody(body mem.BufferSlice) *encoded {
	var prefix []byte
	size := body.Len()
	for _, field := range [...]protowire.Number{bodyField, bodyMutationField, commonResponseField, requestBodyReplyField} {
		outer := protowire.AppendVarint(protowire.AppendTag(make([]byte, 0, 24), field, protowire.BytesType), uint64(len(prefix)+size))
		prefix = append(outer, prefix...)
	}
	e.parts = slices.Concat(e.parts, mem.BufferSlice{mem.SliceBuffer(prefix)}, body)
	return e
}

// Parts of a body that average less than this are cheaper to copy than to hand over one by one.
const smallPart = 2 << 10

// edited returns the message's chunk with edits made, sharing its memory where that pays.
func (m *incoming) edited(edits []jsonspan.Edit) mem.BufferSlice {
	if len(m.chunk) < (2*len(edits)+8)*smallPart {
		return pooled(jsonspan.Splice(m.chunk, edits))
	}
	base, from := cap(m.backing.ReadOnlyData())-cap(m.chunk), 0
	parts := make(mem.BufferSlice, 0, 2*len(edits)+1)
	keep := func(until int) {
		if from < until {
			parts = append(parts, m.backing.Slice(base+from, base+until))
		}
	}
	for _, e := range edits {
		if keep(int(e.Start)); e.Text != "" {
			parts = append(parts, mem.SliceBuffer(unsafe.Slice(unsafe.StringData(e.Text), len(e.Text)))) // gRPC only reads it
		}
		from = int(e.End)
	}
	keep(len(m.chunk))
	return parts
}

func pooled(body *[]byte) mem.BufferSlice { return mem.BufferSlice{mem.NewBuffer(body, pool{})} }

func (c codec) Marshal(v any) (mem.BufferSlice, error) {
	if e, ok := v.(*encoded); ok {
		return e.parts, nil
	}
	return c.CodecV2.Marshal(v)
}

var errMalformed = errors.New("malformed ProcessingRequest")

func (c codec) Unmarshal(data mem.BufferSlice, v any) error {
	m, ok := v.(*incoming)
	if !ok {
		return c.CodecV2.Unmarshal(data, v)
	}
	m.backing = data.MaterializeToBuffer(pool{})
	return eachField(m.backing.ReadOnlyData(), func(number protowire.Number, field, value []byte) error {
		switch number {
		case metadataField, attributesField:
			return nil
		case requestHeadersField, responseHeadersField, requestBodyField, responseBodyField, requestTrailersField, responseTrailersField:
			m.kind = number
			return eachField(value, m.readPart)
		}
		return proto.UnmarshalOptions{Merge: true, DiscardUnknown: true}.Unmarshal(field, &m.ProcessingRequest)
	})
}

func (m *incoming) readPart(number protowire.Number, _, value []byte) (err error) {
	isBody := m.kind == requestBodyField || m.kind == responseBodyField
	isHeaders := m.kind == requestHeadersField || m.kind == responseHeadersField
	switch {
	case isBody && number == bodyField:
		m.chunk = value
	case isHeaders && number == headerMapField:
		m.headers, err = decodeHeaders(value)
	case isBody && number == bodyEndField, isHeaders && number == headersEndField:
		m.endOfStream = len(value) > 0 && value[0] != 0
	}
	return err
}

// eachField calls visit with each field of a message, whole and without its tag and length.
func eachField(wire []byte, visit func(number protowire.Number, field, value []byte) error) error {
	for len(wire) > 0 {
		number, kind, size := protowire.ConsumeField(wire)
		if size < 0 {
			return errMalformed
		}
		_, _, tagSize := protowire.ConsumeTag(wire)
		value := wire[tagSize:size]
		if kind == protowire.BytesType {
			value, _ = protowire.ConsumeBytes(value)
		}
		if err := visit(number, wire[:size], value); err != nil {
			return err
		}
		wire = wire[size:]
	}
	return nil
}

// pool lends gRPC the buffers that the engine uses. Its own pool has no size between 32 KiB and 1 MiB.
type pool struct{}

func (pool) Get(length int) *[]byte { return buffer.Get(length) }
func (pool) Put(b *[]byte)          { buffer.Put(b) }
