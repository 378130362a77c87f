// Package release checks what a release promises to later ones. testdata has clusters as each release stored them, and
// promised has the names that users rely on. docs/format/README.md explains both.
package release
