package wake

import "testing"

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func TestSignalCountsManyNotificationsAsOne(t *testing.T) {
	s := NewSignal()
	s.Notify()
	s.Notify()
	if len(s) != 1 {
		t.Errorf("%d notifications wait", len(s))
	}
}

func TestBroadcastWakesThoseWhoAskedBefore(t *testing.T) {
	var b Broadcast
	b.Notify()
	first, second := b.Next(), b.Next()
	if closed(first) {
		t.Error("an earlier notification woke a later waiter")
	}
	b.Notify()
	if !closed(first) || !closed(second) || closed(b.Next()) {
		t.Error("a notification did not wake exactly those who waited")
	}
}
