package record

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/zstd"
)

// A zstd frame declares a window: how far back a match may reach, and so how much history a decoder allocates. Levels
// 20 to 22 declare 32 to 128 MiB however small the batch is. No match can reach before the start of its frame, so a
// frame is decoded with a window that is just large enough for all that it can hold.
const (
	// maxZstdWindowBytes is the largest window that consumers on libzstd accept.
	maxZstdWindowBytes = 128 << 20
	maxZstdBlockBytes  = 128 << 10
	// zstdWindowAt is where a frame declares its window, unless it is of a single segment.
	zstdWindowAt = 5
)

// zstdWindow returns the size that a frame's window descriptor stands for.
func zstdWindow(descriptor byte) uint64 {
	base := uint64(1) << (10 + descriptor>>3)
	return base + base/8*uint64(descriptor&7)
}

// fitZstdWindows returns the frames with their large windows lowered to what they need, in a copy if any is, and the
// largest window that is left.
func fitZstdWindows(frames []byte) (fitted []byte, history int, err error) {
	fitted = frames
	for at := 0; at < len(frames); {
		var header zstd.Header
		if err := header.Decode(frames[at:]); err != nil {
			return nil, 0, err
		}
		length, content, err := measureZstdFrame(frames[at:], header)
		if err != nil {
			return nil, 0, err
		}
		window := header.WindowSize
		if header.SingleSegment {
			window = header.FrameContentSize
		}
		switch needed := max(content, maxZstdBlockBytes); {
		case window > maxZstdWindowBytes:
			return nil, 0, fmt.Errorf("%w: needs a zstd window above %d bytes", ErrTooLarge, maxZstdWindowBytes)
		case header.HasFCS && header.FrameContentSize > content:
			return nil, 0, errors.New("a zstd frame declares more than its blocks can hold")
		case window > max(needed, ordinaryHistoryBytes):
			if &fitted[0] == &frames[0] {
				fitted = bytes.Clone(frames)
			}
			descriptor := &fitted[at+zstdWindowAt]
			for zstdWindow(*descriptor-1) >= needed {
				*descriptor--
			}
			window = zstdWindow(*descriptor)
		}
		at, history = at+length, max(history, int(window))
	}
	return fitted, history, nil
}

// measureZstdFrame returns the length of the frame that data begins with, and the most that it can decompress to. It
// reads only the headers of the blocks.
func measureZstdFrame(data []byte, header zstd.Header) (length int, content uint64, err error) {
	const blockHeaderBytes, checksumBytes, rawBlock, repeatedByte = 3, 4, 0, 1
	end := int64(header.HeaderSize) + int64(header.SkippableSize)
	for last := header.Skippable; !last; {
		if end+blockHeaderBytes > int64(len(data)) {
			return 0, 0, io.ErrUnexpectedEOF
		}
		block := int64(data[end]) | int64(data[end+1])<<8 | int64(data[end+2])<<16
		encoded, decoded := block>>3, block>>3
		switch block >> 1 & 3 {
		case rawBlock:
		case repeatedByte:
			encoded = 1
		default:
			decoded = maxZstdBlockBytes
		}
		end, content, last = end+blockHeaderBytes+encoded, content+uint64(decoded), block&1 == 1
	}
	if header.HasCheckSum {
		end += checksumBytes
	}
	if end > int64(len(data)) {
		return 0, 0, io.ErrUnexpectedEOF
	}
	return int(end), content, nil
}
