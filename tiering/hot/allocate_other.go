//go:build !linux

package hot

import "os"

func allocate(*os.File, int64, int64) {}
