package binding

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
)

// ErrBehind means that the bucket has moved on without this database.
var ErrBehind = fmt.Errorf("%w: the bucket holds newer writes than this database knows of, so the database is an "+
	"old backup, a copy, or a standby that was behind, and would give out used offsets again: point --postgres at "+
	"the cluster's own database or, if that is lost, run `varve restore` into an empty one", ErrMismatch)

const (
	// A broker that is already running waits this long for the bucket, and then goes by what it last saw there. That
	// lets it serve through an outage of the bucket.
	outageTimeout = time.Second
	// Old serials are deleted this many at a time, and at least this many stay.
	keptSerials = 32
)

// Checker keeps a database that is behind its bucket from writing to the bucket or deleting from it. Each bucket serial
// is recorded in Postgres before it is put in the bucket, so the cluster's own database always knows the bucket's
// newest, and an older copy does not. Any method may return ErrMismatch, on which a broker must stop.
type Checker struct {
	Marker
	// Adopting lets Check pass the marker of a later incarnation on which no broker has started. An adoption that was
	// interrupted leaves such a marker.
	Adopting bool
	bucket   bucket.Bucket
	serials  metadata.BucketSerialStore
	identity metadata.IdentityStore

	mu sync.Mutex
	// newest is the highest serial that has been seen in the bucket or put there.
	newest model.BucketSerial
	// recordedAt is when the database recorded the last serial that a check has looked up.
	recordedAt time.Time
	// floor is the serial number at which listings start. In a versioned bucket, the deleted serials below it would
	// make each listing slower.
	floor int64
}

// Config is what a Checker needs.
type Config struct {
	Marker   Marker
	Bucket   bucket.Bucket
	Serials  metadata.BucketSerialStore
	Identity metadata.IdentityStore
	// LastSeen is the LastSeenSerial of an earlier Checker for the same marker, if there was one.
	LastSeen model.BucketSerial
}

// NewChecker returns a checker that has not looked at the bucket yet.
func NewChecker(ctx context.Context, config Config) (*Checker, error) {
	floor, err := config.Serials.Lowest(ctx)
	return &Checker{
		Marker:   config.Marker,
		bucket:   config.Bucket,
		serials:  config.Serials,
		identity: config.Identity,
		newest:   config.LastSeen,
		floor:    floor,
	}, err
}

// LastSeenSerial returns the highest serial that the bucket is known to have had.
func (c *Checker) LastSeenSerial() model.BucketSerial {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.newest
}

func (c *Checker) noteSerial(serial model.BucketSerial) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.serialKey(serial) > c.serialKey(c.newest) {
		c.newest, c.floor = serial, max(c.floor, serial.Number)
	}
}

// listSerials checks the markers, and returns this incarnation's serials from a number on. The keys of serials sort
// before those of markers, so one listing gives both.
func (c *Checker) listSerials(ctx context.Context, from int64) ([]model.BucketSerial, error) {
	keys, err := list(ctx, c.bucket, Folder, c.serialKey(model.BucketSerial{Number: from}))
	if err != nil {
		return nil, err
	}
	markers, err := markersAmong(keys)
	if err != nil {
		return nil, err
	}
	if c.Adopting {
		markers = slices.DeleteFunc(markers, func(m Marker) bool { return m.Incarnation > c.Incarnation })
	}
	if err := c.checkAmong(markers); err != nil {
		return nil, err
	}
	var serials []model.BucketSerial
	for _, key := range keys {
		switch incarnation, serial, ok := parseSerialKey(key); {
		case ok && incarnation > c.Incarnation:
			return nil, ErrBehind
		case ok && incarnation == c.Incarnation:
			serials = append(serials, serial)
		}
	}
	return serials, nil
}

// refresh checks the markers and notes the newest serial.
func (c *Checker) refresh(ctx context.Context) error {
	c.mu.Lock()
	from := c.floor
	c.mu.Unlock()
	serials, err := c.listSerials(ctx, from)
	if len(serials) > 0 {
		c.noteSerial(serials[len(serials)-1])
	}
	return err
}

// NewestSerial returns the bucket's newest serial or, if the bucket does not answer at once, the newest that was seen
// there. It does not use Postgres, so it can be called while a connection is being opened.
func (c *Checker) NewestSerial(ctx context.Context) (model.BucketSerial, error) {
	ctx, cancel := context.WithTimeout(ctx, outageTimeout)
	defer cancel()
	if err := c.refresh(ctx); errors.Is(err, ErrMismatch) {
		return model.BucketSerial{}, err
	}
	return c.LastSeenSerial(), nil
}

// Check returns nil if the prefix belongs to this incarnation of the cluster, and the database is not behind it.
func (c *Checker) Check(ctx context.Context) error {
	if err := c.refresh(ctx); err != nil {
		return err
	}
	return c.requireKnown(ctx, c.LastSeenSerial())
}

// CheckThroughOutage is Check for a broker that has passed it before. It works while the bucket is down.
func (c *Checker) CheckThroughOutage(ctx context.Context) error {
	newest, err := c.NewestSerial(ctx)
	if err != nil {
		return err
	}
	return c.requireKnown(ctx, newest)
}

// requireKnown returns ErrBehind if the database has not recorded the serial.
func (c *Checker) requireKnown(ctx context.Context, serial model.BucketSerial) error {
	if serial.Number == 0 {
		return nil
	}
	age, known, err := c.serials.Age(ctx, serial)
	if err != nil {
		return err
	}
	if !known {
		return ErrBehind
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.recordedAt = time.Now().Add(-age)
	return nil
}

// BeforeCheckpoint checks the binding, and then puts a new serial in the bucket. From then on, no copy of the database
// that was taken before the call passes Check.
func (c *Checker) BeforeCheckpoint(ctx context.Context) error {
	if err := c.Check(ctx); err != nil {
		return err
	}
	_, err := c.publish(ctx)
	return err
}

// Announce checks the binding and puts a new serial in the bucket, for a broker that starts or stops. The newest serial
// then lists the brokers as they are. If another copy of the database has put a serial there meanwhile, this one gives
// way: it deletes its own, and returns ErrMismatch.
func (c *Checker) Announce(ctx context.Context) error {
	if err := c.Check(ctx); err != nil {
		return err
	}
	checked := c.LastSeenSerial()
	mine, err := c.publish(ctx)
	if err != nil {
		return err
	}
	serials, err := c.listSerials(ctx, checked.Number+1)
	for i := 0; err == nil && i < len(serials); i++ {
		err = c.requireKnown(ctx, serials[i])
	}
	if errors.Is(err, ErrMismatch) {
		return errors.Join(err, c.bucket.Delete(ctx, []string{c.serialKey(mine)}))
	}
	return err
}

// publish records a new serial and then puts it in the bucket. It must follow a Check, or a copy of the database could
// put its serial above those of the original.
func (c *Checker) publish(ctx context.Context) (model.BucketSerial, error) {
	serial, err := c.serials.Next(ctx)
	if err != nil {
		return serial, err
	}
	sessions, err := c.identity.OpenedSessions(ctx)
	if err != nil {
		return serial, err
	}
	if err := c.bucket.Put(ctx, c.serialKey(serial), bucket.BytesBody(encodeBrokers(sessions))); err != nil {
		return serial, err
	}
	c.noteSerial(serial)
	if serial.Number%keptSerials == 0 {
		// If this fails, the serials go with the next ones.
		_ = c.deleteSerialsBelow(ctx, serial.Number-keptSerials)
	}
	return serial, nil
}

// BeforeDeletes checks the binding before objects are deleted that have been garbage for grace. An older copy of the
// database may still need those objects, so the bucket must have a serial that no such copy knows. If the newest serial
// is too old for that, BeforeDeletes puts a new one there.
func (c *Checker) BeforeDeletes(ctx context.Context, grace time.Duration) error {
	if err := c.Check(ctx); err != nil {
		return err
	}
	c.mu.Lock()
	recent := time.Since(c.recordedAt) < grace-model.QueueingSlack
	c.mu.Unlock()
	if recent {
		return nil
	}
	_, err := c.publish(ctx)
	return err
}

func (c *Checker) deleteSerialsBelow(ctx context.Context, number int64) error {
	old, err := c.serials.ListBelow(ctx, number)
	if err != nil || len(old) == 0 {
		return err
	}
	keys := make([]string, len(old))
	for i, serial := range old {
		keys[i] = c.serialKey(serial)
	}
	if err := c.bucket.Delete(ctx, keys); err != nil {
		return err
	}
	return c.serials.Forget(ctx, old[len(old)-1].Number)
}
