package prefixmesh_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/prefixmesh/prefixmesh/internal/agents"
)

// untilServed sends a request as a client that retries would, until the store has had a say in it.
func (r *rig) untilServed(body string) (o outcome) {
	require.Eventually(r.t, func() bool {
		o = r.post(messagesPath, body)
		return o.Status == http.StatusOK
	}, 10*time.Second, 20*time.Millisecond)
	return o
}

func TestStoreDownWithHistoryInMemoryShapesNothingNew(t *testing.T) {
	r := shaped(t)
	r.store.down.Store(true)
	r.post(messagesPath, request(loop("a", "b")))
	o := r.post(messagesPath, request(loop("a", "b", "c")))
	assert.Equal(t, []bool{false, true, true}, []bool{o.whole("a"), o.whole("b"), o.whole("c")})
	assert.Equal(t, "store_unavailable", o.Bypass)

	r.store.down.Store(false)
	r.restart()
	assert.True(t, r.post(messagesPath, request(loop("a", "b", "c"))).whole("c"))
}

func TestStoreDownWithoutMemoryRefusesOnlyBoundReasoning(t *testing.T) {
	r := shaped(t)
	r.store.down.Store(true)
	r.crash()
	o := r.post(messagesPath, request(loop("a", "b")))
	assert.Equal(t, http.StatusServiceUnavailable, o.Status)
	assert.Equal(t, "api_error", gjson.Get(o.Response, "error.type").Str)
	assert.Empty(t, o.Upstream)

	o = r.post(messagesPath, request(loop("a", "c"), model("claude-sonnet-4-6")))
	assert.Equal(t, []any{http.StatusOK, "store_unavailable"}, []any{o.Status, o.Bypass})
	assert.Equal(t, http.StatusOK, r.post(messagesPath, request(loop())).Status)

	r.store.down.Store(false)
	assert.False(t, r.untilServed(request(loop("a", "b"))).whole("a"), "a guess must not have been recorded")
}

func TestUnreadableBodyIsRefusedOnlyWhereItMayBeBoundToForms(t *testing.T) {
	assert.Equal(t, http.StatusServiceUnavailable, shaped(t).post(messagesPath, "?", "Content-Encoding", "compress").Status)
	assert.Equal(t, http.StatusOK, shaped(t).post(messagesPath, `{"messages":`).Status)
	o := newRig(t, "anthropic").acceptAll().post(messagesPath, "?", "Content-Encoding", "compress")
	assert.Equal(t, []any{http.StatusOK, "undecodable"}, []any{o.Status, o.Bypass})
}

func TestDefaultPolicyNeedsNoStore(t *testing.T) {
	r := newRig(t, "anthropic").share()
	agent := r.agent(agents.Config{Model: boundModel})
	r.run(agent, 2)
	r.store.down.Store(true)
	r.run(agent, 2)
	r.crash()
	r.run(agent, 2)
	assert.Equal(t, []string{"hit", ""}, []string{r.last().Cache, r.last().Bypass})
}

func TestWriteWhoseAnswerWasLostLeavesNoUnsentForm(t *testing.T) {
	a := newRig(t, "anthropic", cutResults).share().acceptAll()
	a.post(messagesPath, request(loop()))
	time.Sleep(50 * time.Millisecond) // lets the background writes go first
	a.store.loseAnswers.Store(true)
	require.True(t, a.post(messagesPath, request(loop("a"))).whole("a"))
	b := a.replica()
	a.store.loseAnswers.Store(false)
	a.store.down.Store(false)
	assert.True(t, b.untilServed(request(loop("a", "b"))).whole("a"))
}

func TestTailThatAnotherReplicaMayHaveShapedWaitsForTheStore(t *testing.T) {
	a := newRig(t, "anthropic", cutResults).share().acceptAll()
	b := a.replica()
	a.post(messagesPath, request(loop()))
	require.False(t, b.post(messagesPath, request(loop("a"))).whole("a"))
	a.store.down.Store(true)
	assert.Equal(t, http.StatusServiceUnavailable, a.post(messagesPath, request(loop("a"))).Status)
	a.store.down.Store(false)
	assert.False(t, a.untilServed(request(loop("a"))).whole("a"))
}

func TestEmptiedStoreIsRestoredFromMemory(t *testing.T) {
	a := newRig(t, "anthropic", cutResults).share().acceptAll()
	b := a.replica()
	b.post(messagesPath, request(loop()))
	a.post(messagesPath, request(loop("a")))
	a.store.generation.Add(1)
	assert.Equal(t, http.StatusServiceUnavailable, b.post(messagesPath, request(loop("a", "b"))).Status)
	assert.False(t, a.post(messagesPath, request(loop("a", "b"))).whole("a"))
	assert.False(t, b.post(messagesPath, request(loop("a", "b", "c"))).whole("a"))
}

func TestReplicasShareLineageInTwoRoundTrips(t *testing.T) {
	a := newRig(t, "anthropic", cutResults).share().acceptAll()
	b := a.replica()
	a.post(messagesPath, request(loop("a")))
	a.restart()
	o := b.post(messagesPath, request(loop("a", "b")))
	assert.EqualValues(t, 2, b.store.awaited.Load())
	assert.Equal(t, []any{"extended", 2, 1}, []any{o.Prefix, o.Turn, o.Shaped})
}
