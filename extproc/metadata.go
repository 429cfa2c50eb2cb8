package extproc

import (
	"math"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/prefixmesh/prefixmesh/internal/usage"
	"github.com/prefixmesh/prefixmesh/telemetry"
)

// metadataNamespace must be among the filter's receiving_namespaces.
const metadataNamespace = "prefixmesh"

// Field numbers of ProcessingResponse and google.protobuf.Struct. Built with structpb, these few
// values would cost a tenth of a small request.
const (
	dynamicMetadataField = 8
	structEntryField     = 1
	entryKeyField        = 1
	entryValueField      = 2
	numberValueField     = 2
	stringValueField     = 3
	structValueField     = 5
)

// withMetadata returns the reply with a record's usage and verdict for Envoy's access log, if there
// is a record. What is unknown is left out.
func (e *encoded) withMetadata(r *telemetry.Record) *encoded {
	if r == nil {
		return e
	}
	fields, value := make([]byte, 0, 384), make([]byte, 0, 160)
	text := func(name, text string) {
		if text != "" {
			fields = appendEntry(fields, name, protowire.AppendString(protowire.AppendTag(value, stringValueField, protowire.BytesType), text))
		}
	}
	count := func(name string, count usage.Count) {
		if count.Known() {
			bits := math.Float64bits(float64(count))
			fields = appendEntry(fields, name, protowire.AppendFixed64(protowire.AppendTag(value, numberValueField, protowire.Fixed64Type), bits))
		}
	}
	text("route", r.Route)
	text("workload", r.Workload)
	text("model", r.Model)
	text("prefix", r.Prefix)
	text("cache", r.Cache)
	text("bypass", r.Bypass)
	count("input_tokens", r.Tokens.Input)
	count("cache_read_tokens", r.Tokens.CacheRead)
	count("cache_write_tokens", r.Tokens.CacheWrite)
	count("output_tokens", r.Tokens.Output)

	namespaces := appendEntry(make([]byte, 0, 448), metadataNamespace, appendField(make([]byte, 0, 416), structValueField, fields))
	wire := appendField(make([]byte, 0, len(namespaces)+4), dynamicMetadataField, namespaces)
	return &encoded{append(e.parts[:len(e.parts):len(e.parts)], mem.SliceBuffer(wire))}
}

func appendField(wire []byte, number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(wire, number, protowire.BytesType), value)
}

// appendEntry adds a member to a Struct.
func appendEntry(wire []byte, name string, value []byte) []byte {
	size := 2 + protowire.SizeBytes(len(name)) + protowire.SizeBytes(len(value))
	wire = protowire.AppendVarint(protowire.AppendTag(wire, structEntryField, protowire.BytesType), uint64(size))
	wire = protowire.AppendString(protowire.AppendTag(wire, entryKeyField, protowire.BytesType), name)
	return appendField(wire, entryValueField, value)
}
