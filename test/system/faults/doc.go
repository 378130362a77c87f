// Package faults runs clients against real broker processes while a seeded schedule breaks the brokers, their disks,
// their networks, Postgres and the bucket. Package history judges what the clients saw. docs/internals/testing.md says
// how to run it, and how to add a fault or a workload.
package faults
