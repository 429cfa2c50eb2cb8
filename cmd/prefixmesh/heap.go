package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// Go lets the heap double between collections. That collects a small heap far too often, and doubles
// caches that are full. So the room for garbage is set anew after each collection.
const (
	leastRoom = 24 << 20
	// Past this size the heap gets only a share of its live bytes as room.
	snugHeap  = 112 << 20
	snugShare = 3
)

func gcPercent(live int64) int {
	live = max(live, 4<<20) // the runtime scales its least heap, which is this size, by the percentage too
	room := max(min(live, snugHeap-live), live/snugShare, leastRoom)
	return int(100 * room / live)
}

// paceHeap does nothing if GOGC is set.
func paceHeap() {
	if os.Getenv("GOGC") == "" {
		runtime.AddCleanup(new([32]byte), func(struct{}) {
			live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
			metrics.Read(live)
			debug.SetGCPercent(gcPercent(int64(live[0].Value.Uint64())))
			paceHeap()
		}, struct{}{})
	}
}
