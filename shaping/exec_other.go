//go:build !unix

package shaping

import "os/exec"

// killAsGroup does nothing where there are no process groups: cancelling ends the program alone.
func killAsGroup(*exec.Cmd) {}
