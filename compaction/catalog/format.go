// Package catalog keeps in the bucket what its indexes do not say: topics,
// settings, log starts, group offsets, users and ACLs.
// docs/format/catalog.md specifies it.
package catalog

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"strings"

	"github.com/google/uuid"

	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/topicconfig"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/segment"
)

// Folder holds the catalogs.
const Folder = "catalog/"

const (
	magic        = "VCAT"
	version      = 1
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
	ErrNone = errors.New("there is no catalog under this bucket and prefix: give --bucket the URL that the brokers use; " +
		"a new cluster writes its first within one checkpoint interval of its first topic")
)

// Key returns a key that sorts after those of all earlier catalogs.
func Key(incarnation, serial int64, writer uuid.UUID) string {
	return fmt.Sprintf("%s%020d.%x%s", IncarnationPrefix(incarnation), serial, writer[:], suffix)
}

// IncarnationPrefix begins the keys of one incarnation's catalogs.
func IncarnationPrefix(incarnation int64) string { return fmt.Sprintf("%s%010d.", Folder, incarnation) }

// Encode returns a catalog's object.
func Encode(c metadata.Catalog) ([]byte, error) {
	text, err := json.Marshal(c)
	if err != nil {
		return nil, err
	}
	if len(text) > maxJSONBytes {
		return nil, fmt.Errorf("the catalog takes %d bytes, and the limit is %d: delete unused groups", len(text), maxJSONBytes)
	}
	return seal(text), nil
}

func seal(text []byte) []byte {
	object := bytes.NewBuffer(binary.BigEndian.AppendUint16([]byte(magic), version))
	// Neither call can fail on a buffer.
	zipper := gzip.NewWriter(object)
	_, _ = zipper.Write(text)
	_ = zipper.Close()
	return binary.BigEndian.AppendUint32(object.Bytes(), crc32.Checksum(object.Bytes(), segment.Castagnoli))
}

// Decode reads a catalog's object.
func Decode(object []byte) (metadata.Catalog, error) {
	c, err := decode(object)
	if err != nil {
		return metadata.Catalog{}, fmt.Errorf("%w: %w", ErrUnreadable, err)
	}
	return c, nil
}

func decode(object []byte) (c metadata.Catalog, err error) {
	end := len(object) - checksumSize
	if end < headerSize || string(object[:len(magic)]) != magic {
		return c, fmt.Errorf("it does not begin with %q", magic)
	}
	intact := crc32.Checksum(object[:end], segment.Castagnoli) == binary.BigEndian.Uint32(object[end:])
	if got := binary.BigEndian.Uint16(object[len(magic):]); got != version {
		err = fmt.Errorf("it has format version %d, and this Varve reads version %d", got, version)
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
	// To skip a field of a later Varve could restore a cluster without its ACLs.
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&c); err != nil {
		return c, err
	}
	return c, validate(c)
}

func validate(c metadata.Catalog) error {
	ids, names := map[metadata.TopicID]bool{}, map[string]bool{}
	for _, t := range c.Topics {
		if err := topicconfig.ValidateName(t.Name); err != nil {
			return err
		}
		if ids[t.ID] || names[t.Name] || len(t.Partitions) == 0 || len(c.TieredEnds[t.ID]) != len(t.Partitions) {
			return fmt.Errorf("topic %q is listed twice, or with the wrong number of partitions", t.Name)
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

// Newest reads the bucket's newest catalog. It never falls back on an older
// one, which could bring back what has been deleted.
func Newest(ctx context.Context, b bucket.Bucket) (metadata.Catalog, error) {
	for missing := ""; ; {
		keys, err := Keys(ctx, b)
		if err != nil {
			return metadata.Catalog{}, err
		}
		if len(keys) == 0 {
			return metadata.Catalog{}, ErrNone
		}
		key := keys[len(keys)-1]
		object, err := b.Get(ctx, key)
		if errors.Is(err, bucket.ErrNotFound) && key != missing {
			missing = key // A newer one has replaced it.
			continue
		}
		if err != nil {
			return metadata.Catalog{}, err
		}
		c, err := Decode(object)
		if err != nil && len(keys) > 1 && !errors.Is(err, errNewer) {
			return c, fmt.Errorf("%q: %w; to use the one before it and lose the changes in between, move it out of the bucket", key, err)
		} else if err != nil {
			return c, fmt.Errorf("%q: %w", key, err)
		}
		return c, nil
	}
}
