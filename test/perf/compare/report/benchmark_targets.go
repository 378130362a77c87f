package report

import "slices"

const (
	benchPackage       = "test/perf/bench"
	clusterPackage     = "test/system/cluster"
	integrationPackage = "test/integration"

	failures, others = "failures", "benchmarks"
)

var withinMemory = upTo(memoryTargetMiB)

// Benchmarks are those that the page shows, in its order.
var Benchmarks = []Benchmark{
	{
		Name: "ProduceStall", Package: clusterPackage, Time: "1x", section: failures,
		about: "The longest wait of a Java producer on default settings, at 1 MB/s over 100 partitions.",
		readings: slices.Concat(stallReadings("direct", ""), stallReadings("haproxy", ", behind HAProxy"), []line{
			reading("`kill -9` and a restart of the only broker", "alone", "kill-and-restart-ms", noTarget),
		}),
	},
	{
		Name: "BucketOutage", Package: clusterPackage, Time: "1x", Further: true, section: failures,
		about: "A record's longest time from producer to consumer, at 5 MB/s, while the bucket is down for 60 s.",
		readings: []line{
			reading("The bucket refuses requests", "refusing", "stall-ms", upTo(2000)),
			reading("The bucket ignores requests", "silent", "stall-ms", upTo(2000)),
		},
	},
	{
		Name: "TenThousandPartitions", Package: clusterPackage, Time: "1x", Further: true, section: failures,
		about: "Three brokers lead 10,000 partitions.",
		readings: []line{
			reading("Creating them", Varve, "create-s", upTo(10)),
			reading("Taking over a dead broker's share", Varve, "takeover-s", upTo(10)),
			reading("A broker's peak memory", Varve, "peak-MiB", withinMemory),
			reading("Requests to the bucket while idle", Varve, "idle-requests", upTo(0)),
		},
	},
	{
		Name: "WideReplay", Package: benchPackage, Time: "1x", section: others,
		about: "A topic is read from packs, with each GET 30 ms away. The light one has 1.7 MB over 500 partitions, " +
			"and its GETs stand beside the number of its packs. The heavy one has 512 MB over 1,000.",
		readings: []line{
			reading("Light, by a consumer: GETs", "light", "consumer-GETs", timesAtMost(3)).against("light", "packs"),
			reading("Light, by `varve replay`: GETs", "light", "replay-GETs", timesAtMost(3)).against("light", "packs"),
			reading("Heavy, by a consumer", "heavy", "consumer-MB/s", noLessThan(300)),
			reading("Heavy, by a consumer: GETs", "heavy", "consumer-GETs", noTarget),
			reading("Heavy, by `varve replay`", "heavy", "replay-MB/s", noLessThan(300)),
			reading("Heavy, by `varve replay`: GETs", "heavy", "replay-GETs", noTarget),
		},
	},
	{
		Name: "WideSeek", Package: benchPackage, Time: "1x", section: others,
		about:    "A broker that has just started looks up one time in 5,000 partitions, with each GET 30 ms away.",
		readings: []line{reading("Time", Varve, "seek-ms", noTarget), reading("GETs", Varve, "GETs", noTarget)},
	},
	{
		Name: "ManyPacks", Package: benchPackage, Time: "1x", Further: true, section: others,
		about: "A bucket holds 100,000 segments in 2,000 packs, with each GET 30 ms away.",
		readings: []line{
			reading("`varve replay`, to its first record", Varve, "first-record-ms", noTarget),
			reading("`varve restore`", Varve, "restore-ms", noTarget),
		},
	},
	{
		Name: "HeldSnapshot", Package: benchPackage, Time: "1x", Flags: []string{"-hold", "30s"}, section: others,
		about: "Light traffic at the end of a snapshot that Postgres holds for 30 s, beside its times before. " +
			"The target is for 10 minutes.",
		readings: snapshotReadings(noTarget),
	},
	{
		Name: "HeldSnapshot-10m", Package: benchPackage, Time: "1x", Flags: []string{"-hold", "10m"}, Further: true,
		section:  others,
		about:    "Light traffic in the last minute of a snapshot that Postgres holds for 10, beside its times before.",
		readings: snapshotReadings(timesAtMost(1.5)),
	},
	{
		Name: "OffsetCommitBesideTransactions", Package: benchPackage, Time: "3s", section: others,
		about: "A group commits offsets while 100 producers commit one-record transactions, beside its times alone. " +
			"A test holds such a transaction to four round trips to Postgres in series.",
		readings: []line{
			reading("5 transactions a second each: p50", "paced", "offset-commit-p50-ms", noTarget).
				against("alone", "offset-commit-p50-ms"),
			reading("As fast as they can: p50", "unpaced", "offset-commit-p50-ms", noTarget).
				against("alone", "offset-commit-p50-ms"),
			reading("As fast as they can: transactions a second", "unpaced", "transactions/s", noTarget),
		},
	},
	{
		Name: "SmallTransaction", Package: benchPackage, Time: "200x", section: others,
		about: "A transaction writes one record to each of three brokers. Times are medians, from its beginning.",
		readings: []line{
			reading("Classic: committed", "classic", "commit-p50-ms", noTarget),
			reading("Classic: seen by a `read_committed` consumer", "classic", "visible-p50-ms", noTarget),
			reading("v2: committed", "v2", "commit-p50-ms", noTarget),
			reading("v2: seen by a `read_committed` consumer", "v2", "visible-p50-ms", noTarget),
		},
	},
	{
		Name: "ManyTopics", Package: benchPackage, Time: "3x", Further: true, section: others,
		about: "One request to a cluster of 10,000 topics, with one broker and Postgres 2 ms away.",
		readings: []line{
			reading("Create 1,000 topics", Varve, "create-ms", upTo(2000)),
			reading("Add a partition to each of 1,000", Varve, "grow-ms", noTarget),
			reading("Change a setting of 1,000", Varve, "alter-ms", noTarget),
			reading("Delete 200", Varve, "delete-ms", noTarget),
			reading("Create one", Varve, "create-one-ms", noTarget),
		},
	},
	{
		Name: "Commits", Package: integrationPackage, Time: "3s", Further: true, section: others,
		about:    "100 groups commit offsets, each with one request in flight.",
		readings: []line{reading("Commits a second", Varve, "commits/s", noTarget)},
	},
	{
		Name: "Settle", Package: integrationPackage, Time: "2x", Further: true, section: others,
		about: "200 franz-go consumers start and settle on 200 partitions, with no initial delay.",
		readings: []line{
			reading("Classic, eager", "eager", "s/settle", noTarget),
			reading("Classic, cooperative", "cooperative", "s/settle", noTarget),
			reading("KIP-848 with `uniform`", "uniform", "s/settle", noTarget),
			reading("KIP-848 with `range`", "range", "s/settle", noTarget),
		},
	},
	{
		Name: "Quotas", Package: benchPackage, Time: "1x", Further: true, section: others,
		about: "A greedy client runs into its quota, beside a neighbour that has none.",
		readings: []line{
			reading("Its write rate divided by the quota", Varve, "produced/quota", noTarget),
			reading("Its read rate divided by the quota", Varve, "fetched/quota", noTarget),
			reading("The neighbour's p50, beside its p50 alone", Varve, "neighbour-beside-p50-ms", noTarget).
				against(Varve, "neighbour-alone-p50-ms"),
		},
	},
	{
		Name: "BesideStalledConnections", Package: benchPackage, Time: "200x", Further: true, section: others,
		about: "A record goes to a consumer beside 2,000 stalled connections.",
		readings: []line{
			reading("Records of 1 KiB, p99", "1KiB", "p99-ms", noTarget),
			reading("Records of 512 KiB, p99", "512KiB", "p99-ms", noTarget),
		},
	},
	{
		Name: "BesideWaitingConsumers", Package: benchPackage, Time: "25s", Further: true, section: others,
		about: "A producer runs beside 10,000 consumers that each wait on 100 idle partitions.",
		readings: []line{
			reading("Waiting 5 s: the broker's peak memory", "5s", "peak-MiB", withinMemory),
			reading("Waiting 5 s: the broker's cores", "5s", "cores", noTarget),
			reading("Waiting 5 s: the producer's p99", "5s", "p99-ms", noTarget),
			reading("Waiting 500 ms: the broker's peak memory", "500ms", "peak-MiB", withinMemory),
			reading("Waiting 500 ms: the broker's cores", "500ms", "cores", noTarget),
			reading("Waiting 500 ms: the producer's p99", "500ms", "p99-ms", noTarget),
		},
	},
	{
		Name: "ShortLivedProducers", Package: benchPackage, Time: "1x", Further: true, section: others,
		about: "20,000 idempotent producers each write once to 100 partitions.",
		readings: []line{
			reading("The broker's peak memory", Varve, "peak-MiB", withinMemory),
			reading("The broker's processor time for a later checkpoint", Varve, "checkpoint-cpu-ms", noTarget),
		},
	},
	{
		Name: "ColdReplay", Package: benchPackage, Time: "1x", Further: true, section: others,
		about: "One consumer reads 4 GiB from the delayed bucket, beside its rate from the broker's disk.",
		readings: []line{
			reading("1 partition", "partitions=1", "cold-MB/s", timesAtLeast(0.5)).against("partitions=1", "hot-MB/s"),
			reading("1 partition, peak memory", "partitions=1", "peak-MiB", withinMemory),
			reading("16 partitions", "partitions=16", "cold-MB/s", timesAtLeast(0.5)).
				against("partitions=16", "hot-MB/s"),
			reading("16 partitions, peak memory", "partitions=16", "peak-MiB", withinMemory),
		},
	},
	{
		Name: "ManySegments", Package: benchPackage, Time: "1x", Further: true, section: others,
		about: "A broker has a million segments, beside one that has a thousand. The bucket is delayed.",
		readings: []line{
			reading("Start-up", "rows=1000000", "start-ms", timesAtMost(2)).against("rows=1000", "start-ms"),
			reading("A seek by offset", "rows=1000000", "seek-offset-ms", timesAtMost(2)).
				against("rows=1000", "seek-offset-ms"),
			reading("A seek by time", "rows=1000000", "seek-time-ms", timesAtMost(2)).
				against("rows=1000", "seek-time-ms"),
		},
	},
	{
		Name: "KeyCompaction", Package: benchPackage, Time: "1x", Further: true, section: others,
		about: "A broker compacts 10 million keys, beside 1 million. The bucket is delayed.",
		readings: []line{
			reading("One pass", "keys=10000000", "compact-s", timesAtMost(12)).against("keys=1000000", "compact-s"),
			reading("Peak memory", "keys=10000000", "peak-MiB", withinMemory),
		},
	},
	{
		Name: "YearOfTrickle", Package: "compaction/plan", Time: "1x", Further: true, section: others,
		about: "The merge planner alone simulates 10 partitions that each get 100 bytes to 1 KiB a minute.",
		readings: []line{
			reading("Segments after a year", Varve, "rows", noTarget),
			reading("Objects after a year", Varve, "objects", noTarget),
			reading("Times that a byte is rewritten", Varve, "rewrites/byte", noTarget),
		},
	},
}

func stallReadings(sub Side, where string) []line {
	return []line{
		reading("A clean restart"+where, sub, "restart-ms", upTo(1000)),
		reading("`kill -9`"+where, sub, "kill-ms", upTo(1000)),
		reading("`kill -9` and a restart at once"+where, sub, "kill-and-restart-ms", upTo(1000)),
		reading("`kill -9` with the bucket down"+where, sub, "kill-bucket-down-ms", upTo(1000)),
	}
}

func snapshotReadings(median goal) []line {
	return []line{
		reading("Acknowledgement, p50", Varve, "held-p50-ms", median).against(Varve, "before-p50-ms"),
		reading("Acknowledgement, p99", Varve, "held-p99-ms", noTarget).against(Varve, "before-p99-ms"),
	}
}
