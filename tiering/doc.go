// Package tiering is the log. A Log holds the partitions that one broker session leads. It makes their batches durable
// in the journal, serves the newest from local disk, and moves them into segments in the bucket.
//
// # The way of a record
//
//  1. Partition.Append (append.go) waits until the backlog (backlog.go) and the journal's buffer have space, and gives
//     the batch to package journal. That uploads it if it is heavy, and then calls Partition.sequence. Under the
//     partition's lock, this checks the producer's sequence (package producers), gives the batch its offsets, and adds
//     it to a flush. From here on the batch commits, or the session ends.
//  2. Package journal writes the flush to a file on local disk (package hot), and commits it as one row in Postgres.
//     The row has the bytes of light batches, and pointers to those of heavy ones.
//  3. Partition.committed (partition.go) adds the batch's place on disk to the partition's hot segment, moves the high
//     watermark and wakes the waiting fetches. Only then does Receipt.Wait return, and the producer get its answer.
//  4. The checkpointer (checkpointer.go) closes the hot segments about once a minute. Package checkpoint uploads them
//     and records them in Postgres. The journal rows below them are then deleted, and the disk may evict its copies.
//  5. Partition.Read (read.go) serves an offset from local disk if it is there, and otherwise through package cold.
//     For a consumer in another zone it gives a Plan (plan.go) instead, which a Log there reads (plan_read.go).
//
// A partition enters the log through takeover.go, which rebuilds it from its last checkpoint and the journal, and
// leaves through release.go. Its offsets, of which every range includes its base and excludes its end, are
//
//	tieredEnd <= highWatermark <= logEndOffset
//
// Records below the tiered end are in segments, and those below the high watermark have committed.
//
// # Lock order
//
// Take checkpointer.turn first, then Log.mu or the lock of one journal.Sender, then one Partition.mu, and last the lock
// inside the journal's receiver or writer, or the hot store. The journal holds no lock when it calls
// Partition.committed. Only checkpointer.turn is ever held during a call to Postgres or the bucket.
package tiering
