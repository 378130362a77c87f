// Package e2e proves from the outside that one broker keeps what it acknowledges. Its tests need the integration build
// tag, MinIO and kcat.
package e2e
