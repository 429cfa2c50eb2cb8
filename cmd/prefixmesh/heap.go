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
	// A heap that has outgrown its comfortable size gets only this share of what is live.
	snugShare = 3
)

func gcPercent(live, comfortable int64) int {
	live = max(live, 4<<20) // the runtime scales its least heap, which is this size, by the percentage too
	room := max(min(2*live, comfortable-live), live/snugShare, leastRoom)
	return int(100 * room / live)
}

// paceHeap does nothing if GOGC is set.
func paceHeap(cacheBudget int64) {
	if os.Getenv("GOGC") != "" {
		return
	}
	runtime.AddCleanup(new([32]byte), func(struct{}) {
		sizes := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
		metrics.Read(sizes)
		live, stacks := int64(sizes[0].Value.Uint64()), int64(sizes[1].Value.Uint64())
		debug.SetGCPercent(gcPercent(live, 32<<20+2*cacheBudget-stacks))
		paceHeap(cacheBudget)
	}, struct{}{})
}
