package gateway

import "time"

// The limits that docs/limits.md states.
const (
	produceFrameBytes = 100 << 20
	defaultFrameBytes = 4 << 20
	// Frames up to this size need no part of the shared room.
	smallFrameBytes = 256 << 10
	frameRoomBytes  = 128 << 20

	maxDecompressedBytes = 256 << 20

	// A response holds no more than this, unless its first batch does.
	maxFetchBytes   = 16 << 20
	smallFetchBytes = 64 << 10
	fetchRoomBytes  = 64 << 20

	// maxPipelined is how many requests of a connection may await their answers.
	maxPipelined = 512

	idleTimeout  = 10 * time.Minute
	frameTimeout = 60 * time.Second
	writeTimeout = 60 * time.Second

	// Clients give up on a request after 10 s or more, and should hear from us first.
	storageTimeout = 8 * time.Second
	// A request waits this long for its partitions to be loaded.
	loadTimeout = 3 * time.Second
)
