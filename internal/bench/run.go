// Package bench is the load generator of varve bench. It works on any Kafka cluster, times each record from when it was
// due, and checks that what it reads is what it wrote. Start at Run.
package bench

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/varvelog/varve/internal/client"
)

const watchEvery = 250 * time.Millisecond

// run is what the clients of one Run share.
type run struct {
	Config
	// spans is what each partition held before the run.
	spans     map[int32]client.Span
	producers []*producer
	consumers []*consumer
	began     time.Time
	cpuBefore time.Duration
	// stop ends the run in good order, and fail abandons it.
	stop func()
	fail func(error)
	// awaited counts what the run is waiting for: records without an answer, and consumers that have more to read.
	awaited atomic.Int64
	// taken counts the records read, so that a run without producers can stop at Records.
	taken atomic.Int64
}

// Run puts the load on the cluster. When ctx ends it stops sending, and still waits for and checks what it has sent.
func Run(ctx context.Context, config Config) (_ Result, err error) {
	if err := config.validate(); err != nil {
		return Result{}, err
	}
	if config.Temporary {
		config.Topic = fmt.Sprintf("varve-bench-%08x", rand.Uint32())
	}
	if err := config.ensureTopic(ctx); err != nil {
		return Result{}, err
	}
	if config.Temporary {
		defer func() {
			topics := []string{config.Topic}
			err = errors.Join(err, config.Cluster.DeleteTopics(context.WithoutCancel(ctx), topics, func(string) {}))
		}()
	}
	// alive ends when the run fails. going also ends when the run should stop sending.
	alive, fail := context.WithCancelCause(context.WithoutCancel(ctx))
	defer fail(nil)
	going, stop := context.WithCancel(alive)
	defer stop()
	defer context.AfterFunc(ctx, stop)()
	r := &run{Config: config, stop: stop, fail: fail}
	defer r.close()
	if err := r.prepare(ctx); err != nil {
		return Result{}, err
	}

	r.began = time.Now()
	r.cpuBefore = cpuTime()
	finished := make(chan struct{})
	go func() {
		defer close(finished)
		if r.Producers == 0 {
			r.readExisting(going)
		} else {
			r.writeAndRead(alive, going)
		}
	}()
	r.watch(finished)
	return r.result(), context.Cause(alive)
}

func (r *run) prepare(ctx context.Context) (err error) {
	if r.spans, err = r.Cluster.Spans(ctx, r.Topic); err != nil {
		return err
	}
	if r.Consumers > len(r.spans) {
		return fmt.Errorf("--consumers is %d, but topic %q has only %d partitions to share",
			r.Consumers, r.Topic, len(r.spans))
	}
	ours := map[uint64]bool{}
	for i := range r.Producers {
		p, err := newProducer(ctx, r, i, rand.Uint64())
		if err != nil {
			return err
		}
		r.producers = append(r.producers, p)
		ours[p.id] = true
	}
	for i := range r.Consumers {
		c, err := newConsumer(r, i, ours)
		if err != nil {
			return err
		}
		r.consumers = append(r.consumers, c)
	}
	return nil
}

func (r *run) close() {
	for _, p := range r.producers {
		p.client.Close()
	}
	for _, c := range r.consumers {
		c.client.Close()
	}
}

func (r *run) elapsed() time.Duration { return time.Since(r.began) }

// each runs work for all clients at once, and returns a function that waits for them.
func each[Client any](r *run, clients []Client, work func(Client) error) (wait func()) {
	var working sync.WaitGroup
	for _, c := range clients {
		working.Go(func() {
			if err := work(c); err != nil {
				r.fail(err)
			}
		})
	}
	return working.Wait
}

func (r *run) readExisting(going context.Context) {
	if r.Duration > 0 {
		defer time.AfterFunc(r.Duration, r.stop).Stop()
	}
	ends := make([]int64, len(r.spans))
	for i, held := range r.spans {
		ends[i] = held.End
	}
	each(r, r.consumers, func(c *consumer) error {
		c.assign()
		return c.readTo(going, ends)
	})()
}

func (r *run) writeAndRead(alive, going context.Context) {
	producing, produced := context.WithCancel(alive)
	awaitFollowers := each(r, r.consumers, func(c *consumer) error {
		c.assign()
		return c.follow(producing)
	})
	each(r, r.producers, func(p *producer) error { return p.send(alive, going) })()
	produced()
	awaitFollowers()

	ends := make([]int64, len(r.spans))
	for _, p := range r.producers {
		p.mu.Lock()
		for i, end := range p.ends {
			ends[i] = max(ends[i], end)
		}
		p.mu.Unlock()
	}
	each(r, r.consumers, func(c *consumer) error {
		if err := c.readTo(alive, ends); err != nil {
			return err
		}
		for partition, place := range c.partitions {
			for _, p := range r.producers {
				if err := place.finish(p.id, p.sentTo(partition)); err != nil {
					return err
				}
			}
		}
		return nil
	})()
}

// watch reports progress until finished is closed, and fails a run that makes none for Timeout.
func (r *run) watch(finished <-chan struct{}) {
	ticker := time.NewTicker(watchEvery)
	defer ticker.Stop()
	var lastMove time.Duration
	for {
		select {
		case <-finished:
			return
		case <-ticker.C:
		}
		produced, consumed := r.tallies()
		for _, t := range append(produced, consumed...) {
			t.mu.Lock()
			lastMove = max(lastMove, t.last)
			t.mu.Unlock()
		}
		if r.awaited.Load() == 0 {
			lastMove = r.elapsed()
		}
		if r.elapsed()-lastMove > r.Timeout {
			r.fail(r.stalled())
		}
		if r.Progress != nil {
			r.Progress(r.result())
		}
	}
}

func (r *run) stalled() error {
	counts, result := "", r.result()
	if result.Produce != nil {
		counts += fmt.Sprintf("; %d were acknowledged", result.Produce.Records)
	}
	if result.Consume != nil {
		counts += fmt.Sprintf("; %d were read", result.Consume.Records)
	}
	return fmt.Errorf("gave up after %v without a record%s; check the brokers, or raise --timeout", r.Timeout, counts)
}

func (r *run) tallies() (produced, consumed []*tally) {
	for _, p := range r.producers {
		produced = append(produced, &p.tally)
	}
	for _, c := range r.consumers {
		consumed = append(consumed, &c.tally)
	}
	return produced, consumed
}

func (r *run) result() Result {
	result := Result{Topic: r.Topic, Partitions: len(r.spans), CPUSeconds: (cpuTime() - r.cpuBefore).Seconds()}
	produced, consumed := r.tallies()
	result.Produce, _ = sum(produced)
	result.Consume, result.Unverified = sum(consumed)
	return result
}
