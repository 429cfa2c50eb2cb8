package replay

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/prefixmesh/prefixmesh/internal/agents"
)

// oneShots sends requests that never come back, each with a document of its own.
func oneShots(n int, system string) func(*testLane) {
	return func(l *testLane) {
		for i := range n {
			document := strings.Repeat(fmt.Sprintf("Line of document %04d. ", i), 350)
			l.post("/v1/messages", fmt.Appendf(nil, `{"model":"claude-sonnet-5-5","max_tokens":100,%s"messages":[{"role":"user","content":%q}]}`, system, document))
			l.Wait(2 * time.Second)
		}
	}
}

func sharedSystem() string {
	return `"system":"` + strings.Repeat("Sort the document by these rules. ", 240) + `",`
}

func TestOneShotRequestsCostAtMostOnePercentMore(t *testing.T) {
	direct, mesh := bothWays(t, "anthropic", oneShots(1000, ""))
	assert.LessOrEqual(t, mesh.Totals().Cost, 1.01*direct.Totals().Cost)
	assert.NotContains(t, string(mesh.Received()), "cache_control")
}

func TestOneShotRequestsPayOnlyToCacheTheirSharedHead(t *testing.T) {
	direct, mesh := bothWays(t, "anthropic", oneShots(1000, sharedSystem()))
	assert.Less(t, mesh.Totals().Cost, 0.55*direct.Totals().Cost)
	assert.True(t, gjson.GetBytes(mesh.Received(), "system.0.cache_control").Exists())
	assert.Equal(t, 1, bytes.Count(mesh.Received(), []byte("cache_control")))
}

func TestANewConversationReadsTheHeadThatItShares(t *testing.T) {
	lane := newTestLane(t, LaneConfig{})
	lane.steps(lane.agent(agents.Config{Seed: 1}), 3, time.Second)
	lane.steps(lane.agent(agents.Config{Seed: 2}), 1, time.Second)
	first := lane.last()
	require.Equal(t, "first", first.Prefix)
	assert.Greater(t, float64(first.Tokens.CacheRead), 0.98*float64(first.Tokens.Input))
}

func TestASharedHeadCanEndAmongTheMessages(t *testing.T) {
	lane := newTestLane(t, LaneConfig{})
	handbook := strings.Repeat("A rule from the handbook. ", 800)
	for i := range 4 {
		lane.post("/v1/messages", fmt.Appendf(nil, `{"model":"claude-sonnet-5-5","max_tokens":100,"system":"Be brief.","messages":[`+
			`{"role":"user","content":%q},{"role":"user","content":"Question %d"}]}`, handbook, i))
		lane.Wait(time.Minute)
	}
	assert.Greater(t, float64(lane.last().Tokens.CacheRead), 0.98*float64(lane.last().Tokens.Input))
}

// conversations runs some, one after another.
func conversations(config agents.Config, n, steps int, gap time.Duration) func(*testLane) {
	return func(l *testLane) {
		for seed := range n {
			config.Seed = uint64(seed)
			l.steps(l.agent(config), steps, gap)
		}
	}
}

func TestBailianTwoTurnWorkloadsStayImplicit(t *testing.T) {
	direct, mesh := bothWays(t, "bailian", func(l *testLane) {
		for i := range 60 {
			fixedPrefix(l, i, 2)
		}
	})
	for _, r := range mesh.records {
		require.Equal(t, "implicit", r.HintTTL)
	}
	assert.InEpsilon(t, direct.Totals().Cost, mesh.Totals().Cost, 1e-9)
}

func TestBailianLongConversationsGoExplicit(t *testing.T) {
	direct, mesh := bothWays(t, "bailian", conversations(agents.Config{Dialect: agents.Chat, Model: "qwen3.7-plus", ResultBytes: 600}, 5, 30, 10*time.Second))
	for _, r := range mesh.records[len(mesh.records)-30:] {
		require.Equal(t, "5m", r.HintTTL)
	}
	assert.Less(t, mesh.Totals().Cost, 0.8*direct.Totals().Cost)
}

// fixedPrefix is a conversation of short turns under a long system prompt that no other shares.
func fixedPrefix(l *testLane, id, rounds int) {
	messages := fmt.Sprintf(`{"role":"system","content":%q}`, strings.Repeat(fmt.Sprintf("Fact of case %04d. ", id), 2000))
	for round := range rounds {
		messages += fmt.Sprintf(`,{"role":"user","content":"%d?"}`, round)
		l.post("/v1/chat/completions", []byte(`{"model":"qwen3.7-plus","messages":[`+messages+`]}`))
		messages += fmt.Sprintf(`,{"role":"assistant","content":"%d.%d"}`, id, round)
		l.Wait(10 * time.Second)
	}
}

func TestBailianFixedPrefixCostsAbout43PercentLessOnceKnown(t *testing.T) {
	var costs []float64
	bothWays(t, "bailian", func(l *testLane) {
		fixedPrefix(l, 1, 50)
		learning := l.Totals().Cost
		fixedPrefix(l, 2, 50)
		costs = append(costs, l.Totals().Cost-learning)
	})
	t.Logf("simulated: the second conversation costs %.1f%% less", 100*(1-costs[1]/costs[0]))
	assert.InDelta(t, 0.43, 1-costs[1]/costs[0], 0.01)
}

func TestBareClientMarkersGetTheTTLThatPays(t *testing.T) {
	marked := agents.Config{Markers: true, ResultBytes: 600}
	direct, mesh := bothWays(t, "anthropic", conversations(marked, 2, 10, 8*time.Minute))
	assert.Equal(t, 2, bytes.Count(mesh.Received(), []byte(`{"type":"ephemeral","ttl":"1h"}`)))
	assert.Less(t, mesh.Totals().Cost, 0.5*direct.Totals().Cost)

	direct, mesh = bothWays(t, "anthropic", conversations(marked, 2, 10, 10*time.Second))
	assert.Equal(t, string(direct.Received()), string(mesh.Received()), "with no long gaps there is nothing to gain")
}

func TestAStatedTTLIsNeverOverridden(t *testing.T) {
	for _, c := range []struct {
		stated, other string
		gap           time.Duration
	}{{"5m", "1h", 8 * time.Minute}, {"1h", "5m", time.Second}} {
		for _, rule := range []string{"auto", c.other} {
			lane := newTestLane(t, LaneConfig{}, "{markers: {ttl: "+rule+"}}")
			agent := agents.New(agents.Config{Markers: true, ResultBytes: 600})
			for range 12 {
				body := bytes.ReplaceAll(agent.Body(), []byte(`"ephemeral"`), []byte(`"ephemeral","ttl":"`+c.stated+`"`))
				lane.post(agent.Path(), body)
				require.Equal(t, string(body), string(lane.Received()), "stated %s, policy %s", c.stated, rule)
				agent.Advance()
				lane.Wait(c.gap)
			}
		}
	}
}
