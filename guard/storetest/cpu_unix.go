//go:build unix

package storetest

import (
	"syscall"
	"time"
)

// cpuTime returns the processor time that this process has used, or 0 if that is unknown.
func cpuTime() time.Duration {
	var usage syscall.Rusage
	if syscall.Getrusage(syscall.RUSAGE_SELF, &usage) != nil {
		return 0
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
