package export

import (
	"context"
	"math"
	"slices"
	"unicode/utf8"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/encoding/protowire"
)

// The stock exporter builds three objects for each attribute, which comes to a sixth of a small
// request's CPU. So attributes go round it in wire form, and join their span as it is uploaded.
// Protobuf writes a message's unknown fields as they are; JSON would drop them.
type packingExporter struct {
	*otlptrace.Exporter
	*batch
}

type packingClient struct {
	otlptrace.Client
	*batch
}

// A batch holds the attributes of the spans being exported. The SDK exports one batch at a time.
type batch struct {
	wire   []byte
	packed map[trace.SpanID][]byte
}

// A bareSpan hides its attributes.
type bareSpan struct{ sdktrace.ReadOnlySpan }

func (bareSpan) Attributes() []attribute.KeyValue { return nil }

func newPackingExporter(ctx context.Context, client otlptrace.Client) (sdktrace.SpanExporter, error) {
	b := &batch{packed: map[trace.SpanID][]byte{}}
	exporter, err := otlptrace.New(ctx, packingClient{client, b})
	return packingExporter{exporter, b}, err
}

func (e packingExporter) ExportSpans(ctx context.Context, spans []sdktrace.ReadOnlySpan) error {
	clear(e.packed)
	e.wire = e.wire[:0]
	bare := slices.Clone(spans)
	for i, span := range spans {
		if wire, ok := appendAttributes(e.wire, span.Attributes()); ok {
			e.packed[span.SpanContext().SpanID()], bare[i], e.wire = wire[len(e.wire):], bareSpan{span}, wire
		}
	}
	return e.Exporter.ExportSpans(ctx, bare)
}

func (c packingClient) UploadTraces(ctx context.Context, resources []*tracepb.ResourceSpans) error {
	for _, resource := range resources {
		for _, scope := range resource.GetScopeSpans() {
			for _, span := range scope.GetSpans() {
				span.ProtoReflect().SetUnknown(c.packed[trace.SpanID(span.GetSpanId())])
			}
		}
	}
	return c.Client.UploadTraces(ctx, resources)
}

// Field numbers of Span, KeyValue, AnyValue and ArrayValue.
const (
	attributesField = 9
	keyField        = 1
	valueField      = 2
	stringField     = 1
	boolField       = 2
	intField        = 3
	doubleField     = 4
	arrayField      = 5
	valuesField     = 1
)

// appendAttributes fails on a value that the mesh's spans do not have: of another type, or not UTF-8.
func appendAttributes(wire []byte, attributes []attribute.KeyValue) ([]byte, bool) {
	scratch, valid := make([]byte, 0, 256), true
	for _, a := range attributes {
		value := scratch
		switch a.Value.Type() {
		case attribute.STRING:
			value = appendField(value, stringField, a.Value.AsString())
			valid = valid && utf8.ValidString(a.Value.AsString())
		case attribute.BOOL:
			value = protowire.AppendVarint(protowire.AppendTag(value, boolField, protowire.VarintType), protowire.EncodeBool(a.Value.AsBool()))
		case attribute.INT64:
			value = protowire.AppendVarint(protowire.AppendTag(value, intField, protowire.VarintType), uint64(a.Value.AsInt64()))
		case attribute.FLOAT64:
			value = protowire.AppendFixed64(protowire.AppendTag(value, doubleField, protowire.Fixed64Type), math.Float64bits(a.Value.AsFloat64()))
		case attribute.STRINGSLICE:
			list := make([]byte, 0, 128)
			for _, text := range a.Value.AsStringSlice() {
				list = appendField(list, valuesField, appendField(scratch, stringField, text))
				valid = valid && utf8.ValidString(text)
			}
			value = appendField(value, arrayField, list)
		default:
			return nil, false
		}
		size := 2 + protowire.SizeBytes(len(a.Key)) + protowire.SizeBytes(len(value))
		wire = protowire.AppendVarint(protowire.AppendTag(wire, attributesField, protowire.BytesType), uint64(size))
		wire = appendField(appendField(wire, keyField, string(a.Key)), valueField, value)
	}
	return wire, valid
}

func appendField[T string | []byte](wire []byte, number protowire.Number, value T) []byte {
	return append(protowire.AppendVarint(protowire.AppendTag(wire, number, protowire.BytesType), uint64(len(value))), value...)
}
