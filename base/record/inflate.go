package record

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

const (
	windowBytes = 64 << 10
	// maxPooledBlockBytes keeps one large snappy block from staying in the pool.
	maxPooledBlockBytes = 2 << 20
	// ordinaryHistoryBytes is the most output that a decompressor keeps for all but rare batches. It is zstd's window
	// at level 19, and two of lz4's largest blocks.
	ordinaryHistoryBytes = 8 << 20
	// zstdBufferBytes is about what a zstd decoder takes besides its history.
	zstdBufferBytes = 1 << 20
	// maxSnappyRatio follows from the format: three bytes copy at most 64.
	maxSnappyRatio = 22
	// maxSnappyBlockBytes bounds a block, which can only be decompressed whole.
	maxSnappyBlockBytes = 128 << 20
)

// InflationBytes returns about the most memory that Validate needs to decompress data, which may be any bytes. It is 0
// for a batch that is not compressed.
func InflationBytes(data []byte) int {
	if len(data) < HeaderSize {
		return 0
	}
	switch Batch(data).Codec() {
	case Gzip:
		return 4 * windowBytes
	case LZ4:
		return ordinaryHistoryBytes + windowBytes
	case Zstd:
		_, history, _ := fitZstdWindows(data[HeaderSize:])
		if history > ordinaryHistoryBytes {
			return history + zstdBufferBytes + len(data)
		}
		// A pooled decoder may have kept this much from an earlier batch.
		return ordinaryHistoryBytes + windowBytes
	case Snappy:
		return largestSnappyBlock(data[HeaderSize:]) + windowBytes
	default:
		return 0
	}
}

// inflater is a reusable decompressor for one codec, with a window for its output.
type inflater struct {
	io.Reader
	codec  Codec
	input  bytes.Reader
	window []byte
	// large says that the inflater holds largeHistory.
	large bool

	gzip   *gzip.Reader
	lz4    *lz4.Reader
	zstd   *zstd.Decoder
	snappy snappyReader
}

var inflaters [Zstd + 1]sync.Pool

// largeHistory is held while a batch that needs more than ordinaryHistoryBytes is read. Each may need 128 MiB, and any
// number of requests can ask for one to be read.
var largeHistory sync.Mutex

// awaitTurn takes largeHistory if the inflater needs more than the ordinary history. release gives it back.
func (f *inflater) awaitTurn(history int) {
	if f.large = history > ordinaryHistoryBytes; f.large {
		largeHistory.Lock()
	}
}

func openInflater(codec Codec, compressed []byte, limit int) (*inflater, error) {
	if !codec.known() {
		return nil, fmt.Errorf("%w: %d", ErrCodec, codec)
	}
	f, ok := inflaters[codec].Get().(*inflater)
	if !ok {
		f = &inflater{codec: codec, window: make([]byte, windowBytes)}
	}
	f.input.Reset(compressed)
	var err error
	switch codec {
	case Gzip:
		err = f.startGzip()
	case LZ4:
		err = f.startLZ4(compressed)
	case Zstd:
		err = f.startZstd(compressed)
	default:
		f.awaitTurn(largestSnappyBlock(compressed))
		f.snappy.reset(compressed, limit)
		f.Reader = &f.snappy
	}
	if err != nil {
		f.release()
		return nil, decompressionError(err)
	}
	return f, nil
}

// release returns f to its pool, holding no reference to the batch and no large history.
func (f *inflater) release() {
	f.input.Reset(nil)
	f.snappy.reset(nil, 0)
	if f.large {
		f.Reader, f.zstd, f.large = nil, nil, false
		largeHistory.Unlock()
	}
	inflaters[f.codec].Put(f)
}

func (f *inflater) startGzip() error {
	if f.gzip == nil {
		f.gzip = new(gzip.Reader)
	}
	f.Reader = f.gzip
	return f.gzip.Reset(&f.input)
}

func (f *inflater) startLZ4(compressed []byte) error {
	const frameMagic, independentBlocks = "\x04\x22\x4d\x18", 0x20
	// The library also reads other forms of lz4, which Java consumers cannot, so those are refused here.
	flags, framed := bytes.CutPrefix(compressed, []byte(frameMagic))
	if !framed || len(flags) == 0 || flags[0]&independentBlocks == 0 {
		return errors.New("not an lz4 frame of independent blocks")
	}
	if f.lz4 == nil {
		f.lz4 = lz4.NewReader(nil)
	}
	f.lz4.Reset(&f.input)
	f.Reader = f.lz4
	return nil
}

func (f *inflater) startZstd(compressed []byte) error {
	fitted, history, err := fitZstdWindows(compressed)
	if err != nil {
		return err
	}
	f.awaitTurn(history)
	if f.zstd == nil {
		f.zstd, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindowBytes))
		mustAccept(err)
	}
	f.Reader = f.zstd
	f.input.Reset(fitted)
	return f.zstd.Reset(&f.input)
}

// snappyReader reads a raw snappy block, or the run of length-prefixed blocks that Java writes.
type snappyReader struct {
	input  []byte
	framed bool
	limit  int
	block  []byte
	unread []byte
}

const (
	javaSnappyMagic      = "\x82SNAPPY\x00"
	javaSnappyHeaderSize = len(javaSnappyMagic) + 8
)

func (r *snappyReader) reset(input []byte, limit int) {
	*r = snappyReader{input: input, limit: limit, block: r.block}
	r.framed = r.skipJavaHeader()
	if cap(r.block) > maxPooledBlockBytes {
		r.block = nil
	}
}

func (r *snappyReader) skipJavaHeader() bool {
	if len(r.input) < javaSnappyHeaderSize || !bytes.HasPrefix(r.input, []byte(javaSnappyMagic)) {
		return false
	}
	r.input = r.input[javaSnappyHeaderSize:]
	return true
}

func (r *snappyReader) Read(p []byte) (int, error) {
	for len(r.unread) == 0 {
		if len(r.input) == 0 {
			return 0, io.EOF
		}
		if err := r.decodeBlock(); err != nil {
			return 0, err
		}
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

// nextBlock returns a block and the size that it claims to decompress to.
func (r *snappyReader) nextBlock() (encoded []byte, size int, err error) {
	length := len(r.input)
	if r.framed {
		if length < 4 || int64(be.Uint32(r.input)) > int64(length-4) {
			return nil, 0, io.ErrUnexpectedEOF
		}
		length, r.input = int(be.Uint32(r.input)), r.input[4:]
	}
	encoded, r.input = r.input[:length], r.input[length:]
	size, err = snappy.DecodedLen(encoded)
	return encoded, size, err
}

// largestSnappyBlock returns the most that a block of compressed is decompressed to.
func largestSnappyBlock(compressed []byte) int {
	var r snappyReader
	largest := 0
	for r.reset(compressed, 0); len(r.input) > 0; {
		_, size, err := r.nextBlock()
		if err != nil {
			break
		}
		largest = max(largest, size)
	}
	return min(largest, maxSnappyRatio*len(compressed), maxSnappyBlockBytes)
}

func (r *snappyReader) decodeBlock() error {
	encoded, size, err := r.nextBlock()
	switch {
	case err != nil:
		return err
	case size > r.limit:
		return errDecompressedSize(int64(r.limit))
	case size > maxSnappyBlockBytes:
		return fmt.Errorf("%w: a snappy block takes more than %d bytes when decompressed",
			ErrTooLarge, maxSnappyBlockBytes)
	case size > maxSnappyRatio*len(encoded):
		return snappy.ErrCorrupt
	}
	// Decode would also take the S2 extensions, which no Kafka client reads.
	r.block, err = snappy.DecodeStrict(r.block[:cap(r.block)], encoded)
	r.unread = r.block
	return err
}

func errDecompressedSize(limit int64) error {
	return fmt.Errorf("%w: records take more than %d bytes when decompressed", ErrTooLarge, limit)
}

// decompressionError makes a decompressor's error an ErrInvalid. The CRC was good, so the producer wrote these bytes.
func decompressionError(err error) error {
	if errors.Is(err, ErrTooLarge) {
		return err
	}
	return fmt.Errorf("%w: cannot be decompressed: %w", ErrInvalid, err)
}
