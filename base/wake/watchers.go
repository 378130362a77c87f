package wake

import (
	"slices"
	"sync/atomic"
)

// Watcher is a Signal that many lists of Watchers can notify, and that leaves them all in one step.
type Watcher struct {
	Signal
	stopped atomic.Bool
}

// NewWatcher returns a watcher that is on no list.
func NewWatcher() *Watcher { return &Watcher{Signal: NewSignal()} }

// Stop ends the notifications. Each list drops the watcher when it next needs the place.
func (w *Watcher) Stop() { w.stopped.Store(true) }

// Watchers is a list that thousands can join and leave many times a second. Its owner must lock it. The zero value is
// empty.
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
