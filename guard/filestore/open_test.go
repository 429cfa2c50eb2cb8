package filestore

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/prefixmesh/prefixmesh/guard"
	"github.com/prefixmesh/prefixmesh/guard/storetest"
)

const sampleValue = "a recognisable value"

// sample returns the used part of a store's file, and the keys in it.
func sample(t *testing.T) ([]byte, []guard.Key) {
	dir := t.TempDir()
	store := open(t, dir, WithMaxBytes(leastMaxBytes))
	writes, keys := storetest.Batch(1500, guard.Write{Value: []byte(sampleValue), Expendable: true})
	storetest.Apply(t, store, append(writes[120:], guard.Write{Value: make([]byte, 20<<10)})...)
	for row := range slices.Chunk(writes[:120], 10) { // these stay in the journal
		storetest.Apply(t, store, row...)
	}
	used := inspect(t, store, func(tx *bolt.Tx) int { return int(tx.Size()) })
	require.NoError(t, store.Close())
	content, err := os.ReadFile(filepath.Join(dir, fileName))
	require.NoError(t, err)
	return content[:used], keys
}

func dirWith(t *testing.T, content []byte) string {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, fileName), content, 0o600))
	return dir
}

func TestRefusesASecondUser(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	open(t, dir)
	_, err := Open(dir)
	assert.ErrorIs(t, err, ErrInUse)
	assert.ErrorContains(t, err, dir)
}

func TestRefusesOtherFormats(t *testing.T) {
	content, _ := sample(t)
	for want, change := range map[error]func(*bolt.Tx) error{
		ErrNewerFormat: func(tx *bolt.Tx) error {
			return tx.Bucket([]byte(metaBucket)).Put([]byte(formatKey), number(formatVersion+1))
		},
		ErrDamaged: func(tx *bolt.Tx) error { return tx.DeleteBucket([]byte(metaBucket)) },
	} {
		dir := dirWith(t, content)
		db, err := bolt.Open(filepath.Join(dir, fileName), 0o600, nil)
		require.NoError(t, err)
		require.NoError(t, db.Update(change))
		require.NoError(t, db.Close())
		_, err = Open(dir)
		assert.ErrorIs(t, err, want)
	}
}

func TestRefusesDamageAndLeavesTheFileAlone(t *testing.T) {
	good, _ := sample(t)
	page := os.Getpagesize()
	for name, content := range map[string][]byte{
		"empty":          {},
		"a line of text": []byte("hello\n"),
		"garbage":        bytes.Repeat([]byte("garbage "), 10000),
		"one page":       good[:page],
		"the headers":    good[:2*page],
		"half":           good[:len(good)/2],
		"a byte short":   good[:len(good)-1],
		"zeroed":         slices.Concat(good[:2*page], make([]byte, len(good))),
		"changed values": bytes.ReplaceAll(good, []byte("recognisable"), []byte("recognisablE")),
	} {
		dir := dirWith(t, content)
		_, err := Open(dir)
		assert.ErrorIs(t, err, ErrDamaged, name)
		after, err := os.ReadFile(filepath.Join(dir, fileName))
		require.NoError(t, err)
		assert.True(t, bytes.Equal(content, after), name)
	}
}

func TestAnyDamagedPageIsRefusedOrHarmless(t *testing.T) {
	good, keys := sample(t)
	page := os.Getpagesize()
	random := rand.NewChaCha8([32]byte{})
	for at := 2 * page; at < len(good); at += page {
		for _, header := range []int{0, 16} {
			content := bytes.Clone(good)
			_, _ = random.Read(content[at+header : at+page])
			store, err := Open(dirWith(t, content))
			if err != nil {
				require.ErrorIs(t, err, ErrDamaged)
				continue
			}
			require.Equal(t, slices.Repeat([]string{sampleValue}, len(keys)), storetest.Get(t, store, keys...))
			writes, _ := storetest.Batch(100, guard.Write{Value: []byte("x")})
			storetest.Apply(t, store, writes...)
			require.NoError(t, store.Close())
		}
	}
}
