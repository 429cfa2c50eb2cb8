//go:build realdata

package recording_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/prefixmesh/prefixmesh/internal/recording"
)

func TestRealConversationsYieldOneRequestPerAnswer(t *testing.T) {
	files, err := filepath.Glob(filepath.Join(os.Getenv("PREFIXMESH_DATA"), "conversations", "*.json"))
	require.NoError(t, err)
	require.NotEmpty(t, files, "set PREFIXMESH_DATA")
	for _, file := range files {
		whole, err := os.ReadFile(file)
		require.NoError(t, err)
		count := 0
		for request, err := range recording.File(file) {
			require.NoError(t, err)
			require.True(t, gjson.ValidBytes(request.Body), file)
			count++
		}
		require.Len(t, gjson.GetBytes(whole, `messages.#(role=="assistant")#.role`).Array(), count, file)
	}
}
