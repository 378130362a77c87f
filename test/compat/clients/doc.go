// Package clients installs real Kafka clients and drives them all alike. Its tests prove that they work with Varve
// unchanged.
//
// Each client has a small program under programs/ with one command interface, described in docs/internals/testing.md.
// The programs only act; the tests assert.
package clients
