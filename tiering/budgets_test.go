package tiering_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/tiering"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
	"github.com/varvelog/varve/tiering/journal"
	"github.com/varvelog/varve/tiering/segment"
)

func numbered(count, size int) []string {
	values := make([]string, count)
	for i := range values {
		values[i] = fmt.Sprintf("%06d", i) + strings.Repeat("x", size-6)
	}
	return values
}

func (n *node) hotFiles() []string {
	files, err := filepath.Glob(filepath.Join(n.dataDir, "varve-hot", "*"))
	n.must(err)
	return files
}

func (n *node) diskBytes() (total int64) {
	for _, file := range n.hotFiles() {
		if info, err := os.Stat(file); err == nil {
			total += info.Size()
		}
	}
	return total
}

// fill appends values until the log pushes back, and returns the receipts.
func (n *node) fill(values []string) (receipts []journal.Receipt) {
	n.t.Helper()
	defer n.log.Flush()
	for _, value := range values {
		batch := recordtest.Values(value)
		receipt, err := n.partition(0).Append(cancelled(), batch, n.request(journal.Large), tiering.Unchecked)
		if errors.Is(err, tiering.ErrBacklogged) {
			return receipts
		}
		n.must(err)
		receipts = append(receipts, receipt)
	}
	n.fatalf("the log took all %d batches", len(values))
	return nil
}

func TestLightTrafficCausesNoPut(t *testing.T) {
	f := newFixture(t)
	n := f.lead(1)
	values := numbered(100, 1000)
	n.write(0, values...)
	n.expect(0, values...)
	if calls := f.Bucket.Calls(); len(calls) > 0 {
		t.Errorf("the bucket was asked %v", calls)
	}
}

func TestInlineRateOfZeroKeepsRecordsOutOfPostgres(t *testing.T) {
	f := newFixture(t)
	f.lead(1, throughBucket).write(0, "a", "b")
	inline, pointers := f.Int(`SELECT count(data) FROM journal`), f.Int(`SELECT count(objects) FROM journal`)
	if inline != 0 || pointers != 2 {
		t.Errorf("%d rows hold bytes and %d a key", inline, pointers)
	}
}

func TestCostDoesNotGrowWithPartitions(t *testing.T) {
	const partitions = 200
	f := newFixture(t)
	n := f.lead(partitions)
	n.write(0, "loaded")
	// All that arrives during one commit goes in the next.
	busy := n.postgres.HoldStatement(journalCommit)
	last, err := n.send(0, recordtest.Values("first"))
	f.must(err)
	busy.Await()
	for index := range int32(partitions) {
		last, err = n.send(index, recordtest.Values("a"))
		f.must(err)
	}
	busy.Release()
	f.must(last.Wait(f.ctx()))
	if rows := f.Int(`SELECT count(*) FROM journal`); rows != 3 {
		t.Errorf("three flushes left %d journal rows", rows)
	}
	f.must(n.log.Checkpoint(f.ctx()))
	if puts, rows := f.Bucket.Count(buckettest.Put), f.Int(`SELECT count(*) FROM journal`); puts != 2 || rows != 0 {
		t.Errorf("a checkpoint took %d PUTs and left %d journal rows, want a pack, its index and no rows", puts, rows)
	}
	n.replace().expect(partitions-1, "a")
}

func TestQuietClientDoesNotQueueBehindUploads(t *testing.T) {
	f := newFixture(t)
	n := f.lead(1, func(s *tiering.Settings) { s.InlineRate = 64 << 10 })
	upload := holdCalls(func(call buckettest.Call) bool { return call.Op == buckettest.Put })
	f.Bucket.Before(upload.hook)
	values := numbered(16, 1<<20)
	other := journal.Request{Sender: &journal.Sender{}, Class: journal.Large}
	heavy, err := n.partition(0).Append(f.ctx(), recordtest.Values(values...), other, tiering.Unchecked)
	f.must(err)
	<-upload.reached
	n.write(0, "quiet")
	if heavy.Wait(cancelled()) == nil {
		t.Fatal("a batch far over the inline budget committed without its upload")
	}
	upload.release()
	f.must(heavy.Wait(f.ctx()))
	n.expect(0, append([]string{"quiet"}, values...)...)
}

func TestHeavyFlushGoesInlineWhileTheBucketIsDown(t *testing.T) {
	f := newFixture(t)
	n := f.lead(1, func(s *tiering.Settings) { s.InlineRate = 4 << 20 })
	f.Bucket.Before(func(context.Context, buckettest.Call) error { return errInjected })
	values := numbered(1, 1<<20)
	n.write(0, values...)
	if f.Bucket.Count(buckettest.Put) == 0 {
		t.Error("the flush was not heavy enough to try the bucket")
	}
	n.replace().expect(0, values...)
}

func TestBufferPushesBackAndDropsNothing(t *testing.T) {
	const buffer, size = 1 << 20, 100_000
	f := newFixture(t)
	n := f.lead(1, func(s *tiering.Settings) { s.BufferBytes = buffer })
	stalled := n.postgres.HoldStatement(journalCommit)
	values := numbered(20, size)
	receipts := n.fill(values)
	if held := len(receipts) * size; held > buffer || held < buffer/2 {
		t.Errorf("a buffer of %d bytes took %d", buffer, held)
	}
	stalled.Release()
	n.write(0, values[len(receipts):]...)
	n.expect(0, values...)
}

func TestDiskBudgetIsKept(t *testing.T) {
	const budget, size = 4 << 20, 100_000
	f := newFixture(t)
	n := f.lead(1, func(s *tiering.Settings) { s.DiskBytes, s.InlineRate = budget, 1<<30 })
	values := numbered(200, size)
	check := func() {
		t.Helper()
		if used := n.diskBytes(); used > budget {
			t.Fatalf("the hot files take %d bytes of a budget of %d", used, budget)
		}
	}

	// With no checkpoint nothing can be evicted, so the log must push back.
	upload := holdCalls(indexPutOf(n))
	f.Bucket.Before(upload.hook)
	taken := 0
	for receipts := n.fill(values); len(receipts) > 0; receipts = n.fill(values[taken:]) {
		taken += len(receipts)
		f.must(receipts[len(receipts)-1].Wait(f.ctx()))
		check()
	}
	upload.release()
	for _, value := range values[taken:] {
		n.write(0, value)
		check()
	}
	n.expect(0, values...)
	if f.Bucket.Count(buckettest.Read) == 0 {
		t.Error("evicted records were not read from the bucket")
	}
}

func TestDamagedHotSegmentIsRebuilt(t *testing.T) {
	for name, damage := range map[string]func(data []byte) []byte{
		"a flipped bit": func(data []byte) []byte { data[len(data)-2] ^= 1; return data },
		// The checksum does not cover a batch's base offset.
		"a wrong offset": func(data []byte) []byte { data[7] ^= 1; return data },
		"cut short":      func(data []byte) []byte { return data[:len(data)/2] },
	} {
		for _, finder := range []string{"fetch", "checkpoint"} {
			t.Run(name+" met by a "+finder, func(t *testing.T) {
				f := newFixture(t)
				n := f.lead(1)
				n.write(0, "a", "b")
				file := n.hotFiles()[0]
				data, err := os.ReadFile(file)
				f.must(err)
				f.must(os.WriteFile(file, damage(data), 0o600))

				if finder == "checkpoint" {
					f.must(n.log.Checkpoint(f.ctx()))
				} else {
					_, err := n.partition(0).Read(f.ctx(), tiering.Position{}, 1<<20)
					if err == nil || errors.Is(err, tiering.ErrOutOfRange) {
						t.Fatalf("reading damaged bytes gave %v", err)
					}
				}
				n.write(0, "c")
				n.expect(0, "a", "b", "c")
				f.must(n.log.Checkpoint(f.ctx()))
				n.replace().expect(0, "a", "b", "c")
			})
		}
	}
}

func TestDiskThatRefusesWritesLosesNothing(t *testing.T) {
	f := newFixture(t)
	n := f.lead(1)
	obstacle := filepath.Join(n.dataDir, "varve-hot")
	f.must(os.WriteFile(obstacle, nil, 0o600))
	n.write(0, "a", "b")
	n.expect(0, "a", "b")
	if !n.logged.Has("local disk") {
		t.Error("the disk's failure was not logged")
	}
	f.must(n.log.Checkpoint(f.ctx()))

	f.must(os.Remove(obstacle))
	n.write(0, "c")
	n.expect(0, "a", "b", "c")
	if n.diskBytes() == 0 {
		t.Error("the disk is not used again")
	}
}

func TestCheckpointFreesTheJournalAndAnIdleLogSendsNothing(t *testing.T) {
	const interval = 10 * time.Millisecond
	f := newFixture(t)
	n := f.lead(2, throughBucket, func(s *tiering.Settings) { s.CheckpointInterval = interval })
	n.write(0, "a", "b")
	brokertest.Eventually(t, "the journal is trimmed", func() bool {
		return f.Int(`SELECT (SELECT count(*) FROM journal) + (SELECT count(*) FROM journal_objects)`) == 0
	})
	f.must(n.collect())
	for object, err := range f.Bucket.List(f.ctx(), segment.JournalFolder, "") {
		t.Errorf("the bucket still holds %q (%v)", object.Key, err)
	}

	before := f.Bucket.Calls()
	for range 5 {
		// An idle log trims the journal once in each interval.
		trim := n.postgres.HoldStatement("DELETE FROM journal")
		trim.Await()
		trim.Release()
	}
	if after := f.Bucket.Calls(); !slices.Equal(before, after) {
		t.Errorf("an idle log asked the bucket %v", after[len(before):])
	}
}

func TestAHotReadLeavesOutALargeBatchThatCannotFit(t *testing.T) {
	n := newFixture(t).lead(1)
	n.write(0, numbered(4, 400<<10)...)
	batches, err := n.partition(0).Read(n.ctx(), tiering.Position{}, 1<<20)
	n.must(err)
	defer batches.Release()
	if size := batches.Size(); size < 800<<10 || batches.Held() != size {
		t.Errorf("%d bytes were read to return %d, want two batches and no more", batches.Held(), size)
	}
}
