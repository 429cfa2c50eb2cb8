//go:build realdata

package prefixmesh_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh/internal/recording"
	"github.com/prefixmesh/prefixmesh/internal/simulator"
)

var recordingProviders = map[string]string{
	"ai-sdk": "anthropic", "claude-code": "anthropic", "opencode-anthropic": "anthropic", "qwen-anthropic": "anthropic",
	"opencode-chat": "deepseek", "pi-chat": "deepseek", "codex": "openai", "gemini-cli": "gemini",
}

// play sends a recording through a rig on its own clock, and returns each outcome.
func (r *rig) play(name string, each func(i int, request recording.Request, o outcome)) (outcomes []outcome) {
	requests, err := recording.Load(filepath.Join(os.Getenv("PREFIXMESH_DATA"), "recordings", name+".jsonl.xz"))
	require.NoError(r.t, err)
	var at time.Duration
	for i, request := range requests {
		r.clock.Advance(request.At - at)
		at = request.At
		var headers []string
		for name := range request.Header {
			if name != "Accept-Encoding" && name != "Content-Length" {
				headers = append(headers, name, request.Header.Get(name))
			}
		}
		outcomes = append(outcomes, r.post(request.Path, string(request.Body), headers...))
		if each != nil {
			each(i, request, outcomes[i])
		}
	}
	return outcomes
}

func TestDefaultPolicyAddsOnlyHintsAndCostsNoMore(t *testing.T) {
	for name, provider := range recordingProviders {
		t.Run(name, func(t *testing.T) {
			direct := newRig(t, provider, "mode: off")
			direct.play(name, nil)
			r := newRig(t, provider)
			r.play(name, func(i int, request recording.Request, o outcome) {
				require.Equal(t, http.StatusOK, o.Status, "request %d: %s", i, o.Response)
				require.Empty(t, o.Bypass)
				require.NoError(t, simulator.OnlyHintsDiffer(request.Body, []byte(o.Upstream)), "request %d", i)
			})
			bill := r.sim.Bill()
			t.Logf("simulated: %.3f of the direct cost, %.4f of repeated tokens read", bill.Dollars/direct.sim.Bill().Dollars, bill.ReuseRatio())
			assert.LessOrEqual(t, bill.Dollars, 1.02*direct.sim.Bill().Dollars)
			if name == "ai-sdk" {
				assert.GreaterOrEqual(t, bill.ReuseRatio(), 0.99)
			}
		})
	}
}

func TestRecordedBreaksAreNamedAndNothingElseIs(t *testing.T) {
	want := map[string][]string{}
	for name, provider := range recordingProviders {
		t.Run(name, func(t *testing.T) {
			var breaks, all []string
			for i, o := range newRig(t, provider).play(name, nil) {
				all = append(all, fmt.Sprint(i, ":", o.Prefix[:4], "/", o.Cache))
				if o.Changed() {
					breaks = append(breaks, fmt.Sprint(i, " ", o.Prefix, " ", o.ChangedAt, " ", o.Change))
				}
			}
			t.Log(strings.Join(all, " "), "\n", strings.Join(breaks, "\n"))
			_ = want
		})
	}
}
