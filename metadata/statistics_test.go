package metadata

import (
	"context"
	"maps"
	"net/url"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/base/testkit/pgtest"
	"github.com/varvelog/varve/metadata/model"
)

const holdSnapshotSQL = `BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1`

// connect returns a way to run statements on a new connection, which lasts until the test ends.
func connect(t *testing.T, address string) func(sql string) {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), address)
	must.Succeed(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return func(sql string) {
		t.Helper()
		_, err := conn.Exec(t.Context(), sql)
		must.Succeed(t, err)
	}
}

func TestAPlainRoleSeesWhatHoldsBackVacuum(t *testing.T) {
	t.Parallel()
	server := pgtest.StartServer(t, map[string]string{
		"fsync": "off", "autovacuum": "off", "max_prepared_transactions": "1", "hot_standby_feedback": "on",
		"wal_receiver_status_interval": "1s",
	})
	address, err := url.Parse(server.URL(t))
	must.Succeed(t, err)
	here, elsewhere := connect(t, address.String()), connect(t, server.URL(t))
	here(`CREATE ROLE plain LOGIN PASSWORD 'plain'; GRANT ALL ON SCHEMA public TO plain`)
	plain := *address
	plain.User = url.UserPassword("plain", "plain")
	store, err := Open(t.Context(), plain.String())
	must.Succeed(t, err)
	defer store.Close()

	// old returns the holders of ids from before the call.
	old := func() []string {
		_, err := store.Transactions.NewProducerID(t.Context())
		must.Succeed(t, err)
		v, err := store.Statistics.ReadVacuum(t.Context())
		if err != nil || v.JournalBytes == 0 {
			t.Fatalf("read %+v, %v", v, err)
		}
		maps.DeleteFunc(v.Oldest, func(_ string, id uint32) bool { return id >= v.Next })
		return slices.Sorted(maps.Keys(v.Oldest))
	}
	for _, c := range []struct {
		run        func(string)
		hold, free string
		want       []string
	}{
		{here, `SELECT 1`, `SELECT 1`, nil},
		{here, holdSnapshotSQL, `ROLLBACK`, []string{model.HolderTransaction}},
		{elsewhere, holdSnapshotSQL, `ROLLBACK`, nil},
		{elsewhere, `BEGIN; SELECT pg_current_xact_id()`, `ROLLBACK`, []string{model.HolderTransaction}},
		{here, `BEGIN; PREPARE TRANSACTION 'x'`, `ROLLBACK PREPARED 'x'`, []string{model.HolderPrepared}},
	} {
		c.run(c.hold)
		if got := old(); !slices.Equal(got, c.want) {
			t.Errorf("after %s the holders are %v, want %v", c.hold, got, c.want)
		}
		c.run(c.free)
	}

	// A standby reports in its own time.
	await := func(holder string) {
		for deadline := time.Now().Add(time.Minute); !slices.Equal(old(), []string{holder}); {
			if time.Sleep(20 * time.Millisecond); time.Now().After(deadline) {
				t.Fatalf("the holders are %v, want %s", old(), holder)
			}
		}
	}
	standby := server.StartStandby(server.Addr())
	address.Host = standby.Addr()
	connect(t, address.String())(holdSnapshotSQL)
	await(model.HolderStandby)
	here(`SELECT pg_create_physical_replication_slot('slot')`)
	onStandby := connect(t, address.String())
	onStandby(`ALTER SYSTEM SET primary_slot_name = 'slot'`)
	onStandby(`SELECT pg_reload_conf()`)
	await(model.HolderSlot)
}

func TestStatisticsSkipTheJournalsDeadRows(t *testing.T) {
	t.Parallel()
	f := newGroupFixture(t)
	f.store(f.write(1, 0, "Stable"))
	connect(t, f.config.ConnString())(holdSnapshotSQL)
	const deadRows = 5 * journalStartMargin
	add := func(rows, size int, partition, end int64) {
		_, err := f.pool.Exec(t.Context(), `
INSERT INTO journal (session, format, partition_ids, base_offsets, end_offsets, sizes, data)
SELECT gen_random_uuid(), 1, ARRAY[$3::bigint], '{0}', ARRAY[$4::bigint], '{1}', repeat('x', $2)::bytea
  FROM generate_series(1, $1::int)`, rows, size, partition, end)
		f.ok(err)
	}
	expectEnd := func(want int64) {
		t.Helper()
		census, err := f.Statistics.TakeCensus(t.Context(), time.Hour)
		f.ok(err)
		partitions, err := f.Statistics.ReadPartitions(t.Context(), []int64{2}, true)
		if err != nil || partitions[2].HighWatermark != want || census.Lags[0].Offsets != want {
			t.Fatalf("the lags are %v and the partitions %v, %v, want the end %d", census.Lags, partitions, err, want)
		}
	}
	// A row that is still needed is found behind any number of dead ones.
	add(1, 1, 2, 7)
	add(deadRows, 1, 1, 0)
	f.exec(`DELETE FROM journal WHERE partition_ids = '{1}'`)
	expectEnd(7)
	expectEnd(7)

	f.exec(`UPDATE partitions SET tiered_end = 7 WHERE id = 2`)
	add(1, 1, 2, 9)
	f.exec(`ANALYZE journal`)
	expectEnd(9)
	var pages int
	var plans []struct {
		Plan struct {
			Hit  int `json:"Shared Hit Blocks"`
			Read int `json:"Shared Read Blocks"`
		}
	}
	f.ok(f.pool.QueryRow(t.Context(), `SELECT relpages FROM pg_class WHERE oid = 'journal'::regclass`).Scan(&pages))
	f.ok(f.pool.QueryRow(t.Context(), `EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) `+largestLagsSQL,
		f.journalStart.Load(), 10).Scan(&plans))
	if used := plans[0].Plan.Hit + plans[0].Plan.Read; used == 0 || used > pages/3 {
		t.Errorf("the census reads %d pages, and the journal has %d", used, pages)
	}
}
