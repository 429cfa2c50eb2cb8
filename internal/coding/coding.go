// Package coding undoes the content codings of HTTP (gzip, deflate, br and zstd) in bounded memory.
package coding

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
)

// The reasons, other than corruption, for which a body is not decoded.
var (
	ErrTooLarge    = errors.New("decoded body is too large")
	ErrUnsupported = errors.New("unsupported content encoding")
)

// maxWindow bounds the history that a zstd frame may ask for. The other formats bound their own.
const maxWindow = 32 << 20

type decoder interface {
	io.Reader
	Reset(io.Reader) error
}

var (
	gzipPool   = sync.Pool{New: func() any { return new(gzip.Reader) }}
	zlibPool   = sync.Pool{New: func() any { return new(zlibDecoder) }}
	brotliPool = sync.Pool{New: func() any { return brotli.NewReader(nil) }}
	zstdPool   = sync.Pool{New: func() any {
		// Only an invalid option fails. With a concurrency of 1 there is no goroutine to stop.
		d, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
		return d
	}}
)

// zlibDecoder gives zlib the Reset that the other decoders have.
type zlibDecoder struct{ io.Reader }

func (z *zlibDecoder) Reset(src io.Reader) error {
	if used, ok := z.Reader.(zlib.Resetter); ok {
		return used.Reset(src, nil)
	}
	r, err := zlib.NewReader(src)
	if err == nil {
		z.Reader = r
	}
	return err
}

// IsIdentity reports whether a Content-Encoding header leaves the body as it is.
func IsIdentity(contentEncoding string) bool {
	name := strings.TrimSpace(contentEncoding)
	return name == "" || strings.EqualFold(name, "identity")
}

func poolFor(contentEncoding string) *sync.Pool {
	switch strings.ToLower(strings.TrimSpace(contentEncoding)) {
	case "gzip", "x-gzip":
		return &gzipPool
	case "deflate":
		return &zlibPool
	case "br":
		return &brotliPool
	case "zstd":
		return &zstdPool
	}
	return nil
}

// Decode returns the decoded body, which is body itself if it has no coding.
// It gives up with ErrTooLarge as soon as the result passes limit bytes.
func Decode(contentEncoding string, body []byte, limit int) ([]byte, error) {
	if IsIdentity(contentEncoding) {
		if len(body) > limit {
			return nil, ErrTooLarge
		}
		return body, nil
	}
	const usualRatio = 4
	out := bytes.NewBuffer(make([]byte, 0, min(usualRatio*len(body), limit)+bytes.MinRead))
	if err := decode(out, contentEncoding, bytes.NewReader(body), limit); err != nil {
		return nil, err
	}
	return out.Bytes(), nil
}

// decode writes to dst all that can be decoded, also when it then fails.
func decode(dst io.ReaderFrom, contentEncoding string, src io.Reader, limit int) error {
	pool := poolFor(contentEncoding)
	if pool == nil {
		return ErrUnsupported
	}
	// A pooled decoder keeps its source, so it gets one that can be emptied.
	source := &struct{ io.Reader }{src}
	d := pool.Get().(decoder)
	var n int64
	err := d.Reset(source)
	if err == nil {
		n, err = dst.ReadFrom(io.LimitReader(d, int64(limit)+1))
	}
	source.Reader = nil
	switch {
	case n > int64(limit), errors.Is(err, zstd.ErrWindowSizeExceeded), errors.Is(err, zstd.ErrDecoderSizeExceeded):
		return ErrTooLarge
	case err != nil:
		return fmt.Errorf("decode body: %w", err)
	}
	pool.Put(d) // only after a clean end, so that no input is left inside it
	return nil
}
