package envoy_test

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSidecarsDifferOnlyInTheFailureMode(t *testing.T) {
	settings := func(name string) string {
		text, err := os.ReadFile(name)
		require.NoError(t, err)
		_, afterTitle, found := strings.Cut(string(text), "admin:")
		require.True(t, found)
		return afterTitle
	}
	open, closed := settings("sidecar.yaml"), settings("sidecar-fail-closed.yaml")
	require.Contains(t, open, "failure_mode_allow: true")
	require.Equal(t, strings.Replace(open, "failure_mode_allow: true", "failure_mode_allow: false", 1), closed)
}
