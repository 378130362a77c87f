package importer

import (
	"testing"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/testkit/must"
)

func TestVerifyTellsCompactionFromADifference(t *testing.T) {
	f := newFixture(t)
	cases := map[string]struct {
		plain     bool
		change    func(*fakeLog)
		compacted int64
		differs   string
	}{
		"replaced":  {change: func(l *fakeLog) { l.compact(0) }, compacted: 1},
		"deleted":   {change: func(l *fakeLog) { l.compact(1, 6) }, compacted: 2},
		"aborted":   {change: func(l *fakeLog) { l.compact(3, 4) }, compacted: 2},
		"retention": {change: func(l *fakeLog) { l.start = 6 }},
		"replaced-since": {change: func(l *fakeLog) {
			l.add(keyed("c=2"))
			l.compact(2)
		}, compacted: 1, differs: "the copy lacks offset 8"},
		"tombstone-missed": {
			change:    func(l *fakeLog) { l.compact(2) },
			compacted: 1, differs: "deleted the key of the record at offset 2",
		},
		"plain": {
			plain: true, change: func(l *fakeLog) { l.compact(0) }, differs: "the source lacks the record at offset 0",
		},
		"changed": {change: func(l *fakeLog) {
			l.truncate(7)
			l.add(keyed("z=other"))
		}, differs: "the records at offset 7 differ"},
		"truncated": {plain: true, change: func(l *fakeLog) { l.truncate(7) }, differs: "the source has lost offset 7"},
	}
	logs := map[string]*fakeLog{}
	for name, c := range cases {
		settings := compacted
		if c.plain {
			settings = nil
		}
		logs[name] = f.create(name, 1, settings)[0]
		f.add(logs[name], keyed("a=1", "b=1", "c=1"), transactional(9, "d"), record.Marker(9, 0, false, 1),
			keyed("a=2", "b"), keyed("z=1"))
	}
	must.Succeed(t, f.copyOnce())
	f.kafka.change(func() {
		for name, c := range cases {
			c.change(logs[name])
		}
	})
	for _, got := range must.Get(f.importer().Verify(t.Context(), 0, ignoreProgress))(t) {
		want := cases[got.Name]
		must.Equal(t, got.Name+": compacted", want.compacted, got.Compacted)
		must.Equal(t, got.Name+": differs", want.differs != "", len(got.Differences) > 0)
		requireText(t, got.Name, got.Differences, want.differs)
	}
}

func TestCompactionOfTheLastCopiedBatchDoesNotStopThePartition(t *testing.T) {
	f := newFixture(t)
	logs := f.create("prices", 2, compacted)
	for _, log := range logs {
		f.add(log, keyed("z=1"), keyed("a=1", "b=1"))
	}
	must.Succeed(t, f.copyOnce())
	f.kafka.change(func() {
		logs[0].add(keyed("b=2"))
		logs[0].compact(2)
		logs[1].add(keyed("a=2", "b=2"))
		logs[1].compact(1, 2)
	})
	must.Succeed(t, f.copyOnce())
	must.Equal(t, "verify", Verification{Name: "prices", Records: 6, Compacted: 3, Differences: []string{}},
		f.verify("prices"))
}

func TestVerifyReadsPastAGapBeforeAnOpenTransaction(t *testing.T) {
	f := newFixture(t)
	log := f.create("prices", 1, compacted)[0]
	f.kafka.change(func() {
		log.add(keyed("a=1"), keyed("b"), transactional(9, "open"))
		log.compact(1)
	})
	must.Succeed(t, f.copyOnce())
	must.Equal(t, "verify", Verification{Name: "prices", Records: 2, Differences: []string{}}, f.verify("prices"))
}
