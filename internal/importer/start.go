package importer

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/varvelog/varve/base/wake"
)

// groupsEvery is the least pause between two copies of the groups' offsets.
const groupsEvery = 2 * time.Second

// StartOptions say how Start copies.
type StartOptions struct {
	// Once ends the copy when it has all that the source had at its beginning.
	Once bool
	// Resume lets stopped partitions go on, and pass over what the source has deleted. If one was stopped for another
	// cause, and that is still there, it stops again.
	Resume bool
	// Progress is called several times a second.
	Progress func(Progress)
}

// Start copies the topics and their groups' offsets, and follows the source until ctx ends, which is then no error. It
// returns the bytes that it has stored.
func (im *Importer) Start(ctx context.Context, options StartOptions) (int64, error) {
	c := im.newCopier(im.Topics, options.Once, options.Progress)
	c.resume = options.Resume

	copying, stop := context.WithCancel(ctx)
	var groups sync.WaitGroup
	groups.Go(func() { c.followGroups(copying) })
	err := c.run(ctx)
	stop()
	groups.Wait()

	switch {
	case !options.Once && ctx.Err() != nil:
		return c.bytes, nil
	case err != nil:
		return c.bytes, err
	}
	_, err = im.copyGroups(ctx, c.ends(), false)
	return c.bytes, cmp.Or(c.incomplete(), err)
}

// followGroups copies the groups' offsets until ctx ends. With many groups it rests for longer, to spare the source.
func (c *copier) followGroups(ctx context.Context) {
	var warnedAt time.Time
	for pause := groupsEvery; wake.Sleep(ctx, pause); {
		began := time.Now()
		_, err := c.copyGroups(ctx, c.ends(), false)
		if err != nil && ctx.Err() == nil && time.Since(warnedAt) > warnEvery {
			c.notef("Still trying to copy the groups' offsets: %v.", err)
			warnedAt = time.Now()
		}
		pause = min(max(groupsEvery, 4*time.Since(began)), time.Minute)
	}
}
