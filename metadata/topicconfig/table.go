package topicconfig

import "math"

// maxMessageBytesLimit is the highest value of max.message.bytes.
const maxMessageBytesLimit = 64 << 20

const maxLong = "9223372036854775807"

// settings has every public topic setting of Apache Kafka 4.4, with Kafka's type and default, sorted by name. Only the
// default of retention.ms differs.
var settings = []Setting{
	{
		Name: "cleanup.policy", Type: List, Default: "delete", Support: Honoured,
		values: cleanupPolicies, BrokerName: "log.cleanup.policy",
		Doc: "What happens to old records: delete drops them by age or size, compact keeps the last of each key, " +
			"and an empty list keeps everything.",
	},
	{
		Name: "compression.gzip.level", Type: Int, Default: "-1", Support: NoEffect,
		values: gzipLevel, BrokerName: "compression.gzip.level",
		Doc: "Batches are stored as the producer compressed them.",
	},
	{
		Name: "compression.lz4.level", Type: Int, Default: "9", Support: NoEffect,
		values: between(1, 17), BrokerName: "compression.lz4.level",
		Doc: "Batches are stored as the producer compressed them.",
	},
	{
		Name: "compression.type", Type: String, Default: "producer", Support: NoEffect,
		values: oneOf("producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"), BrokerName: "compression.type",
		Doc: "Batches are stored as the producer compressed them. Set compression.type on the producer instead.",
	},
	{
		Name: "compression.zstd.level", Type: Int, Default: "3", Support: NoEffect,
		values: between(-131072, 22), BrokerName: "compression.zstd.level",
		Doc: "Batches are stored as the producer compressed them.",
	},
	{
		Name: "delete.retention.ms", Type: Long, Default: "86400000", Support: Honoured,
		values: atLeast(0), BrokerName: "log.cleaner.delete.retention.ms",
		Doc: "How long a tombstone stays readable after compaction has first passed over it.",
	},
	{
		Name: "errors.deadletterqueue.group.enable", Type: Boolean, Default: "false", Support: Refused,
		values: trueOrFalse,
		Doc:    "Varve has no share groups, so nothing would write to a dead-letter topic.",
	},
	{
		Name: "file.delete.delay.ms", Type: Long, Default: "60000", Support: NoEffect,
		values: atLeast(0), BrokerName: "log.segment.delete.delay.ms",
		Doc: "The broker's --gc-grace sets how long an unused object is kept.",
	},
	{
		Name: "flush.messages", Type: Long, Default: maxLong, Support: NoEffect,
		values: atLeast(1), BrokerName: "log.flush.interval.messages",
		Doc: "Every record is durable before it is acknowledged.",
	},
	{
		Name: "flush.ms", Type: Long, Default: maxLong, Support: NoEffect,
		values: atLeast(0), BrokerName: "log.flush.interval.ms",
		Doc: "Every record is durable before it is acknowledged.",
	},
	{
		Name: "follower.replication.throttled.replicas", Type: List, Default: "", Support: NoEffect,
		values: replicaList,
		Doc:    "There are no replicas to copy.",
	},
	{
		Name: "index.interval.bytes", Type: Int, Default: "4096", Support: NoEffect,
		values: between(0, math.MaxInt32), BrokerName: "log.index.interval.bytes",
		Doc: "Varve chooses the spacing of index entries.",
	},
	{
		Name: "leader.replication.throttled.replicas", Type: List, Default: "", Support: NoEffect,
		values: replicaList,
		Doc:    "There are no replicas to copy.",
	},
	{
		Name: "local.retention.bytes", Type: Long, Default: "-2", Support: NoEffect,
		values: atLeast(-2), BrokerName: "log.local.retention.bytes",
		Doc: "Local disk is a cache with one budget for the whole broker.",
	},
	{
		Name: "local.retention.ms", Type: Long, Default: "-2", Support: NoEffect,
		values: atLeast(-2), BrokerName: "log.local.retention.ms",
		Doc: "Local disk is a cache with one budget for the whole broker.",
	},
	{
		Name: "max.compaction.lag.ms", Type: Long, Default: maxLong, Support: Honoured,
		values: atLeast(1), BrokerName: "log.cleaner.max.compaction.lag.ms",
		Doc: "The age at which a record makes its partition due for compaction, whatever the dirty ratio.",
	},
	{
		Name: "max.decompressed.message.bytes", Type: Int, Default: "2147483639", Support: Refused,
		values: between(1, 2147483639), BrokerName: "max.decompressed.message.bytes",
		Doc: "Varve bounds the decompressed size of a whole batch, and has no limit for one record.",
	},
	{
		Name: "max.message.bytes", Type: Int, Default: "1048588", Support: Honoured,
		values: between(0, maxMessageBytesLimit), BrokerName: "message.max.bytes",
		Doc: "The largest batch that a producer may send, measured after compression.",
	},
	{
		Name: "message.timestamp.after.max.ms", Type: Long, Default: "3600000", Support: Honoured,
		values: atLeast(0), BrokerName: "log.message.timestamp.after.max.ms",
		Doc: "How far ahead of the broker's clock a record's CreateTime may be.",
	},
	{
		Name: "message.timestamp.before.max.ms", Type: Long, Default: maxLong, Support: Honoured,
		values: atLeast(0), BrokerName: "log.message.timestamp.before.max.ms",
		Doc: "How far behind the broker's clock a record's CreateTime may be.",
	},
	{
		Name: "message.timestamp.type", Type: String, Default: "CreateTime", Support: Honoured,
		values: oneOf("CreateTime", "LogAppendTime"), BrokerName: "log.message.timestamp.type",
		Doc: "Whether a record carries the producer's time or the time at which the broker appended it.",
	},
	{
		Name: "min.cleanable.dirty.ratio", Type: Double, Default: "0.5", Support: Honoured,
		values: fraction, BrokerName: "log.cleaner.min.cleanable.ratio",
		Doc: "The share of a partition's bytes that must be uncompacted before it is compacted again.",
	},
	{
		Name: "min.compaction.lag.ms", Type: Long, Default: "0", Support: Honoured,
		values: atLeast(0), BrokerName: "log.cleaner.min.compaction.lag.ms",
		Doc: "The age below which compaction leaves a record alone.",
	},
	{
		Name: "min.insync.replicas", Type: Int, Default: "1", Support: NoEffect,
		values: between(1, math.MaxInt32), BrokerName: "min.insync.replicas",
		Doc: "Durability comes from Postgres and the bucket, so no write waits for replicas or fails for lack of them.",
	},
	{
		Name: "preallocate", Type: Boolean, Default: "false", Support: NoEffect,
		values: trueOrFalse, BrokerName: "log.preallocate",
		Doc: "Hot segments grow as they are written.",
	},
	{
		Name: "remote.copy.lag.bytes", Type: Long, Default: "-1", Support: NoEffect,
		values: atLeast(-1), BrokerName: "log.remote.copy.lag.bytes",
		Doc: "Segments are uploaded at each checkpoint.",
	},
	{
		Name: "remote.copy.lag.ms", Type: Long, Default: "0", Support: NoEffect,
		values: atLeast(-1), BrokerName: "log.remote.copy.lag.ms",
		Doc: "Segments are uploaded at each checkpoint.",
	},
	{
		Name: "remote.log.copy.disable", Type: Boolean, Default: "false", Support: Refused,
		values: trueOrFalse,
		Doc:    "Records cannot be kept out of the bucket.",
	},
	{
		Name: "remote.log.delete.on.disable", Type: Boolean, Default: "false", Support: NoEffect,
		values: trueOrFalse,
		Doc:    "The bucket cannot be turned off for a topic.",
	},
	{
		Name: "remote.storage.enable", Type: Boolean, Default: "false", Support: NoEffect,
		values: trueOrFalse,
		Doc:    "Every topic is stored in the bucket.",
	},
	{
		Name: "retention.bytes", Type: Long, Default: "-1", Support: Honoured,
		values: atLeast(math.MinInt64), BrokerName: "log.retention.bytes",
		Doc: "The size of a partition above which the delete policy drops its oldest segments. -1 means no limit.",
	},
	{
		Name: "retention.ms", Type: Long, Default: "-1", Support: Honoured,
		values: atLeast(-1), BrokerName: "log.retention.ms",
		Doc: "The age at which the delete policy drops records. -1 means no limit. " +
			"The broker's --default-retention sets the default of new topics.",
	},
	{
		Name: "segment.bytes", Type: Int, Default: "1073741824", Support: Honoured,
		values: between(1<<20, math.MaxInt32), BrokerName: "log.segment.bytes",
		Doc: "The size at which an open segment is closed, if a checkpoint has not closed it sooner.",
	},
	{
		Name: "segment.index.bytes", Type: Int, Default: "10485760", Support: NoEffect,
		values: between(4, math.MaxInt32), BrokerName: "log.index.size.max.bytes",
		Doc: "An index is as large as its segment needs.",
	},
	{
		Name: "segment.jitter.ms", Type: Long, Default: "0", Support: NoEffect,
		values: atLeast(0), BrokerName: "log.roll.jitter.ms",
		Doc: "A checkpoint closes a broker's segments together.",
	},
	{
		Name: "segment.ms", Type: Long, Default: "604800000", Support: Honoured,
		values: atLeast(1), BrokerName: "log.roll.ms",
		Doc: "The age at which an open segment is closed, if a checkpoint has not closed it sooner.",
	},
	{
		Name: "unclean.leader.election.enable", Type: Boolean, Default: "false", Support: NoEffect,
		values: trueOrFalse, BrokerName: "unclean.leader.election.enable",
		Doc: "A new leader always has every acknowledged record.",
	},
}

var byName = func() map[string]Setting {
	index := make(map[string]Setting, len(settings))
	for _, s := range settings {
		index[s.Name] = s
	}
	return index
}()
