package metadata

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/varvelog/varve/metadata/model"
)

// save makes one change, which must match its row.
func (f *groupFixture) save(change model.TransactionChange) error {
	saved, err := f.Transactions.Save(f.t.Context(), change)
	if err == nil && saved[0] == nil {
		return model.ErrTransactionChanged
	}
	return err
}

// otherBroker returns the fixture as another broker has it, with connections of its own.
func (f *groupFixture) otherBroker() *groupFixture {
	other := *f
	var err error
	other.Database, err = Open(f.t.Context(), f.config.ConnString())
	f.ok(err)
	f.t.Cleanup(other.Close)
	return &other
}

// awaitLockWaits returns once so many statements have ended or wait for a lock.
func (f *groupFixture) awaitLockWaits(want int, ended chan error) {
	for waiting := 0; waiting+len(ended) < want; {
		f.ok(f.pool.QueryRow(f.t.Context(), `
SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`).Scan(&waiting))
	}
}

// stagingFixture writes one offset of one group, by plain commits and in transactions.
type stagingFixture struct {
	*groupFixture
	number int64
}

func (f *stagingFixture) nextWrite() model.ShardWrite {
	f.number++
	return model.ShardWrite{Shard: f.shard, Number: f.number}
}

// transaction returns the row of a transactional id, which it creates if need be.
func (f *stagingFixture) transaction(id string) model.Transaction {
	t, err := f.Transactions.Read(f.t.Context(), id)
	f.ok(err)
	if t.Version > 0 {
		return t
	}
	f.ok(f.Transactions.Create(f.t.Context(), t))
	return f.transaction(id)
}

// step returns the statement that words such as "A stages 10" describe.
func (f *stagingFixture) step(words string) func() error {
	ctx, fields := f.t.Context(), strings.Fields(words)
	offset, _ := strconv.ParseInt(fields[len(fields)-1], 10, 64)
	at := []model.GroupOffset{{Topic: f.topic, Partition: 1, Offset: offset}}
	w, save := f.nextWrite(), f.save
	switch fields[1] {
	case "stages":
		change := model.TransactionChange{Transaction: f.transaction(fields[0]), Group: oddGroup, AddOffsets: at}
		change.Phase = model.PhaseOngoing
		return func() error { return save(change) }
	case "commits", "aborts":
		change := model.TransactionChange{Transaction: f.transaction(fields[0]), Decides: true}
		change.Phase = map[string]model.Phase{"commits": model.PhaseCommitted, "aborts": model.PhaseAborted}[fields[1]]
		return func() error { return save(change) }
	case "writes":
		commit := model.OffsetCommit{GroupOffset: at[0], Group: oddGroup, Shard: w.Shard}
		write := model.GroupWrite{Number: w.Number, Commits: []model.OffsetCommit{commit}}
		return func() error { _, err := f.Groups.Write(ctx, write); return err }
	case "deletes":
		if fields[2] == "group" {
			return func() error { _, err := f.Groups.Delete(ctx, w, oddGroup); return err }
		}
		return func() error { return f.Offsets.Delete(ctx, w, oddGroup, at) }
	case "expires":
		return func() error { return f.Offsets.Expire(ctx, w, oddGroup, -time.Hour, nil) }
	case "moves":
		f.shard.Epoch, f.number = f.shard.Epoch+1, 0
		return func() error {
			_, err := f.pool.Exec(ctx, `UPDATE group_shards SET leader_epoch = $1`, f.shard.Epoch)
			return err
		}
	default:
		return func() error { return fmt.Errorf("no such step: %s", words) }
	}
}

// play starts from no offsets, and runs the steps of a history in turn.
func (f *stagingFixture) play(history string) {
	f.t.Helper()
	f.exec(`DELETE FROM group_offsets; DELETE FROM transaction_offsets`)
	for words := range strings.SplitSeq(history, ", ") {
		f.ok(f.step(words)())
	}
}

// offset returns the group's offset, or -1.
func (f *stagingFixture) offset() int64 {
	offsets, err := f.Offsets.Fetch(f.t.Context(), model.OffsetQuery{Group: oddGroup})
	f.ok(err)
	if len(offsets[0]) == 0 {
		return -1
	}
	return offsets[0][0].Offset
}

func TestTheLaterWriteOfAnOffsetStays(t *testing.T) {
	t.Parallel()
	f := &stagingFixture{groupFixture: newGroupFixture(t)}
	for history, want := range map[string]int64{
		"A stages 10, client writes 20, A commits":                                   20,
		"A stages 20, client writes 10, A commits":                                   10,
		"client writes 10, A stages 5, client writes 10, A commits":                  10,
		"client writes 20, A stages 10, A commits":                                   10,
		"client writes 20, A stages 10, A aborts":                                    20,
		"A stages 10, A commits, client writes 5":                                    5,
		"A stages 10, client writes 20, A stages 15, A commits":                      15,
		"client writes 5, A stages 10, shard moves, client writes 20, A commits":     20,
		"client writes 5, shard moves, A stages 10, A commits":                       10,
		"A stages 10, B stages 20, A commits":                                        10,
		"A stages 10, B stages 20, A commits, B commits":                             20,
		"A stages 10, B stages 20, B commits, A commits":                             20,
		"A stages 10, B stages 20, B aborts, A commits":                              10,
		"A stages 10, B stages 20, A stages 30, A commits, B commits":                30,
		"A stages 10, B stages 20, B commits, A stages 30, A commits":                30,
		"A stages 10, client writes 20, B stages 30, B commits, A commits":           30,
		"A stages 10, B stages 20, client writes 30, B commits, A commits":           30,
		"A stages 1, A commits, A stages 2, A commits, B stages 3, B commits":        3,
		"A stages 10, client writes 20, coordinator expires offsets, A commits":      20,
		"A stages 10, client writes 20, A commits, coordinator expires offsets":      -1,
		"A stages 10, client deletes offset, A commits":                              -1,
		"client writes 5, A stages 10, client deletes group, A commits":              -1,
		"A stages 10, client deletes offset, client writes 20, A commits":            20,
		"client writes 5, A stages 10, client deletes offset, A stages 7, A commits": 7,
	} {
		if f.play(history); f.offset() != want {
			t.Errorf("%s: the offset is %d, want %d", history, f.offset(), want)
		}
	}
}

// Both statements have taken their snapshots before either has written the offset.
func TestOffsetWritesThatOverlapKeepTheirOrder(t *testing.T) {
	t.Parallel()
	f := &stagingFixture{groupFixture: newGroupFixture(t)}
	brokers := []*groupFixture{f.groupFixture, f.otherBroker()}
	for _, tc := range []struct {
		before, one, other string
		want               int64
	}{
		{"A stages 10", "A commits", "client writes 20", 20},
		{"A stages 10, B stages 20", "A commits", "B commits", 20},
		{"A stages 10", "A commits", "client deletes offset", -1},
		{"A stages 10", "A commits", "client deletes group", -1},
	} {
		for _, order := range [][]string{{tc.one, tc.other}, {tc.other, tc.one}} {
			f.play(tc.before)
			// A new offset waits for its topic's row, and a deletion for the staged one.
			obstacle, err := f.pool.Begin(t.Context())
			f.ok(err)
			_, err = obstacle.Exec(t.Context(), `SELECT FROM topics, transaction_offsets FOR UPDATE`)
			f.ok(err)
			ended := make(chan error, len(order))
			for i, words := range order {
				f.groupFixture = brokers[i]
				statement := f.step(words)
				go func() { ended <- statement() }()
				f.awaitLockWaits(i+1, ended)
			}
			f.ok(errors.Join(obstacle.Rollback(t.Context()), <-ended, <-ended))
			if got := f.offset(); got != tc.want {
				t.Errorf("%s, then %q at once: the offset is %d, want %d", tc.before, order, got, tc.want)
			}
		}
	}
}

func TestAGroupWithOnlyAStagedOffsetCanBeDeleted(t *testing.T) {
	t.Parallel()
	f := &stagingFixture{groupFixture: newGroupFixture(t)}
	f.play("A stages 10")
	_, err := f.Groups.Read(t.Context(), oddGroup)
	f.ok(err)
	if found, err := f.Groups.Delete(t.Context(), f.nextWrite(), oddGroup); !found {
		t.Errorf("the group was not found: %v", err)
	}
	if unstable, err := f.Transactions.UnstableOffsets(t.Context(), oddGroup); len(unstable) > 0 || err != nil {
		t.Errorf("the deleted group still waits for %v (%v)", unstable, err)
	}
}
