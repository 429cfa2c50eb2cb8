package recording

import (
	"encoding/json"
	"errors"
	"net/url"
	"os"
	"strings"
	"sync"
	"unicode/utf8"
)

// keptHeaders is an allowlist, because a credential can travel under any name.
var keptHeaders = []string{
	"accept", "accept-encoding", "anthropic-beta", "anthropic-version", "content-encoding", "content-type",
	"host", "openai-beta", "originator", "session-id", "thread-id", "user-agent", "x-claude-code-agent-id",
	"x-claude-code-session-id", "x-parent-session-id", "x-prefixmesh-workload", "x-session-id",
}

// keptParameters is the same for the query, where Gemini keys and presigned URLs carry secrets.
var keptParameters = []string{"alt", "api-version", "beta"}

// A Writer writes a recording. It is safe for concurrent use.
type Writer struct {
	mu   sync.Mutex
	file *os.File
}

// Create starts a recording that only its owner can read. It replaces the file's contents, if any.
func Create(name string) (*Writer, error) {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err == nil && info.Mode().IsRegular() {
		err = file.Chmod(0o600) // an existing file would keep its mode
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &Writer{file: file}, nil
}

// Write adds one line, without credentials. The line is in the file when Write returns.
func (w *Writer) Write(request Request) error {
	l := line{
		Version: formatVersion, At: request.At.Seconds(), Method: request.Method,
		Path: withoutSecrets(request.Path), Headers: map[string]string{}, Phase: request.Phase,
	}
	for _, name := range keptHeaders {
		if values := request.Header.Values(name); len(values) > 0 {
			l.Headers[name] = strings.Join(values, ",")
		}
	}
	if utf8.Valid(request.Body) {
		l.Body, _ = json.Marshal(string(request.Body)) // a string always encodes
	} else {
		l.Binary = request.Body
	}
	text, err := json.Marshal(l)
	if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	_, err = w.file.Write(append(text, '\n'))
	return err
}

// Close ends the recording.
func (w *Writer) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.file.Close()
}

func withoutSecrets(target string) string {
	path, query, _ := strings.Cut(target, "?")
	all, _ := url.ParseQuery(query) // what does not parse is dropped
	kept := url.Values{}
	for _, name := range keptParameters {
		if all.Has(name) {
			kept[name] = all[name]
		}
	}
	if len(kept) == 0 {
		return path
	}
	return path + "?" + kept.Encode()
}
