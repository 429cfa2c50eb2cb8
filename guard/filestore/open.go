package filestore

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

const (
	fileName = "ledger.db"
	// lockWait lets a predecessor that is exiting let go of the file.
	lockWait = time.Second
)

func openFile(dir string, maxBytes int) (db *bolt.DB, err error) {
	path := filepath.Join(dir, fileName)
	if _, err = os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		err = survive(func() error { return create(path) })
	}
	if err == nil {
		err = survive(func() error { return verify(path) })
	}
	if err == nil {
		err = survive(func() (err error) {
			db, err = bolt.Open(path, 0o600, &bolt.Options{
				Timeout:      lockWait,
				FreelistType: bolt.FreelistMapType,
				NoStatistics: true,
				MaxSize:      maxBytes,
				// Mapping it all now means that no commit ever remaps, which would stop readers.
				InitialMmapSize: maxBytes,
			})
			return err
		})
	}
	if err != nil {
		return nil, fmt.Errorf("file store %s: %w", path, explain(err))
	}
	db.AllocSize = min(maxBytes/64, 4<<20)
	return db, nil
}

// explain puts bbolt's errors in this package's terms.
func explain(err error) error {
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return ErrInUse
	case errors.Is(err, bolterrors.ErrMaxSizeReached):
		return ErrFull
	case errors.Is(err, bolterrors.ErrDatabaseNotOpen):
		return ErrClosed
	}
	return err
}

// create builds the file under another name, so that a file under the real one is never half made
// and an empty one can be taken for damage.
func create(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	draft := path + ".new"
	// Whatever goes wrong, the next attempt starts afresh.
	defer os.Remove(draft)
	db, err := bolt.Open(draft, 0o600, &bolt.Options{Timeout: lockWait})
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := os.Lstat(path); err == nil {
		return nil // Another process was quicker.
	}
	err = db.Update(func(tx *bolt.Tx) error {
		for _, name := range []string{recordsBucket, blobsBucket, queueBucket, journalBucket, metaBucket} {
			if _, err := tx.CreateBucketIfNotExists([]byte(name)); err != nil {
				return err
			}
		}
		return tx.Bucket([]byte(metaBucket)).Put([]byte(formatKey), number(formatVersion))
	})
	if err != nil {
		return err
	}
	if err := os.Rename(draft, path); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	_ = dir.Sync() // Not every file system can.
	return dir.Close()
}

// verify reads the whole file without changing it.
func verify(path string) error {
	size, err := preload(path)
	if err != nil {
		return err
	}
	if size == 0 {
		return fmt.Errorf("%w (the file is empty)", ErrDamaged)
	}
	db, err := bolt.Open(path, 0, &bolt.Options{ReadOnly: true, Timeout: lockWait})
	if errno := syscall.Errno(0); errors.Is(err, bolterrors.ErrTimeout) || errors.As(err, &errno) {
		return err
	} else if err != nil {
		return fmt.Errorf("%w (%w)", ErrDamaged, err)
	}
	defer db.Close()
	// The size is taken again under the lock, as a predecessor may have been writing until now.
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	return db.View(func(tx *bolt.Tx) error {
		if tx.Size() > info.Size() {
			return fmt.Errorf("%w (the file is cut short)", ErrDamaged)
		}
		if err := verifyRecords(tx); err != nil {
			return err
		}
		// Check runs on a goroutine of its own, out of survive's reach, so it goes last. Its
		// messages may quote keys and run long.
		for range tx.Check() {
			err = fmt.Errorf("%w (inconsistent pages)", ErrDamaged)
		}
		return err
	})
}

// preload reads the file in order, which on a cold disk is far quicker than a fault for each page.
func preload(path string) (int64, error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	return io.Copy(io.Discard, file)
}

func verifyRecords(tx *bolt.Tx) error {
	meta := tx.Bucket([]byte(metaBucket))
	if meta == nil {
		return fmt.Errorf("%w (not a prefixmesh ledger)", ErrDamaged)
	}
	switch format := meta.Get([]byte(formatKey)); bytes.Compare(format, number(formatVersion)) {
	case 1:
		return fmt.Errorf("%w (this one reads format %d)", ErrNewerFormat, formatVersion)
	case -1:
		return fmt.Errorf("%w (no format version)", ErrDamaged)
	}
	t := newTxn(tx)
	unaccounted := t.used
	err := t.records.ForEach(func(key, stored []byte) error {
		r, err := decode(key, stored)
		if err == nil {
			_, err = t.value(r)
		}
		unaccounted -= r.cost()
		return err
	})
	if err != nil {
		return err
	}
	_ = t.queue.ForEach(func(_, keys []byte) error {
		unaccounted -= len(keys)
		return nil
	})
	if unaccounted != 0 {
		return errMissing
	}
	return new(journal).load(t, time.Time{})
}
