package replay

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh/internal/provider"
)

const (
	traceHeader = "conversation,at_seconds,input_tokens,reused_tokens,output_tokens\n"
	smallTrace  = traceHeader + "a,0,1000,0,5\na,10,2000,1000,5\na,500,3000,2000,5\nb,0,100,0,5\n"
)

func claudeTraceProfile(model string) *provider.Profile {
	return provider.NewCatalog(nil).Lookup("anthropic", "anthropic", model)
}

func TestTracePricesEachWayOfCaching(t *testing.T) {
	cost, err := Trace(strings.NewReader(smallTrace), claudeTraceProfile("claude-unpriced"))
	require.NoError(t, err)
	assert.False(t, cost.Dollars)
	assert.InDelta(t, 1250+1350+3750+100, cost.Short, 1e-6)
	assert.InDelta(t, 2000+2100+2200+100, cost.Long, 1e-6)
	assert.InDelta(t, 1250+1350+1450+100, cost.Floor, 1e-6)
	assert.InDelta(t, cost.Short, cost.Auto, 1e-6)
	require.Greater(t, cost.Reads, 1, "one read bridges the gap, and the rest are wasted after the end")
	assert.InDelta(t, cost.Floor+200+300*float64(cost.Reads-1), cost.KeepAlive, 1e-6)

	cost, err = Trace(strings.NewReader(smallTrace), claudeTraceProfile("claude-opus-5-5"))
	require.NoError(t, err)
	assert.True(t, cost.Dollars)
	assert.InDelta(t, (1250+1300+3750+100)*4e-6, cost.Short, 1e-12)
	out, err := json.Marshal(cost)
	require.NoError(t, err)
	assert.Regexp(t, `^{"5m":[\d.]+,"1h":[\d.]+,"auto":[\d.]+,"keep_alive":[\d.]+,"floor":[\d.]+}$`, string(out))
}

func TestTraceReadsFilesAsPeopleSaveThem(t *testing.T) {
	profile := claudeTraceProfile("claude-opus-5-5")
	want, err := Trace(strings.NewReader(smallTrace), profile)
	require.NoError(t, err)
	for _, file := range []string{
		"\ufeff" + strings.ReplaceAll(smallTrace, "\n", "\r\n") + ",,,,\r\n\r\n",
		"Reused Tokens, input_tokens,\"conversation\",AT_SECONDS\n2000,3000.0,a,500\n0,100,b,0\n0,1000,a,0\n1000, 2000 ,a,1e1",
	} {
		got, err := Trace(strings.NewReader(file), profile)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

func TestTraceErrorsNameTheLine(t *testing.T) {
	for file, want := range map[string]string{
		"":                              "line 1: the trace has no requests",
		"conversation,at_seconds\n":     "line 1: no column input_tokens",
		traceHeader + "\na,soon,1,0\n":  `line 3: at_seconds must be a plain number`,
		traceHeader + "a,NaN,1,0\n":     `line 2: at_seconds must be a plain number`,
		traceHeader + "a,0,71.175,0\n":  "line 2: input_tokens must be a whole number",
		smallTrace + "Total,9,9,9\n":    "line 6: a row of totals",
		traceHeader + "a,0,1\n":         "line 2: reused_tokens is missing",
		traceHeader + "a,0,1,2\n":       "line 2: reused_tokens is above input_tokens",
		traceHeader + "a,0,1,000,0,5\n": "line 2: 6 fields under 5 columns",
		traceHeader + "\"a,0,1,0\n\n":   "line 2: extraneous or missing \"",
	} {
		_, err := Trace(strings.NewReader(file), claudeTraceProfile("m"))
		assert.ErrorContains(t, err, want)
	}
}
