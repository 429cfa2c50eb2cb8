// Package codingtest compresses bodies for tests.
package codingtest

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"io"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
)

// Names are the codings that Encode knows.
var Names = []string{"gzip", "deflate", "br", "zstd"}

// Encode compresses the parts as one body, flushing after each as a streaming server does.
func Encode(name string, parts ...[]byte) []byte {
	var (
		out bytes.Buffer
		w   interface {
			io.WriteCloser
			Flush() error
		}
	)
	switch name {
	case "gzip":
		w = gzip.NewWriter(&out)
	case "deflate":
		w = zlib.NewWriter(&out)
	case "br":
		w = brotli.NewWriter(&out)
	default:
		w, _ = zstd.NewWriter(&out)
	}
	// Writing to memory does not fail.
	for _, part := range parts {
		_, _ = w.Write(part)
		_ = w.Flush()
	}
	_ = w.Close()
	return out.Bytes()
}
