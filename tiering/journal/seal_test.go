package journal

import (
	"testing"
	"time"
)

const ms = time.Millisecond

func TestDecideSeal(t *testing.T) {
	heavy := func(change func(*sealFacts)) sealFacts {
		f := sealFacts{size: 1 << 20, putTime: 80 * ms, untilInline: never, uploadingBytes: 1, sinceUpload: time.Hour}
		change(&f)
		return f
	}
	for name, tc := range map[string]struct {
		facts  sealFacts
		action sealAction
		wait   time.Duration
	}{
		"it fills for a little longer than a PUT": {heavy(func(f *sealFacts) { f.age = 90 * ms }), keepOpen, 10 * ms},
		"and is then uploaded":                    {heavy(func(f *sealFacts) { f.age = 100 * ms }), upload, 0},
		"or for three times as long behind a large one": {
			heavy(func(f *sealFacts) { f.age, f.uploadingBytes = 290*ms, bulkBytes }), keepOpen, 10 * ms,
		},
		"a slow store does not lengthen that": {
			heavy(func(f *sealFacts) { f.putTime, f.age = time.Second, maxFillTime }), upload, 0,
		},
		"a fast store shortens it": {heavy(func(f *sealFacts) { f.putTime, f.age = 4*ms, 5*ms }), upload, 0},
		"the cap on PUTs holds it back": {
			heavy(func(f *sealFacts) { f.age, f.untilPut = time.Second, 20*ms }), keepOpen, 20 * ms,
		},
		"unless it is full": {heavy(func(f *sealFacts) { f.size, f.untilPut = fullBytes, 20*ms }), upload, 0},
		"a pause seals it if nothing is uploading": {
			heavy(func(f *sealFacts) { f.uploadingBytes, f.age, f.idle = 0, 3*ms, 3*ms }), upload, 0,
		},
		"but not otherwise": {heavy(func(f *sealFacts) { f.age, f.idle = 80*ms, 80*ms }), keepOpen, 20 * ms},
		"nor before the last upload's producers can react": {
			heavy(func(f *sealFacts) { f.uploadingBytes, f.age, f.idle, f.sinceUpload = 0, 80*ms, 70*ms, 5*ms }),
			keepOpen, 15 * ms,
		},
		"the inline budget comes before a PUT": {
			heavy(func(f *sealFacts) { f.size, f.uploadingBytes, f.untilInline = 100, 0, 0 }), sendInline, 0,
		},
		"and is worth a short wait": {
			heavy(func(f *sealFacts) { f.light, f.untilInline, f.age = true, 20*ms, time.Second }), keepOpen, 20 * ms,
		},
		"but not if the store is quicker": {
			heavy(func(f *sealFacts) { f.light, f.untilInline, f.putTime, f.age = true, 20*ms, 5*ms, time.Second }),
			upload, 0,
		},
		"heavy traffic stays out of Postgres": {
			heavy(func(f *sealFacts) { f.uploadingBytes, f.untilInline, f.age = 0, 0, 100*ms }), upload, 0,
		},
		"and so does the least part of it": {
			heavy(func(f *sealFacts) {
				f.size, f.uploadingBytes, f.untilInline, f.age, f.hasBusySender = 100, 0, 0, 100*ms, true
			}),
			upload, 0,
		},
		"light traffic goes back inline": {
			heavy(func(f *sealFacts) { f.untilInline, f.light = 0, true }), sendInline, 0,
		},
	} {
		if action, wait := decideSeal(tc.facts); action != tc.action || wait != tc.wait {
			t.Errorf("%s: got action %d and %v, want %d and %v", name, action, wait, tc.action, tc.wait)
		}
	}
}

func TestOnlyAPutThatIsSlowerThanMostIsHedged(t *testing.T) {
	h := newHedger()
	if h.hedgeAfter() != never {
		t.Error("a PUT is hedged before any has been measured")
	}
	for i := range 100 {
		h.stored(100*ms + time.Duration(i%10)*ms)
	}
	h.stored(2 * time.Second)
	if after := h.hedgeAfter(); after < 120*ms || after > 200*ms {
		t.Errorf("PUTs of 100 to 110 ms are hedged after %v", after)
	}
	for range putSamples {
		h.stored(500 * ms)
	}
	if after := h.hedgeAfter(); after <= 500*ms {
		t.Errorf("once all PUTs take 500 ms, they are hedged after %v", after)
	}
}

func TestHedgesKeepToTheirBudget(t *testing.T) {
	const objects = 800
	h, hedges := newHedger(), 0
	for range objects {
		for h.takeHedge() {
			hedges++
		}
		h.stored(ms)
	}
	if hedges < objects/objectsPerHedge || hedges > objects/objectsPerHedge+hedgeBurst {
		t.Errorf("%d objects were allowed %d hedges", objects, hedges)
	}
}
