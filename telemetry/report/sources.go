package report

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"

	"github.com/prefixmesh/prefixmesh/telemetry"
)

const (
	maxLine      = 256 << 10
	maxRemote    = 32 << 20
	fetchTimeout = 15 * time.Second
)

// Read returns one report over all sources. A source is the URL of an admin port, the path of a
// request log, gzipped if it ends in .gz, or "-" for a log on stdin.
func Read(ctx context.Context, q Query, stdin io.Reader, sources ...string) (*Report, error) {
	b := newBuilder(q)
	for _, source := range sources {
		var err error
		switch {
		case source == "-":
			err = b.readLog(ctx, "standard input", stdin)
		case strings.HasPrefix(source, "http://"), strings.HasPrefix(source, "https://"):
			err = b.readAdmin(ctx, source)
		default:
			err = b.readFile(ctx, source)
		}
		if err != nil {
			return nil, err
		}
	}
	return b.build(), nil
}

func (b *builder) readFile(ctx context.Context, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("%w (a source is a request log, or an admin URL that begins with http://)", err)
	}
	defer file.Close()
	var log io.Reader = file
	if strings.HasSuffix(path, ".gz") {
		if log, err = gzip.NewReader(file); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	return b.readLog(ctx, path, log)
}

func (b *builder) readLog(ctx context.Context, name string, log io.Reader) error {
	var (
		lines         = bufio.NewReaderSize(log, maxLine)
		line          telemetry.LogLine
		isLog         bool // a line was at least the start of one of ours
		skippedBefore = b.report.SkippedLines
		target        float64
	)
	for number := 1; ; number++ {
		text, readErr := nextLine(lines)
		if readErr != nil && !errors.Is(readErr, io.EOF) {
			return fmt.Errorf("%s: %w", name, readErr)
		}
		if number%1024 == 0 && ctx.Err() != nil {
			return ctx.Err()
		}
		if text != "" {
			switch err := parseLine(&line, text); {
			case errors.Is(err, telemetry.ErrNewerLog):
				return fmt.Errorf("%s:%d: %w; upgrade prefixmesh to read it", name, number, err)
			case err != nil:
				b.report.SkippedLines++
				isLog = isLog || strings.HasPrefix(text, lineStart) || strings.HasPrefix(lineStart, text)
			case b.query.covers(line.Start):
				b.record(&line.Record)
				target = line.TargetHitRatio
				fallthrough
			default:
				isLog = true
			}
		}
		if readErr != nil {
			break
		}
	}
	if !isLog && b.report.SkippedLines > skippedBefore {
		return fmt.Errorf("%s: not a request log; `prefixmesh serve --log FILE` writes one", name)
	}
	b.report.Target = max(b.report.Target, target)
	return nil
}

// nextLine returns a line without the space around it. An overlong one is returned as a stub that cannot parse.
func nextLine(lines *bufio.Reader) (string, error) {
	text, err := lines.ReadSlice('\n')
	if !errors.Is(err, bufio.ErrBufferFull) {
		return string(bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\uFEFF")))), err
	}
	for errors.Is(err, bufio.ErrBufferFull) {
		_, err = lines.ReadSlice('\n')
	}
	return "overlong", err
}

const lineStart = `{"v":`

// parseLine also finds a line behind a log shipper's prefix, or behind one that a crash cut off.
func parseLine(line *telemetry.LogLine, text string) error {
	err := line.Parse(text)
	if errors.Is(err, telemetry.ErrNotALogLine) {
		if start := strings.LastIndex(text, lineStart); start > 0 {
			return line.Parse(text[start:])
		}
	}
	return err
}

func (b *builder) readAdmin(ctx context.Context, source string) error {
	u, err := url.Parse(source)
	if err != nil {
		return fmt.Errorf("admin URL: %w", errors.Unwrap(err))
	}
	name := u.Scheme + "://" + u.Host // without credentials
	u.Path = strings.TrimSuffix(strings.TrimSuffix(u.Path, "/"), "/api/report") + "/api/report"
	by := dimensions[b.query.dimension()]
	params := url.Values{"by": {by}}
	for key, t := range map[string]time.Time{"since": b.query.Since, "until": b.query.Until} {
		if !t.IsZero() {
			params.Set(key, t.UTC().Format(time.RFC3339Nano))
		}
	}
	u.RawQuery = params.Encode()

	remote, err := fetch(ctx, u)
	switch {
	case err != nil:
		return fmt.Errorf("%s: %w; is this the admin port of a running `prefixmesh serve`?", name, err)
	case remote.Version > version:
		return fmt.Errorf("%s: its report has version %d, and this prefixmesh reads up to %d; upgrade it", name, remote.Version, version)
	}
	for i := range remote.Instances {
		remote.Instances[i].Source = name
	}
	b.merge(remote)
	return nil
}

func fetch(ctx context.Context, u *url.URL) (*Report, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, errors.Unwrap(err) // the wrapper would repeat the URL
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("status %d", response.StatusCode)
	}
	var r Report
	err = json.NewDecoder(io.LimitReader(response.Body, maxRemote)).Decode(&r)
	if r.Version <= version && (err != nil || r.Version < 1) {
		return nil, errors.New("the answer is not a report")
	}
	return &r, nil
}
