package replay

import (
	"bytes"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/prefixmesh/prefixmesh/internal/agents"
	"github.com/prefixmesh/prefixmesh/internal/recording"
)

const cutResults = "{shape: {tool_result: [{op: truncate, max_chars: 200}]}}"

func recorded(path string, body []byte) recording.Request {
	return recording.Request{Method: http.MethodPost, Path: path, Header: http.Header{}, Body: body}
}

func generate(config agents.Config, steps int, gap time.Duration) (requests []recording.Request) {
	agent := agents.New(config)
	for step := range steps {
		request := recorded(agent.Path(), agent.Body())
		request.At = time.Duration(step) * gap
		requests = append(requests, request)
		agent.Advance()
	}
	return requests
}

func writeRecording(t *testing.T, requests ...recording.Request) string {
	name := filepath.Join(t.TempDir(), "traffic.jsonl")
	writer, err := recording.Create(name)
	require.NoError(t, err)
	for _, request := range requests {
		require.NoError(t, writer.Write(request))
	}
	require.NoError(t, writer.Close())
	return name
}

// configWith has a policy for each route.
func configWith(t *testing.T, routes ...string) *Config {
	c := &Config{}
	for i, route := range routes {
		c.Policies = append(c.Policies, NamedPolicy{string(rune('a' + i)), parsePolicy(t, route)})
	}
	return c
}

func replayed(t *testing.T, c *Config, files ...string) (result *Result, table string) {
	t.Helper()
	result, err := c.Replay(t.Context(), files)
	require.NoError(t, err)
	var b strings.Builder
	require.NoError(t, result.Write(&b))
	return result, b.String()
}

func TestTwoPoliciesAreComparedWithDirectInEveryFormat(t *testing.T) {
	for _, format := range agents.Dialects() {
		t.Run(string(format), func(t *testing.T) {
			result, table := replayed(t, configWith(t, "", cutResults), writeRecording(t, generate(agents.Config{Dialect: format}, 8, time.Second)...))
			direct, hinted, cut := result.Total[0].Totals, result.Total[1].Totals, result.Total[2].Totals
			assert.Equal(t, direct.Input, hinted.Input)
			assert.LessOrEqual(t, hinted.Cost, direct.Cost)
			assert.Less(t, cut.Bytes, direct.Bytes-50_000)
			assert.Equal(t, 8, cut.Requests)
			assert.NoError(t, result.Check(Gates{Breaks: true}))
			assert.Contains(t, table, "assumed from the wire format")
		})
	}
}

func TestRecordedGapsExpireTheCacheAndWastedReadsAreBilled(t *testing.T) {
	file := writeRecording(t, generate(agents.Config{Markers: true}, 4, 7*time.Minute)...)
	result, table := replayed(t, configWith(t, warmRoute("daily_budget: 5")), file)
	assert.Zero(t, result.Total[0].Totals.CacheRead)
	assert.Greater(t, result.Total[1].Totals.HitRatio(), 0.6)
	assert.Greater(t, result.Total[1].Totals.KeepAliveReads, 3)
	assert.Contains(t, table, "keep-alive reads")
}

func TestGatesNameTheAgentThatFails(t *testing.T) {
	good, bad := generate(agents.Config{Seed: 1}, 6, time.Second), generate(agents.Config{Seed: 2, Model: "claude-sonnet-4-6"}, 6, time.Second)
	for i := range bad {
		good[i].Header.Set("User-Agent", "steady/1.0")
		bad[i].Header.Set(WorkloadHeader, "fickle\x1b[2J")
		if i >= 3 {
			bad[i].Body = bytes.Replace(bad[i].Body, []byte(`"text":"`), []byte(`"text":"It is 2027-01-02.\n`), 1)
		}
	}
	c := configWith(t, "", "{stabilize: {system: append}}")
	result, table := replayed(t, c, writeRecording(t, append(good, bad...)...))
	assert.NotContains(t, table, "\x1b")
	assert.NoError(t, result.Check(Gates{}))
	err := result.Check(Gates{Breaks: true})
	require.ErrorContains(t, err, `traffic: fickle\x1b[2J under a: the prefix breaks (1 in all), first at request 10: the client changed system[0]`)
	assert.NotContains(t, err.Error(), "steady")
	assert.NotContains(t, err.Error(), "under b", "the stabiliser holds the prefix")

	assert.ErrorContains(t, result.Check(Gates{Target: true}), "steady under a: the hit ratio of")
	c.Policies[0].TargetHitRatio, c.Policies[1].TargetHitRatio = 0.5, 0.5
	result, _ = replayed(t, c, writeRecording(t, good...))
	assert.NoError(t, result.Check(Gates{Breaks: true, Target: true}))
}

func TestWhatCannotBeReplayedIsCountedAndSaid(t *testing.T) {
	frame := recording.Request{Method: "WS", Path: "/v1/responses", Body: []byte("{}")}
	file := writeRecording(t, frame, recorded("/v1/models", nil), recorded("/v1/messages", []byte(`{"messages": [`)))
	result, table := replayed(t, configWith(t, "{name: elsewhere, match: {path_prefix: /other}}"), file)
	assert.Equal(t, 2, result.Skipped)
	assert.Contains(t, table, "1 rejected (invalid_request)")
	assert.Contains(t, table, "No request took these routes of a: elsewhere.")
	text, err := json.Marshal(result)
	require.NoError(t, err)
	assert.Equal(t, "null", gjson.GetBytes(text, "total.1.totals.hit_ratio").Raw)

	_, err = configWith(t, "").Replay(t.Context(), []string{writeRecording(t, frame)})
	assert.ErrorContains(t, err, "nothing to replay")
}

func TestTheModelIsReplacedInTheBodyOrThePath(t *testing.T) {
	for _, c := range []struct {
		format      agents.Dialect
		cheap, dear string
	}{
		{agents.Anthropic, "claude-sonnet-5-5", "claude-opus-5-5"},
		{agents.Converse, "us.anthropic.claude-sonnet-5-5-v1:0", "us.anthropic.claude-opus-5-5-v1:0"},
	} {
		file, config := writeRecording(t, generate(agents.Config{Dialect: c.format, Model: c.cheap}, 2, 0)...), configWith(t, "")
		cheap, _ := replayed(t, config, file)
		config.Model = c.dear
		dear, _ := replayed(t, config, file)
		assert.InEpsilon(t, 2*cheap.Total[0].Totals.Cost, dear.Total[0].Totals.Cost, 1e-9)
	}
}

func TestShowPrintsOneShapedRequestAsHarmlessJSON(t *testing.T) {
	requests := generate(agents.Config{}, 3, time.Second)
	for i := range requests {
		requests[i].Body = bytes.Replace(requests[i].Body, []byte("Task"), []byte("\u009b2J\u202e 任务"), 1)
	}
	file, c := writeRecording(t, requests...), configWith(t, cutResults)
	var out strings.Builder
	require.NoError(t, c.Show(t.Context(), &out, file, 2))
	assert.EqualValues(t, 3, gjson.Get(out.String(), "messages.#").Int())
	assert.Contains(t, gjson.Get(out.String(), "messages.2.content.0.content").Str, "characters omitted")
	assert.Contains(t, out.String(), `\u009b2J\u202e 任务`)
	assert.ErrorContains(t, c.Show(t.Context(), &out, file, 4), "has 3 model requests")
}

func TestFoldersAreSearchedForRecordings(t *testing.T) {
	dir := t.TempDir()
	_, err := Files([]string{dir})
	assert.ErrorContains(t, err, "holds no")
	for _, name := range []string{"a.json", "day/b.jsonl.xz", "README.md", "c.tar.xz", ".git/d.json", "._a.json"} {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
	}
	files, err := Files([]string{dir})
	require.NoError(t, err)
	assert.Equal(t, []string{filepath.Join(dir, "a.json"), filepath.Join(dir, "day/b.jsonl.xz")}, files)
}
