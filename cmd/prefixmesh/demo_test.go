package main

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// invoke runs a command line to its end.
func invoke(t *testing.T, args ...string) (code int, stdout, stderr string) {
	var out, errs strings.Builder
	code = run(t.Context(), args, &out, &errs)
	return code, out.String(), errs.String()
}

// invokeServer runs a command line that prints a loopback address, and returns that and what stops it.
func invokeServer(t *testing.T, args ...string) (url string, stop func() (code int)) {
	ctx, cancel := context.WithCancel(t.Context())
	reader, writer := io.Pipe()
	done := make(chan int, 1)
	go func() {
		done <- run(ctx, args, writer, writer)
		_ = writer.Close()
	}()
	address := regexp.MustCompile(`127\.0\.0\.1:\d+`)
	for lines := bufio.NewScanner(reader); url == "" && lines.Scan(); {
		url = address.FindString(lines.Text())
	}
	go func() { _, _ = io.Copy(io.Discard, reader) }()
	t.Cleanup(cancel)
	require.NotEmpty(t, url)
	return "http://" + url, func() int {
		cancel()
		return <-done
	}
}

func TestDemoServesTheFilledDashboardUntilInterrupted(t *testing.T) {
	url, stop := invokeServer(t, "demo", "--serve", "127.0.0.1:0")
	for path, want := range map[string]string{"/": "<html", "/api/report": "slow-reviews"} {
		response, err := http.Get(url + path)
		require.NoError(t, err)
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		assert.Contains(t, string(body), want)
	}

	code, stdout, stderr := invoke(t, "demo", "--serve", strings.TrimPrefix(url, "http://"))
	assert.Equal(t, exitFailed, code)
	assert.Empty(t, stdout)
	assert.Contains(t, stderr, "give it a free HOST:PORT")
	assert.Zero(t, stop())
}
