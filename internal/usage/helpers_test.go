package usage

import (
	"encoding/binary"
	"hash/crc32"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	awsType = "application/vnd.amazon.eventstream"
	unknown = Unknown
)

func sse(events ...string) string { return "data: " + strings.Join(events, "\n\ndata: ") + "\n\n" }

func awsFrame(payload string, headers ...string) string {
	var h []byte
	for pair := range slices.Chunk(headers, 2) {
		h = append(append(h, byte(len(pair[0]))), pair[0]...)
		h = append(binary.BigEndian.AppendUint16(append(h, 7), uint16(len(pair[1]))), pair[1]...)
	}
	b := binary.BigEndian.AppendUint32(nil, uint32(16+len(h)+len(payload)))
	b = binary.BigEndian.AppendUint32(b, uint32(len(h)))
	b = binary.BigEndian.AppendUint32(b, crc32.ChecksumIEEE(b))
	b = append(append(b, h...), payload...)
	return string(binary.BigEndian.AppendUint32(b, crc32.ChecksumIEEE(b)))
}

type response struct {
	format                Format
	contentType, encoding string
	body                  string
}

// read overwrites each chunk after passing it on, to show that none is kept.
func (r response) read(chunks ...[]byte) Result {
	reader := NewReader(r.format, r.contentType, r.encoding)
	for _, chunk := range chunks {
		chunk = slices.Clone(chunk)
		reader.Write(chunk)
		clear(chunk)
	}
	return reader.Finish()
}

func (r response) readBy(size int) Result {
	return r.read(slices.Collect(slices.Chunk([]byte(r.body), size))...)
}

// readAtAnySplit returns the result, having checked that no split changes it.
func (r response) readAtAnySplit(t *testing.T) Result {
	t.Helper()
	body := []byte(r.body)
	whole := r.read(body)
	require.Equal(t, whole, r.readBy(1))
	for i := range body {
		require.Equal(t, whole, r.read(body[:i], body[i:]), "split at %d", i)
	}
	return whole
}
