package harness

import (
	"os"
	"testing"
)

// Broker is a varve serve or varve dev process. It keeps its addresses over restarts.
type Broker struct {
	*Process
	Addr     string // Kafka's listener
	HTTPAddr string
	PeerAddr string
	DataDir  string
	Zone     string // the one that Options.Zones gave it
}

// NewBroker prepares "varve COMMAND FLAGS" on free ports and an empty data folder, and does not start it.
func NewBroker(t testing.TB, command string, flags ...string) *Broker {
	t.Helper()
	// t.TempDir will not do: the path of a Unix socket under it would be too long, and no other user could enter it.
	dataDir, err := os.MkdirTemp("", "varve") //nolint:usetesting // see above
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		// The Postgres of varve dev may write for a moment longer.
		Eventually(t, "the data folder's removal", func() bool { return os.RemoveAll(dataDir) == nil })
	})
	b := &Broker{Addr: FreeAddr(t), HTTPAddr: FreeAddr(t), PeerAddr: FreeAddr(t), DataDir: dataDir}
	args := []string{
		command,
		"--listen",
		b.Addr,
		"--http",
		b.HTTPAddr,
		"--peer-listen",
		b.PeerAddr,
		"--data-dir",
		dataDir,
	}
	b.Process = NewProcess(t, "varve "+command+" at "+b.Addr, Binary(t), append(args, flags...)...)
	return b
}

// StartDev starts varve dev and waits until it is ready.
func StartDev(t testing.TB, flags ...string) *Broker {
	t.Helper()
	b := NewBroker(t, "dev", flags...)
	b.Start()
	return b
}

// Start starts the broker, for the first time or again, and waits until it is ready.
func (b *Broker) Start() {
	b.t.Helper()
	b.Launch()
	b.WaitReady()
}

// Ready reports whether /readyz answers 200.
func (b *Broker) Ready() bool { return answersOK("http://" + b.HTTPAddr + "/readyz") }

// WaitReady waits for Ready, and fails the test if the broker exits first.
func (b *Broker) WaitReady() {
	b.t.Helper()
	b.WaitUntil("to be ready", b.Ready)
}

// Kill acts as if the broker's machine were lost: it sends SIGKILL and deletes the data folder. Use Crash to keep the
// folder, as varve dev needs.
func (b *Broker) Kill() {
	b.t.Helper()
	b.Crash()
	if err := os.RemoveAll(b.DataDir); err != nil {
		b.t.Fatal(err)
	}
}
