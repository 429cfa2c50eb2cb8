//go:build unix

package shaping

import (
	"os/exec"
	"syscall"
)

// killAsGroup makes cancelling cmd end its children too.
func killAsGroup(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}
