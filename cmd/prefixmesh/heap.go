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
	// Once the heap and the stacks would pass this size, the room is only a share of what is live.
	snugSize  = 128 << 20
	snugShare = 3
)

func gcPercent(live, stacks int64) int {
	live = max(live, 4<<20) // the runtime scales its least heap, which is this size, by the percentage too
	room := max(min(2*live, snugSize-live-stacks), live/snugShare, leastRoom)
	return int(100 * room / live)
}

// paceHeap does nothing if GOGC is set.
func paceHeap() {
	if os.Getenv("GOGC") != "" {
		return
	}
	runtime.AddCleanup(new([32]byte), func(struct{}) {
		sizes := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
		metrics.Read(sizes)
		debug.SetGCPercent(gcPercent(int64(sizes[0].Value.Uint64()), int64(sizes[1].Value.Uint64())))
		paceHeap()
	}, struct{}{})
}
