// Package journal makes batches durable before their segment is in the bucket. A batch is uploaded first, if it needs
// to be, and gets its offsets after that.
//
// The Receiver (receiver.go) takes batches from client connections, and chooses the route of each:
//
//   - A light batch goes inline, which means into its journal row, while the inline budget (budget.go) lasts.
//   - Any other batch goes into the open object (object.go), without offsets. seal.go decides when that is uploaded, or
//     goes inline after all. upload.go makes the PUT, and hedge.go decides when to race it with a second one.
//
// Either way, the batch then goes to its partition's leader, in the order in which its connection sent it (sender.go).
// The leader checks it against the log, assigns its offsets and adds it to the Writer (writer.go). That commits one
// flush (flush.go) at a time, as one row in Postgres. The row has a summary (summary.go) of each batch, with a pointer
// to its bytes, so a new leader can rebuild a partition from the rows alone (replay.go), and fetch the bytes when it
// needs them (fetch.go).
//
// docs/format/journal.md specifies what is stored.
package journal
