package quota_test

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/varvelog/varve/gateway/quota"
	"github.com/varvelog/varve/metadata/access"
)

var (
	start      = time.Unix(1e9, 0)
	alice, bob = access.Entity{
		UserKind: access.Named,
		User:     "alice",
	}, access.Entity{
		UserKind: access.Named,
		User:     "bob",
	}
)

func TestAGreedyClientSettlesAtItsRateAndItsNeighbourIsNotSlowed(t *testing.T) {
	const rate, span, roundTrip = 1 << 20, time.Minute, time.Millisecond
	for _, connections := range []int{1, 3} {
		for _, size := range []int{2 << 10, 64 << 10, 1 << 20} {
			throttle, sent := quota.NewThrottle(), 0
			next := slices.Repeat([]time.Time{start}, connections)
			for now := start; now.Sub(start) < span; now = slices.MinFunc(next, time.Time.Compare) {
				next[slices.Index(next, now)] = now.Add(roundTrip + throttle.Charge(now, alice, rate, size))
				sent += size
				if pause := throttle.Charge(now, bob, rate, size/8); pause != 0 {
					t.Fatalf("the neighbour must pause for %v", pause)
				}
			}
			if ratio := float64(sent) / span.Seconds() / rate; math.Abs(ratio-1) > 0.08 {
				t.Errorf("%d connections sending %d bytes at a time got %.2f of the quota", connections, size, ratio)
			}
		}
	}
}

func TestIdleTimeBuysOneSecondAndANewRateAppliesToADebt(t *testing.T) {
	throttle := quota.NewThrottle()
	throttle.Charge(start, alice, 1000, 0)
	later := start.Add(time.Hour)
	if pause := throttle.Charge(later, alice, 1000, 5000); pause != 4*time.Second {
		t.Errorf("five seconds' worth costs a pause of %v", pause)
	}
	if pause := throttle.Charge(later, alice, 4000, 0); pause != time.Second {
		t.Errorf("at four times the rate, the pause is %v", pause)
	}
}

func TestPrecedenceIsKafkas(t *testing.T) {
	const absent, byDefault, named = access.Absent, access.Default, access.Named
	var quotas []access.Quota
	for i, kinds := range [][2]access.Kind{
		{named, named},
		{named, byDefault},
		{named, absent},
		{byDefault, named},
		{byDefault, byDefault},
		{byDefault, absent},
		{absent, named},
		{absent, byDefault},
	} {
		entity := access.Entity{UserKind: kinds[0], ClientKind: kinds[1]}
		if kinds[0] == named {
			entity.User = "alice"
		}
		if kinds[1] == named {
			entity.ClientID = "app"
		}
		quotas = append(quotas, access.Quota{Entity: entity, Key: access.FetchRate, Rate: int64(i + 1)})
	}
	for i, want := range quotas {
		policy := access.NewPolicy(access.State{Quotas: quotas[i:]})
		rate, sharers := policy.QuotaFor(access.FetchRate, "alice", "app")
		if rate != want.Rate || (sharers.User == "") != (want.UserKind == absent) ||
			(sharers.ClientID == "") != (want.ClientKind == absent) {
			t.Errorf("want %+v, got %d shared by %+v", want, rate, sharers)
		}
		if rate, _ := policy.QuotaFor(access.ProduceRate, "alice", "app"); rate != 0 {
			t.Errorf("a fetch quota gives producers a rate of %d", rate)
		}
	}
}
