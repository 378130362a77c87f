//go:build !linux

package hot

import "os"

func allocate(*os.File, int64, int64) {}

func beginWriteBack(*os.File, int64, int64) {}
