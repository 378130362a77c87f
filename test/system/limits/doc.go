// Package limits tests a real broker against clients that pass its limits, and behind a load balancer that speaks the
// PROXY protocol. It needs Linux.
package limits
