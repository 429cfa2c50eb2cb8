package filestore

import "syscall"

// unmap takes the file's pages out of the process's resident set. They stay in the page cache.
// Keys are random, so the whole file would otherwise become resident in time.
func unmap(address uintptr, size int64) {
	_, _, _ = syscall.Syscall(syscall.SYS_MADVISE, address, uintptr(size), syscall.MADV_DONTNEED) // only advice
}
