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
	// A broker that is already running waits this long for the bucket, and then
	// goes by what it last saw there, so that it serves through a bucket outage.
	outageTimeout = time.Second
	// Old serials are deleted this many at a time, and at least this many stay.
	keptSerials = 32
)

// Guard keeps a database that is behind its bucket from writing to it or
// deleting from it. Each serial is recorded in Postgres before it is put in the
// bucket, so the cluster's own database always knows the bucket's newest. The
// methods may return ErrMismatch, on which a broker must stop.
type Guard struct {
	Marker
	// Adopting lets Check pass the marker of a later incarnation on which no broker
	// has started, which is what an interrupted adoption leaves.
	Adopting bool
	store    *metadata.Database

	mu sync.Mutex
	// newest is the highest serial that has been seen in the bucket or put there.
	newest model.BucketSerial
	// recordedAt is when the database recorded the newest serial that it was asked about.
	recordedAt time.Time
	// floor is a serial number below which the bucket need not be listed. In a
	// versioned bucket, the deleted serials would make each listing slower.
	floor int64
}

// NewGuard returns the guard of a store. seen is the result of an earlier
// guard's Newest for the same marker, or the zero value.
func NewGuard(ctx context.Context, store *metadata.Database, marker Marker, seen model.BucketSerial) (*Guard, error) {
	floor, err := store.Serials.LowestSerial(ctx)
	return &Guard{Marker: marker, store: store, newest: seen, floor: floor}, err
}

// Newest returns the highest serial that the bucket is known to have had.
func (g *Guard) Newest() model.BucketSerial {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.newest
}

func (g *Guard) saw(serial model.BucketSerial) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.serialKey(serial) > g.serialKey(g.newest) {
		g.newest, g.floor = serial, max(g.floor, serial.Number)
	}
}

// listSerials checks the markers, and returns this incarnation's serials from a
// number on. The serials sort before the markers, so one listing gives both.
func (g *Guard) listSerials(ctx context.Context, b bucket.Bucket, from int64) ([]model.BucketSerial, error) {
	keys, err := list(ctx, b, Folder, g.serialKey(model.BucketSerial{Number: from}))
	if err != nil {
		return nil, err
	}
	markers, err := markersAmong(keys)
	if err != nil {
		return nil, err
	}
	if g.Adopting {
		markers = slices.DeleteFunc(markers, func(m Marker) bool { return m.Incarnation > g.Incarnation })
	}
	if err := g.checkAmong(markers); err != nil {
		return nil, err
	}
	var serials []model.BucketSerial
	for _, key := range keys {
		switch incarnation, serial, ok := parseSerialKey(key); {
		case ok && incarnation > g.Incarnation:
			return nil, ErrBehind
		case ok && incarnation == g.Incarnation:
			serials = append(serials, serial)
		}
	}
	return serials, nil
}

// look checks the markers and notes the newest serial.
func (g *Guard) look(ctx context.Context, b bucket.Bucket) error {
	g.mu.Lock()
	from := g.floor
	g.mu.Unlock()
	serials, err := g.listSerials(ctx, b, from)
	if len(serials) > 0 {
		g.saw(serials[len(serials)-1])
	}
	return err
}

// Look returns the bucket's newest serial or, if the bucket does not answer at
// once, the newest that was seen there. It does not use the store.
func (g *Guard) Look(ctx context.Context, b bucket.Bucket) (model.BucketSerial, error) {
	ctx, cancel := context.WithTimeout(ctx, outageTimeout)
	defer cancel()
	if err := g.look(ctx, b); errors.Is(err, ErrMismatch) {
		return model.BucketSerial{}, err
	}
	return g.Newest(), nil
}

// Check returns nil if the prefix belongs to this incarnation of the cluster,
// and the database is not behind it.
func (g *Guard) Check(ctx context.Context, b bucket.Bucket) error {
	if err := g.look(ctx, b); err != nil {
		return err
	}
	return g.requireKnown(ctx, g.Newest())
}

// CheckThroughOutage is Check for a broker that has passed it before. It does not need the bucket.
func (g *Guard) CheckThroughOutage(ctx context.Context, b bucket.Bucket) error {
	newest, err := g.Look(ctx, b)
	if err != nil {
		return err
	}
	return g.requireKnown(ctx, newest)
}

func (g *Guard) requireKnown(ctx context.Context, serial model.BucketSerial) error {
	if serial.Number == 0 {
		return nil
	}
	age, known, err := g.store.Serials.SerialAge(ctx, serial)
	if err != nil {
		return err
	}
	if !known {
		return ErrBehind
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.recordedAt = time.Now().Add(-age)
	return nil
}

// Publish tells the bucket that the database has come this far. From then on,
// no copy of the database that was taken before the call passes Check. Call
// Check first, or a copy would put its serial above the original's.
func (g *Guard) Publish(ctx context.Context, b bucket.Bucket) error {
	_, err := g.publish(ctx, b)
	return err
}

// Announce checks and publishes for a broker that starts or stops, so that the
// newest serial lists the brokers as they are. If another copy of the database
// has put a serial in between, this one gives way and takes its own back.
func (g *Guard) Announce(ctx context.Context, b bucket.Bucket) error {
	if err := g.Check(ctx, b); err != nil {
		return err
	}
	checked := g.Newest()
	mine, err := g.publish(ctx, b)
	if err != nil {
		return err
	}
	serials, err := g.listSerials(ctx, b, checked.Number+1)
	for i := 0; err == nil && i < len(serials); i++ {
		err = g.requireKnown(ctx, serials[i])
	}
	if errors.Is(err, ErrMismatch) {
		return errors.Join(err, b.Delete(ctx, []string{g.serialKey(mine)}))
	}
	return err
}

func (g *Guard) publish(ctx context.Context, b bucket.Bucket) (model.BucketSerial, error) {
	serial, err := g.store.Serials.NextSerial(ctx)
	if err != nil {
		return serial, err
	}
	sessions, err := g.store.Identity.OpenedSessions(ctx)
	if err != nil {
		return serial, err
	}
	if err := b.Put(ctx, g.serialKey(serial), bucket.BytesBody(encodeBrokers(sessions))); err != nil {
		return serial, err
	}
	g.saw(serial)
	if serial.Number%keptSerials == 0 {
		// What this leaves behind goes with the next batch.
		_ = g.deleteSerialsBelow(ctx, b, serial.Number-keptSerials)
	}
	return serial, nil
}

// BeforeDeletes follows a Check, and sees to it that no copy of the database
// which still needs the objects to be deleted will pass one. They have been
// garbage for grace, so a serial that is younger than that already does.
func (g *Guard) BeforeDeletes(ctx context.Context, b bucket.Bucket, grace time.Duration) error {
	g.mu.Lock()
	recent := time.Since(g.recordedAt) < grace-model.QueueingSlack
	g.mu.Unlock()
	if recent {
		return nil
	}
	return g.Publish(ctx, b)
}

func (g *Guard) deleteSerialsBelow(ctx context.Context, b bucket.Bucket, number int64) error {
	old, err := g.store.Serials.SerialsBelow(ctx, number)
	if err != nil || len(old) == 0 {
		return err
	}
	keys := make([]string, len(old))
	for i, serial := range old {
		keys[i] = g.serialKey(serial)
	}
	if err := b.Delete(ctx, keys); err != nil {
		return err
	}
	return g.store.Serials.ForgetSerials(ctx, old[len(old)-1].Number)
}
