package telemetry_test

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh/telemetry"
	"github.com/prefixmesh/prefixmesh/telemetry/internal/sample"
)

func logged(t testing.TB, records ...*telemetry.Record) string {
	var out bytes.Buffer
	log := telemetry.NewLog(&out)
	log.Observe(func() telemetry.State { return telemetry.State{TargetHitRatio: 0.95} })
	for _, r := range records {
		log.Record(r)
	}
	require.NoError(t, log.Close())
	return out.String()
}

func TestEveryFieldSurvivesTheLog(t *testing.T) {
	want := sample.Full()
	want.Workload = "a \"quoted\"\n\\ 名前 },{"
	for field, value := range reflect.ValueOf(*want).Fields() {
		require.False(t, value.IsZero(), "the sample lacks %s", field.Name)
	}
	text := logged(t, want)
	var spaced bytes.Buffer
	require.NoError(t, json.Indent(&spaced, []byte(text), "", " "))
	for _, text := range []string{text, spaced.String(), strings.Replace(text, "{", `{"later":{"a":[1,"}"]},`, 1)} {
		var line telemetry.LogLine
		require.NoError(t, line.Parse(text))
		require.Equal(t, *want, line.Record)
		require.Equal(t, 0.95, line.TargetHitRatio)
	}
}

func TestUnknownIsNullInTheLog(t *testing.T) {
	var fields map[string]any
	require.NoError(t, json.Unmarshal([]byte(logged(t, sample.Unknown(), &telemetry.Record{Bypass: "upgrade"})), &fields))
	require.Subset(t, fields, map[string]any{
		"v": 1.0, "route": "anthropic", "workload": "reviewer", "model": "claude-sonnet-5-5", "status": 200.0,
		"request_hash": "5f0c3a9d2b7e4c11", "prefix": "extended", "changed_at": nil, "cache": "unknown", "bytes_in": 4000.0, "bytes_out": 4037.0,
		"bypass": nil, "input_tokens": nil, "cache_read_tokens": nil, "cache_write_tokens": nil, "output_tokens": nil, "cost_usd": nil,
	})
}

func TestACutLineDoesNotParse(t *testing.T) {
	text := strings.TrimSpace(logged(t, sample.Full()))
	for end := range len(text) {
		require.ErrorIs(t, new(telemetry.LogLine).Parse(text[:end]), telemetry.ErrNotALogLine)
	}
}

func TestALineIsWrittenWithinASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := io.Pipe()
		log := telemetry.NewLog(w)
		for range 2 {
			time.Sleep(time.Minute)
			start := time.Now()
			log.Record(sample.Hit())
			_, err := bufio.NewReader(r).ReadString('\n')
			require.NoError(t, err)
			require.Less(t, time.Since(start), time.Second)
		}
		require.NoError(t, log.Close())
	})
}

func TestAStuckDiskCostsLinesAndNoTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := io.Pipe()
		defer r.Close()
		log, start := telemetry.NewLog(w), time.Now()
		for range 20_000 {
			log.Record(sample.Hit())
		}
		require.Zero(t, time.Since(start))
		require.Greater(t, log.Dropped(), int64(10_000))
		require.ErrorContains(t, log.Close(), "timed out")
	})
}

// fullOnce cuts its first write short.
type fullOnce struct{ bytes.Buffer }

func (w *fullOnce) Write(p []byte) (int, error) {
	if w.Len() == 0 {
		w.Buffer.Write(p[:10])
		return 10, errors.New("no space left")
	}
	return w.Buffer.Write(p)
}

func TestTheLogRecoversFromAFullDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var disk fullOnce
		log := telemetry.NewLog(&disk)
		log.Record(sample.Hit())
		time.Sleep(time.Second)
		log.Record(sample.Hit())
		require.ErrorContains(t, log.Close(), "no space left")
		require.EqualValues(t, 1, log.Dropped())
		require.NoError(t, new(telemetry.LogLine).Parse(strings.Split(disk.String(), "\n")[1]))
	})
}

func FuzzLogLine(f *testing.F) {
	f.Add(logged(f, sample.Full()))
	f.Fuzz(func(t *testing.T, text string) {
		var line telemetry.LogLine
		if line.Parse(text) == nil {
			require.True(t, json.Valid([]byte(logged(t, &line.Record))))
		}
	})
}
