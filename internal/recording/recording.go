// Package recording reads and writes the inputs of a replay: recordings, which are JSON Lines of
// requests, and saved conversations, which are one request body with the final history.
package recording

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/tidwall/gjson"
	"github.com/ulikunitz/xz"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// formatVersion is written on every line. A line without one is version 1.
const formatVersion = 1

// A Request is one recorded request.
type Request struct {
	At     time.Duration // since the start of the recording
	Method string        // "WS" is a WebSocket frame
	Path   string        // with the query
	Header http.Header
	Body   []byte
	Phase  string // the recorder's label for this part of the run, if any
	Line   int    // where it was read; zero in a saved conversation
}

// line is a Request as stored.
type line struct {
	Version int               `json:"version,omitempty"`
	At      float64           `json:"at"`
	Method  string            `json:"method"`
	Path    string            `json:"path"`
	Headers map[string]string `json:"headers"`
	Body    json.RawMessage   `json:"body,omitempty"`
	Binary  []byte            `json:"body_base64,omitempty"` // instead of Body, when that is not UTF-8
	Phase   string            `json:"phase,omitempty"`
}

// Load returns all the requests of File.
func Load(name string) ([]Request, error) {
	var requests []Request
	for request, err := range File(name) {
		if err != nil {
			return nil, err
		}
		requests = append(requests, request)
	}
	return requests, nil
}

// File yields the requests of a recording or a saved conversation one at a time, and stops after the
// first error. A name that ends in .xz is decompressed.
func File(name string) iter.Seq2[Request, error] {
	return func(yield func(Request, error) bool) {
		file, err := os.Open(name)
		if err != nil {
			yield(Request{}, err)
			return
		}
		defer file.Close()
		var r io.Reader = bufio.NewReader(file)
		if strings.HasSuffix(name, ".xz") {
			if r, err = xz.NewReader(r); err != nil {
				yield(Request{}, fmt.Errorf("%s: %w", name, err))
				return
			}
		}
		for request, err := range Read(r) {
			if err != nil {
				err = fmt.Errorf("%s: %w", name, err)
			}
			if !yield(request, err) {
				return
			}
		}
	}
}

// Read is File for uncompressed input that is already open.
func Read(r io.Reader) iter.Seq2[Request, error] {
	return func(yield func(Request, error) bool) {
		if err := read(r, func(request Request) bool { return yield(request, nil) }); err != nil {
			yield(Request{}, err)
		}
	}
}

func read(r io.Reader, yield func(Request) bool) error {
	lines := bufio.NewReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
	first := true
	for number := 1; ; number++ {
		text, err := lines.ReadBytes('\n')
		if err != nil && !errors.Is(err, io.EOF) {
			return fmt.Errorf("line %d: %w", number, err)
		}
		if len(bytes.TrimSpace(text)) > 0 {
			if first && opensConversation(text) {
				return readConversation(io.MultiReader(bytes.NewReader(text), lines), number, yield)
			}
			first = false
			request, err := parseLine(text)
			if err != nil {
				return fmt.Errorf("line %d: %w", number, err)
			}
			request.Line = number
			if !yield(request) {
				return nil
			}
		}
		if errors.Is(err, io.EOF) {
			if first {
				return errors.New("holds no requests")
			}
			return nil
		}
	}
}

// opensConversation tells a request body, compact or indented, from the first line of a recording.
func opensConversation(text []byte) bool {
	return string(bytes.TrimSpace(text)) == "{" || gjson.GetBytes(text, "messages").Exists()
}

func parseLine(text []byte) (Request, error) {
	var l line
	if err := json.Unmarshal(text, &l); err != nil {
		return Request{}, describe(err)
	}
	switch {
	case l.Version > formatVersion:
		return Request{}, fmt.Errorf("format version %d is newer than this program", l.Version)
	case !strings.HasPrefix(l.Path, "/"):
		return Request{}, errors.New(`"path" must begin with /`)
	case l.At < 0 || l.At >= time.Duration(math.MaxInt64).Seconds():
		return Request{}, errors.New(`"at" must be the seconds since the start of the recording`)
	}
	request := Request{
		At:     time.Duration(math.Round(l.At * float64(time.Second))),
		Method: l.Method, Path: l.Path, Header: http.Header{}, Body: l.Binary, Phase: l.Phase,
	}
	if request.Method == "" {
		request.Method = http.MethodPost
	}
	for name, value := range l.Headers {
		request.Header.Set(name, value)
	}
	switch body := gjson.ParseBytes(l.Body); body.Type {
	case gjson.Null:
	case gjson.String:
		request.Body = []byte(body.Str)
	case gjson.JSON:
		request.Body = l.Body
	default:
		return Request{}, errors.New(`"body" must be a string or an object`)
	}
	return request, nil
}

// describe words a JSON error without quoting the input, which is prompt text.
func describe(err error) error {
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if wrong.Field == "" {
			return errors.New("not a JSON object")
		}
		return fmt.Errorf("%q has the wrong type", wrong.Field)
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("invalid JSON at byte %d", syntax.Offset)
	}
	return err
}
