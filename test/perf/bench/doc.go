// Package bench measures a real broker on real Postgres and MinIO, beside what those two manage alone on the same
// machine. Run it on a quiet machine with MinIO on PATH and 8 GiB of free disk:
//
//	go test -tags integration -run '^$' -bench . -benchtime 5s ./test/perf/bench
//
// With -short they run at a tiny size, and their figures mean nothing.
package bench
