package policy

import (
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	observing = "version: 1\nmode: observe\n"
	switched  = "version: 1\nmode: off\n"
)

func write(t *testing.T, path, content string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
}

// watch runs a Watcher on the virtual clock of the caller's bubble.
func watch(t *testing.T, path string, logger *slog.Logger) *Watcher {
	t.Helper()
	w, err := Watch(path, Options{}, logger)
	require.NoError(t, err)
	done := make(chan struct{})
	go func() { w.Run(t.Context()); close(done) }()
	t.Cleanup(func() { <-done })
	return w
}

func TestWatchFailsOnABadFirstFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "p.yaml")
	_, err := Watch(path, Options{}, nil)
	require.ErrorIs(t, err, os.ErrNotExist)
	write(t, path, "version: 1\nmode: on\n")
	_, err = Watch(path, Options{}, nil)
	require.ErrorContains(t, err, "p.yaml:2:")
}

func TestWatcherFollowsAConfigMap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		write(t, dir+"/v1/p.yaml", observing)
		require.NoError(t, os.Symlink("v1", dir+"/..data"))
		require.NoError(t, os.Symlink("..data/p.yaml", dir+"/p.yaml"))
		w := watch(t, dir+"/p.yaml", nil)
		before := w.Policy()
		time.Sleep(time.Second)
		assert.Same(t, before, w.Policy())

		write(t, dir+"/v2/p.yaml", switched)
		require.NoError(t, os.Symlink("v2", dir+"/..tmp"))
		require.NoError(t, os.Rename(dir+"/..tmp", dir+"/..data"))
		time.Sleep(time.Second)
		assert.Equal(t, Off, w.Policy().Mode)
		assert.NotEqual(t, before.Hash, w.Policy().Hash)
	})
}

func TestLastGoodPolicyStays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "p.yaml")
		write(t, path, observing)
		var logged atomic.Int32
		count := func(_ []string, a slog.Attr) slog.Attr {
			if a.Key == "error" {
				logged.Add(1)
			}
			return a
		}
		w := watch(t, path, slog.New(slog.NewTextHandler(io.Discard, &slog.HandlerOptions{ReplaceAttr: count})))

		write(t, path, "version: 1\nmoed: off\n")
		time.Sleep(time.Minute)
		require.ErrorContains(t, w.LastError(), "p.yaml:2:")
		assert.EqualValues(t, 1, logged.Load())

		require.NoError(t, os.Remove(path))
		time.Sleep(time.Second)
		require.ErrorIs(t, w.LastError(), os.ErrNotExist)
		assert.Equal(t, Observe, w.Policy().Mode)

		write(t, path+".new", observing)
		require.NoError(t, os.Rename(path+".new", path))
		time.Sleep(time.Second)
		require.NoError(t, w.LastError())
	})
}

func TestHalfWrittenFileIsNotTaken(t *testing.T) {
	path := filepath.Join(t.TempDir(), "p.yaml")
	write(t, path, observing)
	w, err := Watch(path, Options{}, nil)
	require.NoError(t, err)

	write(t, path, "version: 1\n")
	w.settle = func() { write(t, path, switched) }
	w.Reload()
	assert.Equal(t, Observe, w.Policy().Mode)
	require.NoError(t, w.LastError())
	w.Reload()
	assert.Equal(t, Off, w.Policy().Mode)
}
