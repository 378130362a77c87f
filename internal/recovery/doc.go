// Package recovery holds what works on a cluster's bucket from outside a broker. It has no code of its own, and each
// command is a package below it:
//
//   - restore rebuilds a lost database from the bucket.
//   - replay reads a topic from the bucket, with no database.
//   - check compares a database with its bucket, and bucketcheck looks at the bucket's settings.
//   - adopt makes a copy of the database the cluster's own.
//
// Start with inventory, which restore and replay share: it finds a log in the bucket, and chooses among segments that
// overlap. All of them read and write segments through tiering/segment.
package recovery
