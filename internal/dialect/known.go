package dialect

import (
	"cmp"

	"github.com/zeebo/xxh3"

	"github.com/prefixmesh/prefixmesh/internal/jsonspan"
	"github.com/prefixmesh/prefixmesh/internal/recent"
)

// Where an element ends is not known without scanning it, so the parser guesses which element it
// is, and checks the guess with a hash. Each element points at the one that followed it last, which
// is nearly always right and costs no lookup. The cache holds only the elements where such a run
// begins, each charged with the weight of its run.
const (
	// A run's first element is looked up by this many of its first bytes, and by the element before it.
	openingSize = 96
	// Some elements are also kept by their whole content, so that a run is found again after a change
	// to something before it: those of this size, and one in so many of the others.
	landmarkSize  = 4096
	landmarkShare = 8
	// landmarkWeight is that of the cache entry alone, since the element is charged to its run.
	landmarkWeight = 48
)

// run follows the elements of one list.
type run struct {
	known *recent.Cache[uint64, *Element]
	seed  uint64
	last  *Element
	// first is kept under key, and weight is that of the elements since.
	first  *Element
	key    uint64
	weight int
}

func (r *run) hash(raw []byte) jsonspan.Hash { return jsonspan.Hash(xxh3.Hash128Seed(raw, r.seed)) }

func (r *run) begins(data []byte, e *Element) bool {
	return e != nil && int(e.size) <= len(data) && r.hash(data[:e.size]) == e.raw
}

// follow returns the element that came next last time, if data begins with it.
func (r *run) follow(data []byte) *Element {
	if r.last == nil {
		return nil
	}
	e := r.last.next.Load()
	if !r.begins(data, e) {
		return nil
	}
	r.last, r.weight = e, r.weight+int(e.footprint)
	return e
}

// guess returns the key of the place where data starts, and the element kept there if it is that one.
func (r *run) guess(data []byte) (place uint64, e *Element) {
	if place = r.seed; r.last != nil {
		if place = r.last.raw.Lo; r.last.next.Load() == nil {
			return 0, nil // nothing has ever followed
		}
	}
	place = xxh3.HashSeed(data[:min(len(data), openingSize)], place)
	if e, _ = r.known.Get(place); !r.begins(data, e) {
		return place, nil
	}
	r.add(place, e)
	return place, e
}

func isLandmark(raw jsonspan.Hash, size int) bool {
	return size >= landmarkSize || raw.Hi%landmarkShare == 0
}

// rejoin returns the element with this content, if it is a landmark that is still kept.
func (r *run) rejoin(place uint64, raw jsonspan.Hash, size int) *Element {
	if isLandmark(raw, size) {
		if e, ok := r.known.Get(raw.Lo); ok && e.raw == raw {
			r.add(cmp.Or(place, raw.Lo), e)
			return e
		}
	}
	return nil
}

// learn adds an element that has just been built.
func (r *run) learn(place uint64, e *Element) {
	if isLandmark(e.raw, int(e.size)) {
		r.known.Put(e.raw.Lo, e, landmarkWeight)
	}
	r.add(place, e)
}

// add makes e the next element, and starts a run there unless key is zero.
func (r *run) add(key uint64, e *Element) {
	if r.last != nil {
		r.last.next.Store(e)
	}
	if key != 0 {
		r.close()
		r.first, r.key, r.weight = e, key, 0
	}
	r.last, r.weight = e, r.weight+int(e.footprint)
}

// close keeps the run so far.
func (r *run) close() {
	if r.first != nil {
		r.known.Put(r.key, r.first, r.weight)
	}
}
