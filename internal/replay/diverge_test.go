package replay

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh/internal/agents"
	"github.com/prefixmesh/prefixmesh/internal/probe"
	"github.com/prefixmesh/prefixmesh/internal/simulator"
)

// serveModel starts a provider whose model answers one way to a whole history and another to a cut one.
func serveModel(t *testing.T, format agents.Dialect, whole, cut simulator.Reply) (*simulator.Simulator, *probe.Endpoint) {
	provider := simulator.New(simulator.Config{IgnoreForeign: true, Script: func(turn simulator.Turn) simulator.Reply {
		if bytes.Contains(turn.Body, []byte("characters omitted")) {
			return cut
		}
		return whole
	}})
	server := httptest.NewServer(provider)
	t.Cleanup(server.Close)
	endpoint, err := probe.NewEndpoint(server.URL, string(format), "made-up-key")
	require.NoError(t, err)
	return provider, endpoint
}

func calling(name, arguments string) simulator.Reply {
	return simulator.Reply{Calls: []simulator.Call{{Name: name, Arguments: arguments}}}
}

func TestDivergeComparesActionsWithinItsBound(t *testing.T) {
	for _, format := range []agents.Dialect{agents.Anthropic, agents.Chat} {
		file := writeRecording(t, generate(agents.Config{Dialect: format, Stream: true}, 9, time.Second)...)
		for shown, c := range map[string]struct {
			cut  simulator.Reply
			want Agreement
		}{
			"edit":                   {calling("edit", `{"line": 1, "path": "a"}`), Agreement{3, 3}},
			"edit (other arguments)": {calling("edit", `{"path":"b","line":1}`), Agreement{3, 0}},
			"read":                   {calling("read", `{"path":"a","line":1}`), Agreement{}},
			"answer":                 {simulator.Reply{Text: "Done."}, Agreement{}},
		} {
			provider, endpoint := serveModel(t, format, calling("edit", `{"path":"a","line":1}`), c.cut)
			sample, err := configWith(t, cutResults).Sample(t.Context(), []string{file}, endpoint, 11)
			require.NoError(t, err)
			assert.Contains(t, sample.Statement(), "At most 9 paid requests")
			assert.Contains(t, sample.Statement(), "3 of the 8 histories")
			require.Zero(t, provider.Bill().Requests)

			d, err := sample.Compare(t.Context(), io.Discard)
			require.NoError(t, err)
			assert.Equal(t, 9, provider.Bill().Requests)
			assert.Equal(t, Agreement{3, 3}, d.RawAgain)
			assert.Equal(t, c.want, d.Shaped)
			assert.Equal(t, shown, d.Histories[0].Shaped)
		}
	}
}

func TestDivergeSpendsNoMoreAfterARefusal(t *testing.T) {
	files := []string{writeRecording(t, generate(agents.Config{}, 3, time.Second)...)}
	for status, wantRequests := range map[int]int{http.StatusBadRequest: 2, http.StatusUnauthorized: 1} {
		provider, endpoint := serveModel(t, agents.Anthropic, simulator.Reply{Status: status}, simulator.Reply{Text: "Done."})
		sample, err := configWith(t, cutResults).Sample(t.Context(), files, endpoint, 30)
		require.NoError(t, err)
		d, err := sample.Compare(t.Context(), io.Discard)
		assert.Equal(t, status == http.StatusUnauthorized, err != nil)
		assert.Zero(t, d.Compared)
		assert.Equal(t, wantRequests, provider.Bill().Requests)
	}
}

func TestDivergeNeedsSomethingToCompare(t *testing.T) {
	_, endpoint := serveModel(t, agents.Anthropic, simulator.Reply{}, simulator.Reply{})
	_, err := configWith(t, "").Sample(t.Context(), []string{writeRecording(t, generate(agents.Config{}, 3, 0)...)}, endpoint, 30)
	assert.ErrorContains(t, err, "changes nothing that the model reads")
	_, err = configWith(t, cutResults).Sample(t.Context(), []string{writeRecording(t, generate(agents.Config{Dialect: agents.Chat}, 3, 0)...)}, endpoint, 30)
	assert.ErrorContains(t, err, "no request is in the endpoint's format")
}
