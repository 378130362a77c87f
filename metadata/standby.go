package metadata

// A commit that is cancelled while it waits for the standby becomes visible, and
// a failover can still take it back. awaitStandbySQL is for reads that must not
// act on one: locking a row writes to the log, so a transaction that does it ends
// only once the standby has all that it saw. This lock holds up deletions alone.
const awaitStandbySQL = `FOR KEY SHARE`
