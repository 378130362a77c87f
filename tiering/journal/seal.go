package journal

import "time"

const (
	// fullBytes is the size at which an object is uploaded whatever its age, and whatever the cap on PUTs.
	fullBytes = 8 << 20
	// An object fills for about as long as a PUT takes, within these limits. To wait longer would cost more latency
	// than the store does, and to wait less would buy little with many more PUTs.
	minFillTime = 2 * time.Millisecond
	maxFillTime = 100 * time.Millisecond
	// If nothing has been added for this long and nothing is being uploaded, the producers are probably waiting for
	// their answers.
	maxIdleTime = 3 * time.Millisecond
	// To wait up to this long for the inline budget is quicker and cheaper than a PUT to a slow store.
	maxInlineWait = 30 * time.Millisecond
)

// sealFacts are all that decides the fate of the open object.
type sealFacts struct {
	size int64
	// age is the time since the object's first batch, and idle the time since its last.
	age, idle time.Duration
	// putTime is how long a PUT usually takes.
	putTime time.Duration
	// untilPut is how long it is until the cap on PUTs allows another.
	untilPut time.Duration
	// untilInline is how long it is until the inline budget could pay for the object.
	untilInline time.Duration
	// uploading says that an earlier object is being uploaded.
	uploading bool
	// light says that all the broker's traffic would fit in its share of the inline budget.
	light bool
}

// sealAction is what to do with the open object.
type sealAction int

const (
	keepOpen sealAction = iota
	sendInline
	upload
)

// decideSeal says what to do with the open object. With keepOpen, it also returns when to ask again.
func decideSeal(f sealFacts) (sealAction, time.Duration) {
	if f.size >= fullBytes {
		return upload, 0
	}
	// Under heavy traffic the batches would wait behind an upload anyway, so they would burden Postgres for nothing.
	if (f.light || !f.uploading) && f.untilInline <= min(maxInlineWait, f.untilPut+f.putTime) {
		if f.untilInline > 0 {
			return keepOpen, f.untilInline
		}
		return sendInline, 0
	}
	fillTime := min(max(f.putTime, minFillTime), maxFillTime)
	wait := fillTime - f.age
	if !f.uploading {
		wait = min(wait, min(maxIdleTime, fillTime/4)-f.idle)
	}
	if wait = max(wait, f.untilPut); wait > 0 {
		return keepOpen, min(wait, maxInlineWait)
	}
	return upload, 0
}
