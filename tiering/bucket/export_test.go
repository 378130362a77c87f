package bucket

import "time"

// SetPatience shortens the deadline of each attempt, so that a test of stalls is quick.
func SetPatience(b Bucket, patience time.Duration) { b.(*store).patience = patience }
