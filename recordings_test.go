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
	"github.com/tidwall/gjson"

	"github.com/prefixmesh/prefixmesh/internal/jsonspan"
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
	want := map[string][]string{
		"opencode-anthropic": {"17 system_changed system[0] system_edited", "21 system_changed system[0] volatile_text"},
		"opencode-chat":      {"17 system_changed messages[0] system_edited", "21 system_changed messages[0] volatile_text"},
		"pi-chat":            {"13 system_changed messages[0] system_edited", "17 system_changed messages[0] volatile_text"},
		"gemini-cli":         {"20 history_changed contents[0] message_edited", "25 history_changed contents[0] message_edited"},
		"qwen-anthropic": {
			"16 system_changed system[0] system_edited", "20 history_changed messages[0] message_edited",
			"22 history_changed messages[34] message_edited",
		},
	}
	for name, provider := range recordingProviders {
		t.Run(name, func(t *testing.T) {
			var breaks []string
			for i, o := range newRig(t, provider).play(name, nil) {
				if o.Changed() {
					breaks = append(breaks, fmt.Sprint(i, " ", o.Prefix, " ", o.ChangedAt, " ", o.Change))
					assert.Equal(t, "broken", o.Cache)
					assert.Equal(t, "client", o.TaxOwner)
				}
			}
			assert.Equal(t, want[name], breaks)
		})
	}
}

func TestStabilisersCarryRecordingsOverResumes(t *testing.T) {
	for name, resumes := range map[string][2]int{"opencode-anthropic": {17, 21}, "opencode-chat": {17, 21}, "pi-chat": {13, 17}} {
		t.Run(name, func(t *testing.T) {
			direct := newRig(t, recordingProviders[name], "mode: off")
			direct.play(name, nil)
			r := newRig(t, recordingProviders[name], "stabilize: {tools: hold, system: append}")
			r.simulate(simulator.Config{BindAllModels: true})
			r.judge.HeldHeads = true
			r.play(name, func(i int, request recording.Request, o outcome) {
				require.Equal(t, http.StatusOK, o.Status, "request %d: %s", i, o.Response)
				require.False(t, o.Changed(), "request %d", i)
				if i == resumes[0] || i == resumes[1] {
					assert.Equal(t, []string{"extended", "hit"}, []string{o.Prefix, o.Cache}, "request %d", i)
					r.restart()
				}
				system := gjson.GetBytes(request.Body, "[system.0.text,messages.0.content].0").Str
				for line := range strings.Lines(system) {
					quoted := jsonspan.Quote(strings.TrimSpace(line))
					require.Contains(t, o.Upstream, quoted[1:len(quoted)-1], "request %d lost a line of its system prompt", i)
				}
			})
			assert.Empty(t, r.judge.Breaks())
			t.Logf("simulated: %.3f of the direct cost", r.sim.Bill().Dollars/direct.sim.Bill().Dollars)
		})
	}
}
