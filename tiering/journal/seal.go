package journal

import "time"

const (
	// fullBytes is the size at which an object is uploaded whatever its age, and whatever the cap on PUTs.
	fullBytes = 12 << 20
	// While bulkBytes or more are being uploaded, the next object may fill for bulkFillFactor times as long as usual.
	bulkBytes      = 5 << 20
	bulkFillFactor = 3
	// An object fills for a little longer than a PUT takes, within these limits. To wait longer would cost more latency
	// than the store does, and to wait less would buy little with many more PUTs.
	minFillTime = 2 * time.Millisecond
	maxFillTime = 125 * time.Millisecond
	// If nothing has been added for this long and nothing is being uploaded, the producers are probably waiting for
	// their answers.
	maxIdleTime = 3 * time.Millisecond
	// To wait up to this long for the inline budget is quicker and cheaper than a PUT to a slow store.
	maxInlineWait = 30 * time.Millisecond
	// While traffic is heavy, only an object below this size may go inline.
	smallBytes = 256 << 10
)

// sealFacts are all that decides the fate of the open object.
type sealFacts struct {
	size int64
	// age is the time since the object's first batch, and idle the time since its last.
	age, idle time.Duration
	// sinceUpload is the time since the last upload ended.
	sinceUpload time.Duration
	// putTime is how long a PUT usually takes.
	putTime time.Duration
	// untilPut is how long it is until the cap on PUTs allows another.
	untilPut time.Duration
	// untilInline is how long it is until the inline budget could pay for the object.
	untilInline time.Duration
	// uploadingBytes is the size of the earlier objects that are being uploaded.
	uploadingBytes int64
	// light says that all the broker's traffic would fit in its share of the inline budget.
	light bool
	// hasBusySender says that some of the object is from a connection that sends a lot.
	hasBusySender bool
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
	// Heavy traffic soon waits for an upload again, so to commit much of it inline would burden Postgres for nothing.
	mayGoInline := f.light || f.uploadingBytes == 0 && f.size < smallBytes && !f.hasBusySender
	if mayGoInline && f.untilInline <= min(maxInlineWait, f.untilPut+f.putTime) {
		if f.untilInline > 0 {
			return keepOpen, f.untilInline
		}
		return sendInline, 0
	}
	if wait := max(f.untilFilled(), f.untilPut); wait > 0 {
		return keepOpen, min(wait, maxInlineWait)
	}
	return upload, 0
}

// untilFilled returns how much longer it is worth waiting for more batches.
func (f sealFacts) untilFilled() time.Duration {
	fillTime := min(max(f.putTime+f.putTime/4, minFillTime), maxFillTime)
	switch {
	case f.uploadingBytes >= bulkBytes:
		// Such traffic makes many objects, so their size decides the bill.
		return bulkFillFactor*fillTime - f.age
	case f.uploadingBytes > 0:
		return fillTime - f.age
	case f.sinceUpload < f.idle:
		// A producer has only a few requests in flight, and sends all that it has gathered when one is answered. If
		// that just missed this object, it would wait for a whole upload more, and so on each time.
		return fillTime/5 - f.sinceUpload
	default:
		return min(fillTime-f.age, min(maxIdleTime, fillTime/4)-f.idle)
	}
}
