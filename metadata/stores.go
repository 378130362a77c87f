package metadata

// Stores has one small store for each subject. A part of the broker is given the stores that it uses, and not this
// whole set. A store writes its own subject's tables. It touches those of another only where one statement or
// transaction must cover both.
type Stores struct {
	Topics         TopicStore
	Layout         LayoutStore
	Leaders        LeaderStore
	Access         AccessStore
	ConsoleLogins  ConsoleLoginStore
	Groups         GroupStore
	Offsets        OffsetStore
	Transactions   TransactionStore
	Journal        JournalStore
	JournalBuckets JournalBucketStore
	Checkpoints    CheckpointStore
	Segments       SegmentStore
	Retention      RetentionStore
	Compaction     CompactionStore
	Jobs           JobStore
	Garbage        GarbageStore
	Catalogs       CatalogStore
	Identity       IdentityStore
	BucketSerials  BucketSerialStore
	Recovery       RecoveryStore
	Statistics     StatisticsStore
}

func newStores(c *connections) Stores {
	return Stores{
		Topics:         TopicStore{c},
		Layout:         LayoutStore{c},
		Leaders:        LeaderStore{c},
		Access:         AccessStore{c},
		ConsoleLogins:  ConsoleLoginStore{c},
		Groups:         GroupStore{c},
		Offsets:        OffsetStore{c},
		Transactions:   TransactionStore{c},
		Journal:        JournalStore{c},
		JournalBuckets: JournalBucketStore{c},
		Checkpoints:    CheckpointStore{c},
		Segments:       SegmentStore{c},
		Retention:      RetentionStore{c},
		Compaction:     CompactionStore{c},
		Jobs:           JobStore{c},
		Garbage:        GarbageStore{c},
		Catalogs:       CatalogStore{c},
		Identity:       IdentityStore{c},
		BucketSerials:  BucketSerialStore{c},
		Recovery:       RecoveryStore{c},
		Statistics:     StatisticsStore{c},
	}
}
