package filestore

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prefixmesh/prefixmesh/guard"
)

const (
	// The journal is merged when it has this share of the file's size, or has waited this long.
	mergeShare = 256
	mergeAge   = 10 * time.Minute
	// One commit merges this many entries. Each holds about 10 KB of memory until then.
	mergeStep = 512
)

// Keys are random, so a record put in its place costs a page. A commit adds one row to the journal
// instead, and many rows are later merged in key order, which shares the pages. Until then their
// entries are in memory too, and come before the records.
type journal struct {
	mu      sync.RWMutex
	entries map[guard.Key]logged // only the writer changes it

	// The rest is the writer's alone.
	cost    int // an upper bound on what the rows add to the bytes in use
	lastRow uint64
	since   time.Time // of the first row that no merge has taken on

	// A merge takes on the rows up to mergeRow, and has these keys left.
	mergeRow  uint64
	mergeCost int
	mergeKeys []guard.Key
}

// logged is the latest entry of a key, and the number of its row.
type logged struct {
	entry
	row uint64
}

func costOf(value []byte) int { return recordOverhead + keyBytes + len(value) }

// mergedRow returns the number of the last row that has left the journal.
func (t *txn) mergedRow() uint64 { return fromNumber(t.meta.Get([]byte(mergedKey))) }

func (j *journal) load(t *txn, now time.Time) error {
	j.entries = map[guard.Key]logged{}
	j.lastRow = t.mergedRow()
	err := t.journal.ForEach(func(id, stored []byte) error {
		row, err := unseal(id, stored)
		if err == nil && fromNumber(id) == j.lastRow+1 {
			j.add(bytes.Clone(row), now)
		}
		return err
	})
	if err == nil && j.lastRow != t.journal.Sequence() {
		return errMissing
	}
	return err
}

// add takes in the next row, which must be durable.
func (j *journal) add(row []byte, now time.Time) {
	if j.cost == j.mergeCost {
		j.since = now
	}
	j.lastRow++
	j.mu.Lock()
	defer j.mu.Unlock()
	for len(row) > 0 {
		var e entry
		e, row = nextEntry(row)
		j.entries[e.key()] = logged{e, j.lastRow}
		j.cost += costOf(e.value())
	}
}

// get fills in the values of the keys that have an entry, and returns the indexes of the others. It
// must come before the transaction that looks for those, or a merge could move one unseen.
func (j *journal) get(keys []guard.Key, values [][]byte, now uint64) (others []int) {
	others = make([]int, 0, len(keys))
	j.mu.RLock()
	defer j.mu.RUnlock()
	for i, key := range keys {
		if e, ok := j.entries[key]; ok {
			values[i] = bytes.Clone(e.live(now))
		} else {
			others = append(others, i)
		}
	}
	return others
}

var errNoRoom = errors.New("the journal has no room")

// log commits a group as one row. It returns errNoRoom if the journal is too long, or if its merge
// might have to evict or refuse a record.
func (s *Store) log(group []*request) error {
	j, cost := &s.journal, 0
	for _, r := range group {
		for i := range r.writes {
			cost += costOf(r.writes[i].Value)
		}
	}
	row := make([]byte, checksumBytes, checksumBytes+cost/2)
	err := s.update(func(t *txn) error {
		if j.cost+cost > 2*s.maxBytes/mergeShare || t.used+j.cost+cost > s.recordLimit() {
			return errNoRoom
		}
		pending := map[guard.Key]entry{}
		err := applyGroup(group, func(w *guard.Write) (found []byte, err error) {
			var held []byte
			if e, ok := pending[w.Key]; ok {
				held = e.live(t.now)
			} else if e, ok := j.entries[w.Key]; ok {
				held = e.live(t.now)
			} else if w.Op != guard.Replace {
				held, err = t.get(w.Key[:])
			}
			found, next, changes := outcome(w, held)
			if changes {
				start := len(row)
				row = appendEntry(row, w.Key, next, t.expiry(w), w.Expendable)
				pending[w.Key] = row[start:]
			}
			return bytes.Clone(found), err
		})
		if t.changed = len(pending) > 0; err != nil || !t.changed {
			return err
		}
		id := number(j.lastRow + 1)
		return errors.Join(t.journal.SetSequence(j.lastRow+1), t.journal.Put(id, seal(id, row)))
	})
	if err == nil && len(row) > checksumBytes {
		j.add(bytes.Clone(row[checksumBytes:]), s.now())
	}
	return err
}

func (s *Store) mergeIsDue() bool {
	j := &s.journal
	return j.mergeRow > 0 || j.cost >= s.maxBytes/mergeShare || j.cost > 0 && s.now().Sub(j.since) >= mergeAge
}

// merge takes one step of a merge. Any step can be repeated, so a crash loses only the work.
func (s *Store) merge() error {
	j := &s.journal
	if j.mergeRow == 0 {
		j.mergeRow, j.mergeCost = j.lastRow, j.cost
		j.mergeKeys = slices.SortedFunc(maps.Keys(j.entries), func(a, b guard.Key) int { return bytes.Compare(a[:], b[:]) })
	}
	if len(j.mergeKeys) == 0 {
		return s.endMerge()
	}
	step := j.mergeKeys[:min(len(j.mergeKeys), mergeStep)]
	err := s.place(func(t *txn) (err error) {
		for i := 0; i < len(step) && err == nil; i++ {
			_, err = t.apply(new(j.entries[step[i]].write(t.now)))
		}
		return err
	})
	if err == nil {
		j.mergeKeys = j.mergeKeys[len(step):]
	}
	return err
}

func (s *Store) endMerge() error {
	j := &s.journal
	err := s.place(func(t *txn) error {
		t.changed = true
		for row := t.mergedRow() + 1; row <= j.mergeRow; row++ {
			if err := t.journal.Delete(number(row)); err != nil {
				return err
			}
		}
		return t.meta.Put([]byte(mergedKey), number(j.mergeRow))
	})
	if err != nil {
		return err
	}
	later := map[guard.Key]logged{}
	for key, e := range j.entries {
		if e.row > j.mergeRow {
			later[key] = e
		}
	}
	j.mu.Lock()
	j.entries = later
	j.mu.Unlock()
	j.cost, j.mergeRow, j.mergeCost, j.mergeKeys = j.cost-j.mergeCost, 0, 0, nil
	return nil
}

// drain merges the whole journal, after which writes can go straight to their place.
func (s *Store) drain() (err error) {
	for err == nil && s.journal.cost > 0 {
		err = s.merge()
	}
	return err
}
