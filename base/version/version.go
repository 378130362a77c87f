// Package version says which build of Varve this is.
package version

import (
	"cmp"
	"runtime"
	"runtime/debug"
)

// release is set by the linker when archives are built.
var release string

// Build describes the running binary.
type Build struct {
	Version string `json:"version"`
	// Commit is empty if the binary was built without git's help.
	Commit   string `json:"commit"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

// Current describes this binary.
func Current() Build {
	build := Build{Version: release, Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if info, ok := debug.ReadBuildInfo(); ok {
		build.Version = cmp.Or(release, info.Main.Version)
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				build.Commit = setting.Value
			}
		}
	}
	return build
}
