package wake

import "testing"

func TestWatchersAreNotifiedUntilTheyStopAndThenForgotten(t *testing.T) {
	var watchers Watchers
	var last *Watcher
	staying := NewWatcher()
	watchers.Add(staying)
	for range 10_000 {
		last = NewWatcher()
		watchers.Add(last)
		last.Stop()
	}
	if places := cap(watchers.list); places > 10 {
		t.Errorf("the list has %d places for one watcher", places)
	}
	watchers.Notify()
	if len(staying.Signal) != 1 || len(last.Signal) != 0 {
		t.Errorf("a watcher got %d notifications, and a stopped one %d", len(staying.Signal), len(last.Signal))
	}
}
