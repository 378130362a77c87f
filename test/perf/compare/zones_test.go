//go:build integration && linux

package compare

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/test/harness"
	"github.com/varvelog/varve/test/perf/compare/report"
)

const (
	// libraryPartitions is enough for a library that sends one batch of each partition at a time.
	libraryPartitions = 48
	billPartitions    = 1000
)

var (
	withStandIn = []report.Side{report.StandIn}
	noInline    = []string{"--journal-inline-rate", "0"}
)

// zoneScenarios have one broker in each zone. TestEveryLibraryKeepsToItsZone is the tiny run of the libraries' rows.
func zoneScenarios() []scenario {
	var all []scenario
	for _, way := range report.Ways {
		all = append(all, scenario{
			rows: []string{way.Row}, sides: way.Libraries, once: way.Libraries, fullOnly: way.Libraries,
			play: func(r *trial) {
				r.start(setup{delays: farAway, network: &network{oneAddress: way.Row == report.BalancerRow}})
				r.crossZones(way.Row, r.side, r.newPayloads(recordBytes), 100, r.zoneSpan)
			},
		})
	}
	for _, l := range report.SteadyLoads {
		s := scenario{rows: []string{l.Row}, sides: withStandIn, once: withStandIn, play: steadyInZones(l)}
		if !l.Express {
			s.fullOnly = withStandIn
		}
		all = append(all, s)
	}
	tenfold, untold := []report.Side{report.StandIn, report.Tenfold}, []report.Side{report.StandIn, report.NoZones}
	all = append(all,
		scenario{rows: []string{"zones-delivery"}, sides: withStandIn, play: delivery},
		scenario{rows: []string{"zones-consumers"}, sides: tenfold, once: tenfold, fullOnly: tenfold, play: sharedGets},
		scenario{rows: []string{"zones-latency"}, sides: untold, fullOnly: untold, play: latencyInZones})
	for i := range all {
		all[i].brokers = len(zoneNames)
	}
	return all
}

// jobIn returns the job of a client in a zone, which writes or reads a topic at a rate for some time. It tells the
// brokers nothing of its zone.
func (r *trial) jobIn(zone int, topic *topic, values payloads, mbPerSecond float64, span time.Duration) job {
	perSecond := mbPerSecond * 1e6 / float64(len(values.lines[0]))
	return job{
		seeds: r.varve().network.seeds, topic: topic.name, clientID: fmt.Sprint(clientPrefix, zone), payloads: values,
		perSecond: int(math.Ceil(perSecond)), records: int(math.Ceil(perSecond * span.Seconds())),
	}
}

func (j job) gigabytes() float64 { return float64(j.records*len(j.payloads.lines[0])) / 1e9 }

// crossZones has a library write a new topic in one zone, and read it in another as it arrives.
func (r *trial) crossZones(row string, name report.Side, values payloads, mbPerSecond float64, span time.Duration) {
	const producerZone, consumerZone = 0, 1
	topic, clients := r.newTopic(libraryPartitions), r.library(name)
	producer := r.jobIn(producerZone, topic, values, mbPerSecond, span)
	consumer := r.jobIn(consumerZone, topic, values, mbPerSecond, span)
	consumer.records += int(topic.records)
	switch row {
	case report.ClientIDRow:
		producer.clientID += ",varve_az=" + zoneNames[producerZone]
		consumer.clientID += ",varve_az=" + zoneNames[consumerZone]
	case report.ClientRackRow:
		producer.clientID += ",varve_az=" + zoneNames[producerZone] // A producer cannot send a rack.
		consumer.rack = zoneNames[consumerZone]
	}
	r.measure(row, func() report.Figures {
		var producing time.Duration
		var produced, consumed time.Time
		both, ctx := errgroup.WithContext(harness.Context(r.t))
		both.Go(func() error {
			defer func() { consumed = time.Now() }()
			return clients.consume(ctx, consumer)
		})
		both.Go(func() (err error) {
			producing, err = clients.produce(ctx, producer)
			produced = time.Now()
			return err
		})
		if err := both.Wait(); err != nil {
			r.t.Fatalf("%s in %s: %v", name, row, err)
		}
		return report.Figures{
			report.Gigabytes: producer.gigabytes(),
			report.Rate:      producer.gigabytes() * 1000 / producing.Seconds(),
			report.ReadRate:  producer.gigabytes() * 1000 / (producing + max(0, consumed.Sub(produced))).Seconds(),
		}
	})
}

// TestEveryLibraryKeepsToItsZone has records so large that the shares hold even if each makes a batch of its own, and
// no inline budget, so that nothing is excused.
func TestEveryLibraryKeepsToItsZone(t *testing.T) {
	const valueBytes = 256 << 10
	s := tinyScale
	s.mostPartitions = 6 // Each makes the fetches larger, and a slow machine sends more of those.
	b := newEnvironment(t, s)
	for _, oneAddress := range []bool{true, false} {
		b.try(t, report.StandIn, len(zoneNames), nil, func(r *trial) {
			r.start(setup{flags: noInline, network: &network{oneAddress: oneAddress}})
			values := r.newPayloads(valueBytes)
			for _, way := range report.Ways {
				for _, name := range way.Libraries {
					if oneAddress == (way.Row == report.BalancerRow) {
						r.requireLittleCrossed(way.Row, name, values)
					}
				}
			}
			r.varve().requireMetricsAgree()
		})
	}
}

// requireLittleCrossed has a library write and read a few megabytes. If a machine is so slow that a GET seems lost, the
// leader rightly sends the bytes, and the run is made again.
func (r *trial) requireLittleCrossed(row string, name report.Side, values payloads) {
	const mbPerSecond, span, attempts = 100, 80 * time.Millisecond, 4
	lostGets := func() float64 { return r.varve().sum("varve_plan_failures_total") }
	for attempt, before := 0, -1.0; attempt < attempts && lostGets() > before; attempt++ {
		before, r.results = lostGets(), report.Results{row: {}}
		r.crossZones(row, name, values, mbPerSecond, span)
	}
	t, who, got := r.t, fmt.Sprint(name, " in ", row), r.results[row].Sides[r.side]
	percent := func(m report.Metric) float64 { return got[m][0] / 1000 / got[report.Gigabytes][0] * 100 }
	to, from, strays := percent(report.ToLeadersMB), percent(report.FromLeadersMB), percent(report.StrayMB)
	t.Logf("%s: %.2f%% to the leaders, %.2f%% back, and %.2f%% on the clients' connections", who, to, from, strays)
	// If nothing passed, the brokers have found a way round the proxies.
	if min(to, from) == 0 || max(to, from, strays) >= report.CrossingTargetPercent {
		t.Errorf("%s: want the first two above 0, and each below %v%%", who, report.CrossingTargetPercent)
	}
}

// requireMetricsAgree compares the brokers' own count of the bytes between zones with the wire's.
func (v *varveSystem) requireMetricsAgree() {
	// The counts are not taken at one instant, and a proxy may count an answer that its broker no longer reads.
	const tolerance = 0.1
	counted := v.sum(`varve_cross_zone_bytes_total{direction="sent",peer="broker"}`) +
		v.sum(`varve_cross_zone_bytes_total{direction="received",peer="broker"}`)
	wire := v.network.peers.total()
	v.t.Logf("the brokers counted %.0f bytes between zones, and the proxies %.0f", counted, wire)
	if math.Abs(counted-wire) > tolerance*wire {
		v.t.Errorf("the two counts differ by more than %v%%", tolerance*100)
	}
}

// steadyInZones counts all that a cloud charges for, up to the end of the last checkpoint. Each zone has a producer of
// a third of the records, and a consumer of a third of the partitions.
func steadyInZones(l report.SteadyLoad) func(*trial) {
	return func(r *trial) {
		s := setup{delays: farAway, flags: r.heavyFlags, network: &network{oneAddress: true}}
		if l.Express {
			s.journalBuckets = len(zoneNames)
		}
		r.start(s)
		topic, values := r.newTopic(billPartitions), r.newPayloads(recordBytes)
		// The order is random, since the leaders' may have a pattern.
		order := rand.New(rand.NewPCG(1, 1)).Perm(topic.partitions)
		work, zones := franzLoad{keyed: l.Keyed}, len(zoneNames)
		for zone := range zones {
			j := r.jobIn(zone, topic, values, l.MBPerSecond/float64(zones), r.longSpan)
			work.producers, work.consumers = append(work.producers, j), append(work.consumers, j)
			work.shares = append(work.shares, order[zone*len(order)/zones:(zone+1)*len(order)/zones])
		}
		r.measure(l.Row, func() report.Figures {
			figures := r.runFranz(topic, work)
			r.system.checkpoint(topic)
			return figures
		})
		r.varve().requireMetricsAgree()
	}
}

// franzLoad is producers and consumers of franz-go on one topic.
type franzLoad struct {
	producers, consumers []job
	// shares has each consumer's partitions. Without it, each reads them all.
	shares [][]int
	keyed  bool
	// These are called for each record, unless they are nil.
	acknowledged, read func(*kgo.Record)
}

// runFranz returns once the consumers have read all that the topic holds.
func (r *trial) runFranz(topic *topic, l franzLoad) report.Figures {
	var gigabytes float64
	for _, producer := range l.producers {
		topic.records += int64(producer.records)
		gigabytes += producer.gigabytes()
	}
	copies := 1
	if l.shares == nil {
		copies = len(l.consumers)
	}
	ctx, began := harness.Context(r.t), time.Now()
	unread := newCountdown(ctx, copies*int(topic.records))
	var producing, consuming errgroup.Group
	for i, consumer := range l.consumers {
		what := kgo.ConsumeTopics(topic.name)
		if l.shares != nil {
			starts := map[int32]kgo.Offset{}
			for _, partition := range l.shares[i] {
				starts[int32(partition)] = kgo.NewOffset().AtStart()
			}
			what = kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic.name: starts})
		}
		consuming.Go(func() error {
			return pollWithFranz(unread.ctx, consumer, what, func(fetches kgo.Fetches) bool {
				if l.read != nil {
					fetches.EachRecord(l.read)
				}
				unread.subtract(fetches.NumRecords())
				return true
			})
		})
	}
	for _, producer := range l.producers {
		producing.Go(func() error { return produceWithFranz(ctx, producer, l.keyed, l.acknowledged) })
	}
	err := producing.Wait()
	figures := report.Figures{report.Gigabytes: gigabytes, report.Rate: gigabytes * 1000 / time.Since(began).Seconds()}
	// The consumers always end with an error, if only that of their context.
	if stopped := consuming.Wait(); err != nil || unread.err() != nil {
		r.t.Fatal(errors.Join(err, stopped, unread.err()))
	}
	figures[report.ReadRate] = gigabytes * 1000 / time.Since(began).Seconds()
	return figures
}

// delivery times records from their acknowledgement in one zone until a consumer has them in another.
func delivery(r *trial) {
	const mbPerSecond = 40
	r.start(setup{delays: farAway, flags: noInline, network: &network{oneAddress: true}})
	topic, values := r.newTopic(bulkPartitions), r.newPayloads(recordBytes)
	span := r.warmup + r.span
	r.measure("zones-delivery", func() report.Figures {
		var acknowledged, read sightings
		warm := time.Now().Add(r.warmup)
		figures := r.runFranz(topic, franzLoad{
			producers:    []job{r.jobIn(0, topic, values, mbPerSecond, span)},
			consumers:    []job{r.jobIn(1, topic, values, mbPerSecond, span)},
			acknowledged: acknowledged.note, read: read.note,
		})
		var delays report.Samples
		for place, at := range acknowledged.times {
			if at.After(warm) {
				delays = append(delays, read.times[place].Sub(at).Seconds()*1000)
			}
		}
		slices.Sort(delays)
		figures[report.DeliveryP50], figures[report.DeliveryP99] = delays.Median(), delays[len(delays)*99/100]
		return figures
	})
}

// sightings holds when a client saw some of the records. Every client notes the same ones.
type sightings struct {
	mu    sync.Mutex
	times map[place]time.Time
}

type place struct {
	partition int32
	offset    int64
}

func (s *sightings) note(record *kgo.Record) {
	const oneIn = 16
	if record.Offset%oneIn != 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.times == nil {
		s.times = map[place]time.Time{}
	}
	s.times[place{record.Partition, record.Offset}] = time.Now()
}

// sharedGets has one consumer or ten on one broker, each of which reads all that is written in another zone.
func sharedGets(r *trial) {
	const mbPerSecond = 20
	r.start(setup{delays: farAway, flags: noInline, network: &network{oneAddress: true}})
	topic, values := r.newTopic(bulkPartitions), r.newPayloads(recordBytes)
	consumers := []job{r.jobIn(1, topic, values, mbPerSecond, r.zoneSpan)}
	if r.side == report.Tenfold {
		consumers = slices.Repeat(consumers, 10)
	}
	producers := []job{r.jobIn(0, topic, values, mbPerSecond, r.zoneSpan)}
	r.measure("zones-consumers", func() report.Figures {
		return r.runFranz(topic, franzLoad{producers: producers, consumers: consumers})
	})
}

// latencyInZones times light traffic behind the balancer, through the same proxies with and without --zone.
func latencyInZones(r *trial) {
	r.start(setup{delays: farAway, network: &network{oneAddress: true, untold: r.side == report.NoZones}})
	r.light("zones-latency")
}
