//go:build integration && linux

package compare

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/varvelog/varve/base/wake"
)

// A profile's length is fixed when it is asked for, so a run is covered by several short ones.
const profileSeconds = 2

// profile saves CPU profiles of Varve's brokers under -profile until stop is called. go tool pprof adds up all the
// files that it is given.
func (r *trial) profile(row string) (stop func()) {
	varve, ours := r.system.(*varveSystem)
	if !ours || *profileDir == "" {
		return func() {}
	}
	dir := filepath.Join(*profileDir, row, string(r.side))
	if err := os.MkdirAll(dir, 0o755); err != nil {
		r.t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(r.t.Context())
	var profiling sync.WaitGroup
	for i, broker := range varve.brokers {
		profiling.Go(func() {
			for ctx.Err() == nil {
				path := filepath.Join(dir, fmt.Sprintf("%d-%d.pprof", time.Now().UnixMilli(), i+1))
				// Some rows restart the brokers, which leaves a gap in their profiles.
				if err := saveProfile(broker.HTTPAddr, path); err != nil {
					r.t.Logf("profile a broker: %v", err)
					wake.Sleep(ctx, time.Second)
				}
			}
		})
	}
	return func() {
		cancel()
		profiling.Wait()
	}
}

func saveProfile(addr, path string) error {
	response, err := http.Get(fmt.Sprintf("http://%s/debug/pprof/profile?seconds=%d", addr, profileSeconds))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	profile, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", response.Status, profile)
	}
	return os.WriteFile(path, profile, 0o644)
}
