// Package console drives the web console of real brokers with headless Chromium. With -shots DIR, it leaves a
// screenshot of each page there, wide and narrow.
package console
