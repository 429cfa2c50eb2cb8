package coding

import (
	"bytes"
	"errors"
	"io"
	"sync"
)

// batchSize is how much coded input a Stream gathers before it decodes any. Nearly every response
// is smaller, and so costs no goroutine, and no decoder while it is open.
const batchSize = 128 << 10

var scratchPool = sync.Pool{New: func() any { return new([16 << 10]byte) }}

// A Stream decodes a body that arrives in chunks. It must be closed.
type Stream struct {
	encoding string
	limit    int
	emit     emitter

	batch []byte
	pipe  *io.PipeWriter // to the decoding goroutine, once there is one
	done  chan error
}

// NewStream returns a Stream that passes up to about limit decoded bytes to emit.
// Emit may be called from another goroutine until Close returns, and must not keep its argument.
func NewStream(contentEncoding string, limit int, emit func([]byte)) *Stream {
	return &Stream{encoding: contentEncoding, limit: limit, emit: emit}
}

// Write takes the next chunk, and does not keep it.
func (s *Stream) Write(p []byte) {
	if len(s.batch)+len(p) <= batchSize {
		s.batch = append(s.batch, p...)
		return
	}
	if s.pipe == nil {
		r, w := io.Pipe()
		s.pipe, s.done = w, make(chan error, 1)
		go func() {
			s.done <- s.run(r)
			r.Close()
		}()
	}
	// These fail at once when the decoder has given up, and Close says why.
	_, _ = s.pipe.Write(s.batch)
	_, _ = s.pipe.Write(p)
	s.batch = s.batch[:0]
}

// Close decodes what is left. Of a body that was cut short, all that can be decoded is emitted.
func (s *Stream) Close() error {
	if s.pipe == nil {
		if len(s.batch) == 0 {
			return nil
		}
		return s.run(bytes.NewReader(s.batch))
	}
	_, _ = s.pipe.Write(s.batch)
	s.pipe.Close()
	return <-s.done
}

func (s *Stream) run(src io.Reader) (err error) {
	defer func() {
		// No caller could catch a panic on the decoding goroutine.
		if recover() != nil {
			err = errors.New("decode body: internal error")
		}
	}()
	return decode(s.emit, s.encoding, src, s.limit)
}

type emitter func([]byte)

func (emit emitter) ReadFrom(src io.Reader) (int64, error) {
	scratch := scratchPool.Get().(*[16 << 10]byte)
	defer scratchPool.Put(scratch)
	return io.CopyBuffer(struct{ io.Writer }{emit}, src, scratch[:])
}

func (emit emitter) Write(p []byte) (int, error) {
	emit(p)
	return len(p), nil
}
