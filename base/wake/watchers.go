package wake

import (
	"slices"
	"sync/atomic"
)

// Watcher is a Signal that can be on many lists of Watchers at once, as a Fetch is that waits for any of its
// partitions. One call of Stop takes it off them all.
type Watcher struct {
	Signal
	stopped atomic.Bool
}

// NewWatcher returns a watcher that is on no list.
func NewWatcher() *Watcher { return &Watcher{Signal: NewSignal()} }

// Stop ends the notifications. Each list drops the watcher when it next needs the place.
func (w *Watcher) Stop() { w.stopped.Store(true) }

// Watchers is a list of watchers that stays cheap when thousands join and leave it many times a second. It has no lock
// of its own. The zero value is an empty list.
type Watchers struct{ list []*Watcher }

// Add has w notified until it stops.
func (l *Watchers) Add(w *Watcher) {
	if len(l.list) == cap(l.list) {
		l.dropStopped()
		// With as many free places as taken ones, the list is walked seldom, and shrinks when few are left.
		if size := 2*len(l.list) + 4; size > cap(l.list) || 2*size < cap(l.list) {
			l.list = append(make([]*Watcher, 0, size), l.list...)
		}
	}
	l.list = append(l.list, w)
}

// Notify never blocks.
func (l *Watchers) Notify() {
	l.dropStopped()
	for _, w := range l.list {
		w.Notify()
	}
}

func (l *Watchers) dropStopped() {
	l.list = slices.DeleteFunc(l.list, func(w *Watcher) bool { return w.stopped.Load() })
}
