//go:build realdata

package replay

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// timingTrace returns the conversations of the real trace that do not match the pattern of rows to drop.
func timingTrace(t *testing.T, drop string) [][]traceRequest {
	t.Helper()
	require.NotEmpty(t, os.Getenv("PREFIXMESH_DATA"), "PREFIXMESH_DATA must name the data folder")
	data, err := os.ReadFile(filepath.Join(os.Getenv("PREFIXMESH_DATA"), "timing", "claude-code-weka.csv"))
	require.NoError(t, err)
	if drop != "" {
		data = regexp.MustCompile(drop).ReplaceAll(data, nil)
	}
	conversations, err := readTrace(bytes.NewReader(data))
	require.NoError(t, err)
	return conversations
}

func TestTraceCostsOnRealTiming(t *testing.T) {
	cost := priceTrace(timingTrace(t, ""), claudeTraceProfile("claude-opus-5-5"))
	t.Logf("relative to 5m: 1h %.3f, auto %.3f, keep-alive %.3f (%d reads), floor %.3f",
		cost.Long/cost.Short, cost.Auto/cost.Short, cost.KeepAlive/cost.Short, cost.Reads, cost.Floor/cost.Short)
	assert.InDelta(t, 0.859, cost.Long/cost.Short, 0.0005)
	assert.InDelta(t, 0.628, cost.Floor/cost.Short, 0.0005)
	assert.LessOrEqual(t, cost.Auto/cost.Short, 0.87)
	assert.LessOrEqual(t, cost.KeepAlive/cost.Short, 0.80)
}

func TestTraceAutoIsNearTheBetterTTLInAnyOrder(t *testing.T) {
	all, busy := timingTrace(t, ""), timingTrace(t, "")
	for _, requests := range busy {
		var cut time.Duration
		for i := 1; i < len(requests); i++ {
			cut += max(requests[i].at-cut-requests[i-1].at-4*time.Minute, 0)
			requests[i].at -= cut
		}
	}
	for name, conversations := range map[string][][]traceRequest{
		"whole":        all,
		"first half":   all[:len(all)/2],
		"second half":  all[len(all)/2:],
		"sub-agents":   timingTrace(t, `(?m)^\d+,.*\n`),
		"no long gaps": busy,
	} {
		for _, model := range []string{"claude-opus-5-5", "claude-sonnet-4-6"} {
			order, rng := slices.Clone(conversations), rand.New(rand.NewPCG(1, 2))
			var auto, kept []float64
			for range 8 {
				cost := priceTrace(order, claudeTraceProfile(model))
				auto = append(auto, cost.Auto/min(cost.Short, cost.Long))
				kept = append(kept, cost.KeepAlive/cost.Short)
				rng.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
			}
			t.Logf("%s, %s: auto %.3f to %.3f of the better TTL; keep-alive %.3f to %.3f of 5m",
				name, model, slices.Min(auto), slices.Max(auto), slices.Min(kept), slices.Max(kept))
			assert.LessOrEqual(t, slices.Max(auto), 1.02, name)
			if name == "whole" && model == "claude-opus-5-5" {
				assert.LessOrEqual(t, slices.Max(kept), 0.80)
			}
		}
	}
}
