package bucket

import "time"

// SetTimeout shortens the deadline of each attempt, so that a test of stalls is quick.
func SetTimeout(b Bucket, timeout time.Duration) { b.(*store).timeout = timeout }

// DeletesSingly reports whether each key of a batch has a request of its own.
func DeletesSingly(b Bucket) bool { return b.(*store).deletesSingly }

// DeleteSingly makes a bucket on a test's server delete as one at Google does.
func DeleteSingly(b Bucket) { b.(*store).deletesSingly = true }
