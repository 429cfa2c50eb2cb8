package filestore

import (
	"bytes"
	"compress/gzip"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh/guard"
	"github.com/prefixmesh/prefixmesh/guard/storetest"
)

// Each file was written by a release, and is never regenerated. Key 1 is an inline record, 2 a blob
// and 3 is expendable. In the journal, 4 is replaced, 5 removed and 6 new.
func TestEveryReleasedFileStillOpens(t *testing.T) {
	files, err := filepath.Glob("testdata/ledger-v*.db.gz")
	require.NoError(t, err)
	require.Len(t, files, formatVersion)
	for _, name := range files {
		packed, err := os.ReadFile(name)
		require.NoError(t, err)
		reader, err := gzip.NewReader(bytes.NewReader(packed))
		require.NoError(t, err)
		content, err := io.ReadAll(reader)
		require.NoError(t, err)
		assert.Equal(t, []string{"inline", strings.Repeat("blob", 10_000), "expendable", "replaced", "", "new"},
			storetest.Get(t, open(t, dirWith(t, content), WithClock(new(storetest.Clock).Now)), []guard.Key{{1}, {2}, {3}, {4}, {5}, {6}}...), name)
	}
}
