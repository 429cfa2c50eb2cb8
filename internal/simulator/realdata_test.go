//go:build realdata

package simulator_test

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh/internal/recording"
	"github.com/prefixmesh/prefixmesh/internal/simulator"
)

// The simulator must not be stricter than the providers that these clients work with.
func TestRealClientsAreAccepted(t *testing.T) {
	files, err := filepath.Glob(filepath.Join(os.Getenv("PREFIXMESH_DATA"), "recordings", "*.xz"))
	require.NoError(t, err)
	require.NotEmpty(t, files, "set PREFIXMESH_DATA")
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			var config simulator.Config
			if strings.Contains(file, "-chat") {
				config.Provider = "deepseek"
			}
			b := newBench(t, config)
			var judge simulator.Judge
			for request, err := range recording.File(file) {
				require.NoError(t, err)
				if request.Method == http.MethodPost {
					b.header = request.Header
					b.ok(request.Path, string(request.Body))
					require.NoError(t, judge.Observe(request.Path, request.Body, request.Body))
				}
			}
			assert.Empty(t, judge.Breaks())
			bill := b.Bill()
			t.Logf("%d requests, hit ratio %.3f, reuse %.3f, dropped reasoning %d", bill.Requests, bill.HitRatio(), bill.ReuseRatio(), bill.DroppedReasoning)
		})
	}
}
