package journal

// LaneFor is the old name of ClassOf.
func LaneFor(requestBytes int) SizeClass { return ClassOf(requestBytes) }
