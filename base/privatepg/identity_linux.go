package privatepg

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

const nobody = 65534

// rootIdentities are two ways for Postgres not to be root and still reach a folder under root's home.
// Containers often forbid the first.
func rootIdentities() []identity {
	return []identity{
		{name: "in a user namespace", owner: 0, start: startInUserNamespace},
		{name: "as nobody", owner: nobody, start: startAsNobody},
	}
}

func startInUserNamespace(cmd *exec.Cmd) error {
	cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWUSER
	cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{ContainerID: nobody, HostID: 0, Size: 1}}
	cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{ContainerID: nobody, HostID: os.Getegid(), Size: 1}}
	return cmd.Start()
}

func startAsNobody(cmd *exec.Cmd) error {
	cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	cmd.SysProcAttr.AmbientCaps = []uintptr{unix.CAP_DAC_OVERRIDE}

	// Postgres finds its own files with access(2), which ignores the capability without this bit.
	// The bit is set on a thread that ends with the goroutine, and the child inherits it.
	const noSetuidFixup = 1 << 2
	started := make(chan error)
	go func() {
		runtime.LockOSThread()
		if err := unix.Prctl(unix.PR_SET_SECUREBITS, noSetuidFixup, 0, 0, 0); err != nil {
			started <- fmt.Errorf("set secure bits: %w", err)
			return
		}
		started <- cmd.Start()
	}()
	return <-started
}
