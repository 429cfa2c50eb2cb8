package agents_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh/internal/agents"
	"github.com/prefixmesh/prefixmesh/internal/simulator"
)

const nowhere = "http://127.0.0.1"

// busyModel also talks, calls two tools at once, and sometimes only answers.
func busyModel(turn simulator.Turn) simulator.Reply {
	reply := simulator.ToolLoop(turn)
	reply.Text = "正在检查 <this> & that."
	if reply.Calls = append(reply.Calls, reply.Calls...); turn.Step == 2 {
		reply.Calls = nil
	}
	return reply
}

func TestEveryDialectRunsACachedToolLoopStreamedOrNot(t *testing.T) {
	for _, dialect := range agents.Dialects() {
		t.Run(string(dialect), func(t *testing.T) {
			var replies [2][]agents.Reply
			for i, stream := range []bool{false, true} {
				config := simulator.Config{Script: busyModel}
				if dialect == agents.Chat {
					config.Provider = "deepseek"
				}
				provider := simulator.New(config)
				agent := agents.New(agents.Config{Dialect: dialect, Stream: stream, Markers: true, BaseURL: nowhere, Client: provider.Client()})
				for range 6 {
					turn, err := agent.Step(t.Context())
					require.NoError(t, err)
					require.NotEmpty(t, turn.Reply.Reasoning)
					replies[i] = append(replies[i], turn.Reply)
				}
				bill := provider.Bill()
				assert.Positive(t, bill.Read)
				assert.Equal(t, bill.Repeated, bill.Read)
				assert.Zero(t, bill.DroppedReasoning)
			}
			assert.Len(t, replies[0][0].Calls, 2)
			assert.Equal(t, replies[0], replies[1])
		})
	}
}

func TestForksAndRetriesKeepThinkingValid(t *testing.T) {
	provider := simulator.New(simulator.Config{})
	agent := agents.New(agents.Config{BaseURL: nowhere, Client: provider.Client()})
	require.NoError(t, agent.Run(t.Context(), 2))
	first, err := agent.Step(t.Context())
	require.NoError(t, err)
	again, err := agent.Retry(t.Context())
	require.NoError(t, err)
	assert.Equal(t, first.Body, again.Body)
	assert.NotEqual(t, first.Reply.Calls[0].ID, again.Reply.Calls[0].ID)

	fork := agent.Fork(7)
	assert.Equal(t, agent.Body(), fork.Body())
	require.NoError(t, fork.Run(t.Context(), 2))
	require.NoError(t, agent.Run(t.Context(), 2))
	assert.NotEqual(t, agent.Body(), fork.Body())
}

func TestRetriesOnlyWhatAnSDKWould(t *testing.T) {
	provider := simulator.New(simulator.Config{})
	var calls atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch calls.Add(1) {
		case 1:
			w.WriteHeader(http.StatusServiceUnavailable)
		case 2:
			panic(http.ErrAbortHandler)
		case 3:
			w.Header().Set("Content-Type", "text/event-stream")
			fmt.Fprint(w, "data: {\"type\":\"message_start\"}\n\n")
		case 4:
			provider.ServeHTTP(w, r)
		default:
			w.WriteHeader(http.StatusBadRequest)
		}
	}))
	defer server.Close()
	agent := agents.New(agents.Config{BaseURL: server.URL, Attempts: 5})
	turn, err := agent.Step(t.Context())
	require.NoError(t, err)
	assert.Equal(t, 4, turn.Attempts)

	turn, err = agent.Step(t.Context())
	var refused *agents.StatusError
	require.ErrorAs(t, err, &refused)
	assert.Equal(t, 1, turn.Attempts)
	assert.Equal(t, turn.Body, agent.Body())
}

func TestBodiesGrowToTheirSize(t *testing.T) {
	for _, dialect := range agents.Dialects() {
		for _, size := range []int{4_000, 100_000} {
			path, bodies := agents.Bodies(agents.Config{Dialect: dialect}, size)
			_, again := agents.Bodies(agents.Config{Dialect: dialect}, size)
			require.Equal(t, bodies, again)
			require.Greater(t, len(bodies), 3)
			assert.InEpsilon(t, size, len(bodies[len(bodies)-1]), 0.2)
			var judge simulator.Judge
			for _, body := range bodies {
				require.True(t, json.Valid(body))
				require.NoError(t, judge.Observe(path, body, body))
			}
		}
	}
}
