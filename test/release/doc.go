// Package release holds what a release promises to later ones: clusters as it
// stored them, in testdata, and the names that users rely on, in promised.
// docs/format/README.md explains both.
package release
