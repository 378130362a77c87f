package metrics

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"
)

// MaxLags is how many pairs of a group and a topic get a series of their own.
const MaxLags = 1000

const maxGroupLabelBytes = 200

// Census is the metrics of the whole cluster, such as consumer lag. They are read from Postgres, by one broker.
type Census struct {
	// Failed says that there are no figures, except perhaps for Vacuum.
	Failed bool
	// Lags are the MaxLags largest lags. OtherLags is the number of the remaining ones, and OtherLag their sum.
	Lags                []Lag
	OtherLags, OtherLag int64

	CompactionBacklog, OverdueGarbage, StoredBytes int64
	// Vacuum is read on its own, since a journal that is not vacuumed can make the rest fail. It may be nil.
	Vacuum *Vacuum
}

// Vacuum says whether Postgres can remove the journal's deleted rows.
type Vacuum struct {
	// Blocked is how long each kind of holder has prevented that.
	Blocked      map[string]time.Duration
	JournalBytes int64
}

// Lag is how many offsets a group is behind in a topic.
type Lag struct {
	// Group is a group id, which need not be valid UTF-8.
	Group, Topic string
	Offsets      int64
}

type censusGauges struct{ success, lag, compaction, garbage, stored, vacuum, journal sampled }

func newCensusGauges(s section) censusGauges {
	return censusGauges{
		success: s.sampledGauge("varve_census_success",
			"1 if the broker that reports these figures has them, and 0 if Postgres has not given them in time."),
		lag: s.sampledGauge("varve_consumer_lag_offsets",
			"Offsets between a group's commits and the ends of the logs, summed over the topic's partitions "+
				"in which it has committed. Deleted records are left out.", "group", "topic"),
		compaction: s.sampledGauge("varve_compaction_backlog_partitions",
			"Partitions that are due to be merged, trimmed or compacted."),
		garbage: s.sampledGauge("varve_overdue_garbage_objects",
			"Objects that have waited out --gc-grace and are not deleted yet."),
		stored: s.sampledGauge("varve_stored_bytes",
			"Bytes of the objects that hold segments. Indexes, the journal and garbage are left out."),
		vacuum: s.sampledGauge("varve_vacuum_blocked_seconds",
			"How far back Postgres must keep the journal's deleted rows. The holder is transaction (such as that of "+
				"pg_dump), prepared_transaction, standby or replication_slot. It counts at most from this broker's "+
				"first report.", "holder"),
		journal: s.sampledGauge("varve_journal_table_bytes",
			"Bytes that the journal takes in Postgres, with its indexes, its deleted rows and its free space."),
	}
}

// WatchCensus has each scrape call read, which returns nil if another broker reports.
func (s *Set) WatchCensus(read func() *Census) { s.readCensus = read }

func (g censusGauges) sample(emit emitter, census *Census, names Names) {
	if census == nil || names == nil {
		return
	}
	if v := census.Vacuum; v != nil {
		emit(g.journal, float64(v.JournalBytes))
		for holder, blocked := range v.Blocked {
			emit(g.vacuum, blocked.Seconds(), holder)
		}
	}
	if emit(g.success, oneIf(!census.Failed)); census.Failed {
		return
	}
	emit(g.compaction, float64(census.CompactionBacklog))
	emit(g.garbage, float64(census.OverdueGarbage))
	emit(g.stored, float64(census.StoredBytes))
	// A group may be named like another's label, and a repeated series fails a scrape.
	lags := make(map[[2]string]int64, len(census.Lags))
	for _, lag := range census.Lags {
		lags[[2]string{groupLabel(names.Group(lag.Group)), names.Topic(lag.Topic)}] += lag.Offsets
	}
	for labels, offsets := range lags {
		emit(g.lag, float64(offsets), labels[:]...)
	}
	if census.OtherLags > 0 {
		emit(g.lag, float64(census.OtherLag), Other, Other)
	}
}

// groupLabel shortens a name that is too long or is not UTF-8, and adds a hash of it.
func groupLabel(group string) string {
	if len(group) <= maxGroupLabelBytes && utf8.ValidString(group) {
		return group
	}
	hash := sha256.Sum256([]byte(group))
	return fmt.Sprintf("%s~%x", strings.ToValidUTF8(group[:min(len(group), maxGroupLabelBytes)], "?"), hash[:4])
}
