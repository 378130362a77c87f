// Package lag is the one rule by which the console, the command line and the
// metrics say how far a group is behind. The metrics add up every group inside
// Postgres, so metadata/statistics.go has the same rule in SQL.
package lag

// Of returns how many offsets a group has yet to read in a partition that holds
// those from start to end. Deleted records do not count, since nobody can catch
// up with them. Before the first commit, which a negative offset stands for, the
// lag counts as 0: only the consumer's own auto.offset.reset says where it begins.
func Of(committed, start, end int64) int64 {
	if committed < 0 {
		return 0
	}
	return max(0, end-max(committed, start))
}
