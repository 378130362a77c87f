// Package compare measures Varve beside Apache Kafka, on one machine and with the same clients. Without flags it runs
// each kind of row once at a tiny size. docs/internals/benchmarks.md has the method:
//
//	go test -tags integration -v -timeout 1h ./test/perf/compare -run TestCompare -full
//
// It needs Linux, and minio, kcat, java and mvn on PATH.
package compare
