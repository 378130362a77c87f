package report

import (
	"fmt"
	"math"
)

// postgresLimits scales the measured CPU up to half of the largest database in the bill.
func (r Results) postgresLimits() table {
	const cores = largestPostgres * busyShare
	t := table{{"Row", "Commits", "Postgres CPU", fmt.Sprintf("Load that keeps %v cores busy", cores)}}
	add := func(row, commits, cpu, limit string, seconds float64) {
		if !math.IsNaN(seconds) {
			t = append(t, []string{"`" + row + "`", commits, cpu, limit})
		}
	}
	median := func(row string, metric Metric) float64 { return r.median(row, Varve, metric) }
	perCommit := median("latency", PostgresCPU) / median("latency", Commits)
	add("latency", number(median("latency", Commits)/median("latency", Gigabytes)/1000)+" a MB",
		number(perCommit*1000)+" ms a commit", number(cores/perCommit)+" commits a second", perCommit)
	for _, row := range []string{"heavy-100", "journal-bucket", "puts-12", "puts-1000", "puts-10000"} {
		perGB := median(row, PostgresCPU) / median(row, Gigabytes)
		commits := median(row, Commits) / median(row, Gigabytes)
		add(row, number(commits)+" a GB", number(perGB)+" s a GB", number(cores/perGB*1000)+" MB/s", perGB)
	}
	return t
}
