package replay

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"

	"github.com/prefixmesh/prefixmesh/internal/dialect"
	"github.com/prefixmesh/prefixmesh/internal/recording"
)

// Files replaces each folder among paths by the recordings and saved conversations below it.
func Files(paths []string) (files []string, err error) {
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil {
			return nil, err
		}
		if !info.IsDir() {
			files = append(files, path)
			continue
		}
		before := len(files)
		err = fs.WalkDir(os.DirFS(path), ".", func(name string, entry fs.DirEntry, err error) error {
			switch hidden := name != "." && strings.HasPrefix(filepath.Base(name), "."); {
			case err != nil:
				return fmt.Errorf("%s: %w", path, err)
			case hidden && entry.IsDir():
				return fs.SkipDir
			case !hidden && !entry.IsDir() && stem(name) != strings.TrimSuffix(name, ".xz"):
				files = append(files, filepath.Join(path, name))
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		if len(files) == before {
			return nil, fmt.Errorf("%s holds no .json, .jsonl or .jsonl.xz file", path)
		}
	}
	return files, nil
}

// stem is a file's name without the endings of a recording or a saved conversation.
func stem(name string) string {
	name = strings.TrimSuffix(name, ".xz")
	if ending := filepath.Ext(name); slices.Contains([]string{".json", ".jsonl", ".ndjson"}, ending) {
		return strings.TrimSuffix(name, ending)
	}
	return name
}

// A call is a recorded model request.
type call struct {
	recording.Request
	endpoint dialect.Endpoint
	number   int // among the model requests of its file, from 1
}

// eachCall visits the model requests of a file, with the model and the workload that the user asked
// for, and returns the number of other requests.
func (c *Config) eachCall(ctx context.Context, file string, visit func(call) error) (skipped int, err error) {
	number := 0
	for request, err := range recording.File(file) {
		if err != nil {
			return 0, err
		}
		path, _, _ := strings.Cut(request.Path, "?")
		endpoint, isModel := dialect.Detect(path)
		if !isModel || request.Method != http.MethodPost {
			skipped++
			continue
		}
		number++
		c.adjust(&request, endpoint)
		if err := visit(call{request, endpoint, number}); err != nil {
			return 0, fmt.Errorf("%s: request %d: %w", file, number, err)
		}
		if err := ctx.Err(); err != nil {
			return 0, err
		}
	}
	return skipped, nil
}

func (c *Config) adjust(request *recording.Request, endpoint dialect.Endpoint) {
	header := request.Header
	for _, name := range [...]string{"Accept-Encoding", "Content-Length", "Upgrade"} {
		header.Del(name)
	}
	if header.Get("Content-Encoding") != "" && gjson.ValidBytes(request.Body) {
		header.Del("Content-Encoding") // the recorder has decoded the body
	}
	if c.Workload != "" && header.Get(WorkloadHeader) == "" {
		header.Set(WorkloadHeader, c.Workload)
	}
	switch {
	case c.Model == "":
	case endpoint.Model != "":
		for _, spelling := range [...]string{url.QueryEscape(endpoint.Model), url.PathEscape(endpoint.Model), endpoint.Model} {
			if before, after, found := strings.Cut(request.Path, "/"+spelling); found {
				request.Path = before + "/" + url.PathEscape(c.Model) + after
				break
			}
		}
	case header.Get("Content-Encoding") == "":
		if body, err := sjson.SetBytes(request.Body, "model", c.Model); err == nil { // the simulator rejects what is not JSON
			request.Body = body
		}
	}
}

// send takes a recorded request through a lane at its recorded time.
func (l *Lane) send(ctx context.Context, request recording.Request) error {
	l.Wait(request.At - l.Elapsed())
	target, err := url.ParseRequestURI(request.Path)
	if err != nil {
		return errors.New("its path is not a valid URL path") // the cause would quote the query
	}
	target.Host = request.Header.Get("Host")
	r := &http.Request{Method: http.MethodPost, URL: target, Header: request.Header, Body: io.NopCloser(bytes.NewReader(request.Body))}
	response, err := l.RoundTrip(r.WithContext(ctx))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	return err
}
