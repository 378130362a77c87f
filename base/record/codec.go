package record

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy/xerial"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// Codec is how a batch's records are compressed. The numbers are Kafka's.
type Codec int8

// The codecs that Kafka defines.
const (
	None   Codec = 0
	Gzip   Codec = 1
	Snappy Codec = 2
	LZ4    Codec = 3
	Zstd   Codec = 4
)

var codecNames = []string{None: "none", Gzip: "gzip", Snappy: "snappy", LZ4: "lz4", Zstd: "zstd"}

func (c Codec) known() bool { return c >= None && c <= Zstd }

// String returns the name that Kafka's settings use.
func (c Codec) String() string {
	if !c.known() {
		return fmt.Sprintf("codec %d", int8(c))
	}
	return codecNames[c]
}

// ParseCodec is the inverse of String, in either case.
func ParseCodec(name string) (Codec, error) {
	i := slices.Index(codecNames, strings.ToLower(name))
	if i < 0 {
		return None, fmt.Errorf("%w %q: use one of %s", ErrCodec, name, strings.Join(codecNames, ", "))
	}
	return Codec(i), nil
}

type compressor interface {
	io.WriteCloser
	Reset(io.Writer)
}

var (
	gzipWriters = sync.Pool{New: func() any { return gzip.NewWriter(nil) }}
	lz4Writers  = sync.Pool{New: func() any {
		w := lz4.NewWriter(nil)
		mustAccept(w.Apply(lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false)))
		return w
	}}
	zstdWriters = sync.Pool{New: func() any {
		w, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20))
		mustAccept(err)
		return w
	}}
)

// mustAccept panics if a library refuses options that are constants of this package.
func mustAccept(err error) {
	if err != nil {
		panic(err)
	}
}

func appendCompressed(dst []byte, codec Codec, records []byte) ([]byte, error) {
	switch codec {
	case None:
		return append(dst, records...), nil
	case Gzip:
		return appendThrough(&gzipWriters, dst, records)
	case Snappy:
		return append(dst, xerial.Encode(nil, records)...), nil
	case LZ4:
		return appendThrough(&lz4Writers, dst, records)
	case Zstd:
		return appendThrough(&zstdWriters, dst, records)
	default:
		return nil, fmt.Errorf("%w: %d", ErrCodec, codec)
	}
}

func appendThrough(pool *sync.Pool, dst, records []byte) ([]byte, error) {
	out := bytes.NewBuffer(dst)
	w := pool.Get().(compressor)
	defer pool.Put(w)
	w.Reset(out)
	_, err := w.Write(records)
	if err = errors.Join(err, w.Close()); err != nil {
		return nil, fmt.Errorf("compress records: %w", err)
	}
	return out.Bytes(), nil
}
