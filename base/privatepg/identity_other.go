//go:build unix && !linux

package privatepg

// rootIdentities is empty: only Linux lets another user into root's folders.
func rootIdentities() []identity { return nil }
