package cold

// AbortCallsWaiting returns how many questions about aborts wait for the next round trip.
func (r *Reader) AbortCallsWaiting() int {
	r.abortQueue.mu.Lock()
	defer r.abortQueue.mu.Unlock()
	return len(r.abortQueue.waiting)
}
