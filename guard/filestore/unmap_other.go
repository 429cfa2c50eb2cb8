//go:build !linux

package filestore

func unmap(uintptr, int64) {}
