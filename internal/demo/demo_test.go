package demo

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
)

func printed(t *testing.T) (*Result, string) {
	result, err := Run(t.Context())
	require.NoError(t, err)
	var b strings.Builder
	require.NoError(t, result.Write(&b))
	return result, b.String()
}

func TestNoAgentPaysMoreAndTheMeshBreaksNothing(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	result, text := printed(t)
	for _, row := range result.Rows {
		assert.Zero(t, row.Mesh.MeshBreaks+row.Mesh.Rejected+row.Direct.Rejected, row.Name)
		assert.False(t, row.Mesh.AssumedPrice, row.Name)
		if row.Name == "prunes-history" {
			assert.Equal(t, row.Direct.Cost, row.Mesh.Cost)
			assert.Equal(t, 2*conversations, row.Mesh.ClientBreaks)
			continue
		}
		assert.Less(t, row.Mesh.Cost, 0.8*row.Direct.Cost, row.Name)
		assert.Greater(t, row.Mesh.HitRatio(), max(row.Direct.HitRatio(), 0.9), row.Name)
		assert.Zero(t, row.Mesh.ClientBreaks, row.Name)
		assert.Equal(t, row.Name == "dated-prompt", row.Direct.ClientBreaks > 0, row.Name)
	}
	assert.Contains(t, text, "simulated cost")
	for line := range strings.SplitSeq(text, "\n") {
		assert.LessOrEqual(t, len(line), 80, line)
	}
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, left)

	response := httptest.NewRecorder()
	result.Dashboard.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/api/report", nil))
	report, total := gjson.Parse(response.Body.String()), result.Total().Mesh
	assert.True(t, report.Get("simulated").Bool())
	assert.EqualValues(t, total.Requests, report.Get("total.requests").Int())
	assert.InEpsilon(t, total.Cost+total.OutputCost, report.Get("total.cost_usd").Float(), 1e-6)

	_, again := printed(t)
	assert.Equal(t, text, again)
}

func TestAnInterruptEndsTheRun(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := Run(ctx)
	assert.ErrorIs(t, err, context.Canceled)
}
