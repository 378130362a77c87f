// Package cluster tests and measures several real brokers together: how they share one address, what they refuse, and
// how long clients wait when one goes.
package cluster
