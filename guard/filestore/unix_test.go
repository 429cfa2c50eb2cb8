//go:build unix

package filestore

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh/guard"
	"github.com/prefixmesh/prefixmesh/guard/storetest"
)

func TestOnlyTheOwnerCanRead(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new", "store")
	open(t, dir)
	for path, want := range map[string]os.FileMode{dir: 0o700, filepath.Join(dir, fileName): 0o600} {
		info, err := os.Stat(path)
		require.NoError(t, err)
		assert.Equal(t, want, info.Mode().Perm())
	}
}

// A limit on file size stands in for the full disk. It binds a whole process, so the test gets its own.
func TestFullDiskFailsAndRecovers(t *testing.T) {
	if os.Getenv("FILESTORE_TEST_CHILD") == "" {
		child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), "FILESTORE_TEST_CHILD=1")
		output, err := child.CombinedOutput()
		require.NoError(t, err, string(output))
		return
	}
	dir := t.TempDir()
	store := open(t, dir)
	writes, keys := storetest.Batch(2, guard.Write{Value: []byte("form")})
	writes[1].Value = make([]byte, 8<<20)
	storetest.Apply(t, store, writes[0])

	var limit syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit))
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 6 << 20, Max: limit.Max}))
	_, err := store.Apply(t.Context(), writes[1:])
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit))
	require.ErrorContains(t, err, "file too large")
	assert.Equal(t, []string{"form", ""}, storetest.Get(t, store, keys...))

	storetest.Apply(t, store, writes[1])
	require.NoError(t, store.Close())
	assert.Len(t, storetest.Get(t, open(t, dir), keys[1])[0], 8<<20)
}

func TestFileCutWhileOpenGivesErrors(t *testing.T) {
	content, keys := sample(t)
	for _, size := range []int{2 * os.Getpagesize(), 0} {
		dir := dirWith(t, content)
		store, err := Open(dir)
		require.NoError(t, err)
		require.NoError(t, os.Truncate(filepath.Join(dir, fileName), int64(size)))
		_, err = store.Get(t.Context(), keys)
		assert.ErrorIs(t, err, ErrDamaged)
		_, err = store.Apply(t.Context(), []guard.Write{{Value: []byte("x")}})
		assert.ErrorIs(t, err, ErrDamaged)
		assert.ErrorIs(t, store.Close(), ErrDamaged)
	}
}
