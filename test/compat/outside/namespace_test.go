//go:build outside && linux

package outside

import (
	"os"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/varvelog/varve/test/harness"
)

// batchVariable holds the path of a batch in the process that is to run it.
const batchVariable = "OUTSIDE_TEST_BATCH"

// runInNamespace has a copy of this process run the batch, as the same user, in a new network namespace. Nothing can be
// downloaded from there.
func runInNamespace(t *testing.T, b batch) {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	cmd := harness.Command(t.Context(), self, "-test.run=^TestOutsideSuites$")
	cmd.Env = append(os.Environ(), batchVariable+"="+b.save(t), "VARVE_TEST_BINARY="+harness.Binary(t))
	cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET
	cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{ContainerID: os.Getuid(), HostID: os.Getuid(), Size: 1}}
	cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{ContainerID: os.Getgid(), HostID: os.Getgid(), Size: 1}}
	cmd.SysProcAttr.AmbientCaps = []uintptr{unix.CAP_NET_ADMIN}
	if err := harness.RunCommand(cmd); err != nil {
		t.Fatalf("run in a user and network namespace: %v", err)
	}
}

// raiseLoopback does "ip link set lo up".
func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}
