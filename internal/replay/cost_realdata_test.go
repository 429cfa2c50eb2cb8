//go:build realdata

package replay

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"

	"github.com/prefixmesh/prefixmesh/internal/agents"
	"github.com/prefixmesh/prefixmesh/internal/recording"
)

func dataFiles(t *testing.T, name string) []string {
	require.NotEmpty(t, os.Getenv("PREFIXMESH_DATA"), "PREFIXMESH_DATA must name the data folder")
	files, err := Files([]string{filepath.Join(os.Getenv("PREFIXMESH_DATA"), name)})
	require.NoError(t, err)
	return files
}

func TestNoRealTrafficCostsOverTwoPercentMoreThanDirect(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ data, provider, model string }{
		{data: "recordings"},
		{"recordings/opencode-chat.jsonl.xz", "deepseek", "deepseek-v4-pro"},
		{"recordings/pi-chat.jsonl.xz", "bailian", "qwen3.7-plus"},
		{"recordings/qwen-anthropic.jsonl.xz", "bailian", "qwen3.7-plus"},
		{"conversations", "openrouter", "anthropic/claude-sonnet-4-6"},
	} {
		config := configWith(t, "")
		config.Provider, config.Model = c.provider, c.model
		result, _ := replayed(t, config, dataFiles(t, c.data)...)
		for _, agent := range result.Agents {
			direct, mesh := agent.Runs[0].Totals, agent.Runs[1].Totals
			assert.LessOrEqual(t, mesh.Cost, 1.02*direct.Cost, "%s at %s", agent.File, c.provider)
			assert.Zero(t, mesh.MeshBreaks+mesh.Rejected, agent.File)
			assert.Equal(t, direct.Input, mesh.Input, agent.File)
		}
	}
}

var marker = regexp.MustCompile(`,\s*"cache_control":\s*\{[^{}]*\}|"cache_control":\s*\{[^{}]*\},`)

func withoutMarkers(_ *testing.T, body []byte) []byte { return marker.ReplaceAll(body, nil) }

// withUsualMarkers is the common recipe: one marker on the system prompt and one on the last message.
func withUsualMarkers(t *testing.T, body []byte) []byte {
	body = withoutMarkers(t, body)
	for _, path := range []string{"system", fmt.Sprintf("messages.%d.content", gjson.GetBytes(body, "messages.#").Int()-1)} {
		var err error
		if content := gjson.GetBytes(body, path); content.Type == gjson.String {
			body, err = sjson.SetRawBytes(body, path, []byte(`[{"type":"text","text":`+content.Raw+`}]`))
			require.NoError(t, err)
		}
		if blocks := gjson.GetBytes(body, path+".#").Int(); blocks > 0 {
			body, err = sjson.SetRawBytes(body, fmt.Sprintf("%s.%d.cache_control", path, blocks-1), []byte(`{"type":"ephemeral"}`))
			require.NoError(t, err)
		}
	}
	return body
}

func TestTheMeshAgainstOtherWaysToMark(t *testing.T) {
	t.Parallel()
	compare := func(name string, requests []recording.Request) {
		cost := func(direct bool, mark func(*testing.T, []byte) []byte) float64 {
			lane := newTestLane(t, LaneConfig{Direct: direct})
			for _, request := range requests {
				if mark != nil {
					request.Body = mark(t, request.Body)
				}
				require.NoError(t, lane.send(t.Context(), request))
			}
			require.Zero(t, lane.Totals().Rejected, name)
			return lane.Totals().Cost
		}
		none, own, usual := cost(true, withoutMarkers), cost(true, nil), cost(true, withUsualMarkers)
		mesh, alone := cost(false, nil), cost(false, withoutMarkers)
		t.Logf("%-28s simulated, over no markers: the client's %.3f, system plus last %.3f, mesh %.3f, mesh without the client's %.3f",
			name, own/none, usual/none, mesh/none, alone/none)
		assert.LessOrEqual(t, mesh, 1.02*own, name)
		assert.LessOrEqual(t, alone, 1.02*min(none, usual), name)
	}
	for _, name := range []string{"ai-sdk", "claude-code", "opencode-anthropic", "qwen-anthropic"} {
		var requests []recording.Request
		_, err := new(Config).eachCall(t.Context(), dataFiles(t, "recordings/"+name+".jsonl.xz")[0], func(c call) error {
			requests = append(requests, c.Request)
			return nil
		})
		require.NoError(t, err)
		compare(name, requests)
	}

	// The recordings have no long gaps, so generated conversations borrow the real ones of the trace.
	var timed []recording.Request
	for seed, conversation := range timingTrace(t, "")[:20] {
		requests := generate(agents.Config{Markers: true, Seed: uint64(seed)}, min(len(conversation), 40), 0)
		for i := range requests {
			if requests[i].At = conversation[i].at; len(timed) > 0 {
				requests[i].At += timed[len(timed)-1].At
			}
		}
		timed = slices.Concat(timed, requests)
	}
	compare(fmt.Sprint(len(timed), " generated, real gaps"), timed)
}
