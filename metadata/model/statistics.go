package model

import "time"

// PartitionStatistics says where a partition's records are: in the bucket from LogStart to TieredEnd, and in hot
// segments from there to HighWatermark.
type PartitionStatistics struct {
	LogStart, TieredEnd, HighWatermark int64
	BucketBytes, HotBytes              int64
}

// BucketStatistics is how much the bucket holds for the log. It leaves out the journal's objects, and those that await
// deletion.
type BucketStatistics struct {
	// Objects counts data objects, and Bytes includes their indexes.
	Objects, Bytes int64
	// ByTopic is the bytes of each topic's segments.
	ByTopic map[TopicID]int64
}

// These are the kinds of thing that keep Postgres from removing deleted rows. They are the values of a metric's label.
const (
	HolderTransaction = "transaction"
	HolderPrepared    = "prepared_transaction"
	HolderStandby     = "standby"
	HolderSlot        = "replication_slot"
)

// VacuumHolders lists them.
var VacuumHolders = []string{HolderTransaction, HolderPrepared, HolderStandby, HolderSlot}

// Vacuum says what holds back Postgres's vacuum, in Postgres's own transaction ids.
type Vacuum struct {
	// Oldest has the oldest id that each kind of holder needs, if there is one of that kind.
	Oldest map[string]uint32
	// Next is above the id of every transaction that has ended.
	Next uint32
	// JournalBytes is the size of the journal's table, with its deleted rows and its indexes.
	JournalBytes int64
}

// Usage counts the traffic of brokers, and their requests to the bucket.
type Usage struct {
	ProducedBytes, ProducedRecords, FetchedBytes int64
	Puts, Gets, Lists, Deletes, PutBytes         int64
	// These count the journal buckets, with every copy. Those above count only the main bucket.
	JournalPuts, JournalGets, JournalLists int64
	JournalPutBytes, JournalGetBytes       int64
	// These count the bytes that crossed zones: between brokers, and between a broker and a client.
	CrossZoneBrokerBytes, CrossZoneClientBytes int64
}

// Plus returns the sum of u and times v.
func (u Usage) Plus(v Usage, times int64) Usage {
	u.ProducedBytes += times * v.ProducedBytes
	u.ProducedRecords += times * v.ProducedRecords
	u.FetchedBytes += times * v.FetchedBytes
	u.Puts += times * v.Puts
	u.Gets += times * v.Gets
	u.Lists += times * v.Lists
	u.Deletes += times * v.Deletes
	u.PutBytes += times * v.PutBytes
	u.JournalPuts += times * v.JournalPuts
	u.JournalGets += times * v.JournalGets
	u.JournalLists += times * v.JournalLists
	u.JournalPutBytes += times * v.JournalPutBytes
	u.JournalGetBytes += times * v.JournalGetBytes
	u.CrossZoneBrokerBytes += times * v.CrossZoneBrokerBytes
	u.CrossZoneClientBytes += times * v.CrossZoneClientBytes
	return u
}

// UsageRing describes a fixed number of rows that keep a broker's usage, one for each period. The newest period
// overwrites the oldest.
type UsageRing struct {
	Period  time.Duration
	Periods int
}

// The two rings that each broker has.
var (
	RecentUsage = UsageRing{2 * time.Second, 160}
	HourlyUsage = UsageRing{time.Hour, 25}
)

// UsagePeriod is one broker's usage in one period.
type UsagePeriod struct {
	NodeID int32
	Starts time.Time
	Usage
}

// UsageHistory is the periods in which brokers did anything.
type UsageHistory struct {
	// Began is when counting began, or zero if nothing has been counted.
	Began   time.Time
	Periods []UsagePeriod
}
