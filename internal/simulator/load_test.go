package simulator_test

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh/internal/agents"
	"github.com/prefixmesh/prefixmesh/internal/simulator"
)

func TestConcurrentAgentsShareTheirHead(t *testing.T) {
	provider := simulator.New(simulator.Config{})
	var running sync.WaitGroup
	for seed := range uint64(8) {
		agent := agents.New(agents.Config{Seed: seed, Markers: true, Stream: true, BaseURL: "http://127.0.0.1", Client: provider.Client()})
		running.Go(func() { assert.NoError(t, agent.Run(t.Context(), 5)) })
	}
	running.Wait()
	bill := provider.Bill()
	assert.Equal(t, 40, bill.Requests)
	assert.Equal(t, bill.Repeated, bill.Read)
}

func BenchmarkRequestOf100KB(b *testing.B) {
	path, bodies := agents.Bodies(agents.Config{Markers: true, Stream: true}, 100_000)
	body, provider := bodies[len(bodies)-1], simulator.New(simulator.Config{})
	b.SetBytes(int64(len(body)))
	for b.Loop() {
		provider.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, path, bytes.NewReader(body)))
	}
	require.Zero(b, provider.Bill().Rejected)
}
