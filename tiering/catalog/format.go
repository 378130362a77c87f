// Package catalog keeps a copy in the bucket of the state that segments and their indexes do not hold: topics,
// settings, log starts, group offsets, users and ACLs. With it, a lost database can be rebuilt from the bucket alone.
//
// writer.go decides when to write a catalog, and format.go encodes and finds them, as docs/format/catalog.md specifies.
package catalog

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"strings"

	"github.com/google/uuid"
	"github.com/klauspost/compress/gzip"

	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/metadata/topicconfig"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/segment"
)

// Folder holds the catalogs.
const Folder = "catalog/"

const (
	magic        = "VCAT"
	version      = 2
	firstVersion = 1
	suffix       = ".catalog"
	headerSize   = len(magic) + 2
	checksumSize = 4
	maxJSONBytes = 1 << 30
)

var (
	// ErrUnreadable means that bytes are not a catalog that this version can read.
	ErrUnreadable = errors.New("unreadable catalog")
	errNewer      = errors.New("use a later release")
	// ErrNone means that the bucket holds no catalog.
	ErrNone = errors.New("there is no catalog under this bucket and prefix: give --bucket the URL that the brokers " +
		"use; a new cluster writes its first within one checkpoint interval of its first topic")
)

// Key returns the key of a catalog. Keys sort by incarnation and then by catalog serial, so the newest is last.
func Key(incarnation, catalogSerial int64, writer uuid.UUID) string {
	return fmt.Sprintf("%s%020d.%x%s", IncarnationPrefix(incarnation), catalogSerial, writer[:], suffix)
}

// IncarnationPrefix begins the keys of one incarnation's catalogs.
func IncarnationPrefix(incarnation int64) string { return fmt.Sprintf("%s%010d.", Folder, incarnation) }

// Encode returns a catalog's object.
func Encode(c model.Catalog) ([]byte, error) {
	var object bytes.Buffer
	offsets := c.Offsets
	c.Offsets = nil
	err := encode(&object, c, func(add func(model.CatalogOffset) error) error {
		for _, o := range offsets {
			if err := add(o); err != nil {
				return err
			}
		}
		return nil
	})
	return object.Bytes(), err
}

// encode writes a catalog's object. The group offsets can be most of it, so they come one at a time from eachOffset.
func encode(object io.Writer, c model.Catalog, eachOffset func(add func(model.CatalogOffset) error) error) error {
	text, err := newObjectWriter(object, version)
	if err != nil {
		return err
	}
	values := json.NewEncoder(text)
	if err := values.Encode(c); err != nil {
		return err
	}
	if err := eachOffset(func(o model.CatalogOffset) error { return values.Encode(o) }); err != nil {
		return err
	}
	return text.Close()
}

// objectWriter compresses the JSON that is written to it, and puts a catalog's header and checksum around it.
type objectWriter struct {
	object   io.Writer
	checksum hash.Hash32
	zipper   *gzip.Writer
	size     int
}

func newObjectWriter(object io.Writer, version uint16) (*objectWriter, error) {
	checksum := crc32.New(segment.Castagnoli)
	checked := io.MultiWriter(object, checksum)
	_, err := checked.Write(binary.BigEndian.AppendUint16([]byte(magic), version))
	return &objectWriter{object: object, checksum: checksum, zipper: gzip.NewWriter(checked)}, err
}

func (s *objectWriter) Write(text []byte) (int, error) {
	if s.size += len(text); s.size > maxJSONBytes {
		return 0, fmt.Errorf("the catalog passes its limit of %d bytes: delete unused groups", maxJSONBytes)
	}
	return s.zipper.Write(text)
}

func (s *objectWriter) Close() error {
	if err := s.zipper.Close(); err != nil {
		return err
	}
	_, err := s.object.Write(s.checksum.Sum(nil))
	return err
}

// Decode reads a catalog's object.
func Decode(object []byte) (model.Catalog, error) {
	c, err := decode(object)
	if err != nil {
		return model.Catalog{}, fmt.Errorf("%w: %w", ErrUnreadable, err)
	}
	return c, nil
}

func decode(object []byte) (c model.Catalog, err error) {
	end := len(object) - checksumSize
	if end < headerSize || string(object[:len(magic)]) != magic {
		return c, fmt.Errorf("it does not begin with %q", magic)
	}
	intact := crc32.Checksum(object[:end], segment.Castagnoli) == binary.BigEndian.Uint32(object[end:])
	if got := binary.BigEndian.Uint16(object[len(magic):]); got < firstVersion || got > version {
		err = fmt.Errorf("it has format version %d, and this Varve reads versions %d to %d", got, firstVersion, version)
		if intact && got > version {
			err = fmt.Errorf("%w: %w", err, errNewer)
		}
		return c, err
	}
	if !intact {
		return c, errors.New("its checksum does not match")
	}
	text, err := gzip.NewReader(bytes.NewReader(object[headerSize:end]))
	if err != nil {
		return c, err
	}
	decoder := json.NewDecoder(io.LimitReader(text, maxJSONBytes))
	// A field of a later release must not be skipped, or a cluster might be restored without its ACLs.
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&c); err != nil {
		return c, err
	}
	// Version 1 has its offsets within the first value, and nothing after it.
	for {
		var o model.CatalogOffset
		if err := decoder.Decode(&o); errors.Is(err, io.EOF) {
			return c, validate(c)
		} else if err != nil {
			return c, err
		}
		c.Offsets = append(c.Offsets, o)
	}
}

func validate(c model.Catalog) error {
	ids, names := map[model.TopicID]bool{}, map[string]bool{}
	for _, t := range c.Topics {
		if err := topicconfig.ValidateName(t.Name); err != nil {
			return err
		}
		if ids[t.ID] || names[t.Name] || len(t.Partitions) == 0 || len(c.TieredEnds[t.ID]) != len(t.Partitions) {
			return fmt.Errorf("topic %q is listed twice, or with the wrong number of partitions", t.Name)
		}
		if i := t.Import; i != nil && !i.Changing() && !i.Is(model.Importing) && !i.Is(model.Promoted) {
			return fmt.Errorf("the import of topic %q has the unknown state %q", t.Name, i.State)
		}
		ids[t.ID], names[t.Name] = true, true
	}
	for _, a := range c.ACLs {
		if err := a.Validate(); err != nil {
			return err
		}
	}
	for _, credential := range c.Credentials {
		if err := credential.CheckMechanism(); err != nil {
			return err
		}
	}
	for _, o := range c.Offsets {
		if !ids[o.Topic] {
			return fmt.Errorf("group %q has an offset in a topic that is not listed", o.Group)
		}
	}
	return nil
}

// Keys returns the keys of the bucket's catalogs, oldest first.
func Keys(ctx context.Context, b bucket.Bucket) ([]string, error) {
	var keys []string
	for object, err := range b.List(ctx, Folder, "") {
		if err != nil {
			return nil, err
		}
		if strings.HasSuffix(object.Key, suffix) {
			keys = append(keys, object.Key)
		}
	}
	return keys, nil
}

// Read reads the catalog at key.
func Read(ctx context.Context, b bucket.Bucket, key string) (model.Catalog, error) {
	object, err := b.Get(ctx, key)
	if err != nil {
		return model.Catalog{}, err
	}
	c, err := Decode(object)
	if err != nil {
		return c, fmt.Errorf("%q: %w", key, err)
	}
	return c, nil
}

// Newest reads the bucket's newest catalog. If that is unreadable it does not fall back on an older one, which could
// bring back what has been deleted.
func Newest(ctx context.Context, b bucket.Bucket) (model.Catalog, error) {
	_, c, err := NewestWithKey(ctx, b)
	return c, err
}

// NewestWithKey is Newest, and also returns that catalog's key.
func NewestWithKey(ctx context.Context, b bucket.Bucket) (string, model.Catalog, error) {
	for missing := ""; ; {
		keys, err := Keys(ctx, b)
		if err != nil {
			return "", model.Catalog{}, err
		}
		if len(keys) == 0 {
			return "", model.Catalog{}, ErrNone
		}
		key := keys[len(keys)-1]
		c, err := Read(ctx, b, key)
		if errors.Is(err, bucket.ErrNotFound) && key != missing {
			missing = key // A newer one has replaced it.
			continue
		}
		if errors.Is(err, ErrUnreadable) && len(keys) > 1 && !errors.Is(err, errNewer) {
			err = fmt.Errorf("%w; to use the one before it and lose the changes in between, "+
				"move it out of the bucket", err)
		}
		return key, c, err
	}
}
