package records

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/gateway/importapi"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering"
	"github.com/varvelog/varve/tiering/journal"
)

// errEpochTooLow is retried by the client, and by then the partition has a higher epoch.
var errEpochTooLow = fmt.Errorf("%w at a leader epoch above the source's", tiering.ErrNotLeader)

// importFraming lets a connection have many large requests in flight.
func importFraming(a *api.API) { a.MaxBytes, a.Pipelined = api.ProduceFrameBytes, true }

func importRef(t importapi.AppendTopic) api.TopicRef { return api.TopicRef{ID: t.TopicID, ByID: true} }

func importLeader(view *cluster.View, req *importapi.AppendRequest) model.SessionID {
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			if leader := importRef(t).LeaderIn(view, p.Partition); view.Broker(leader) != nil {
				return leader
			}
		}
	}
	return model.SessionID{}
}

// authorizeImportAppend asks for a right on the cluster, which covers every topic.
func authorizeImportAppend(acl *auth.Checker, req *importapi.AppendRequest) api.Decision {
	decision := api.RefuseIf(req, acl.RequireOnCluster(access.Alter))
	decision.Topics = func(*auth.Checker, api.TopicRef, *model.Topic) *kerr.Error { return nil }
	return decision
}

// importedRange is what a request has for one partition, and its outcome so far.
type importedRange struct {
	importapi.AppendPartition
	topic     *model.Topic
	partition *tiering.Partition
	// sourceEpoch is the highest leader epoch of the batches.
	sourceEpoch int32
	receipt     *tiering.ImportReceipt
	err         error
}

// importAppend works in the same two stages as produce. Quotas do not apply to it.
func (h *Handlers) importAppend(ctx context.Context, c *api.Call, req *importapi.AppendRequest) api.Finisher {
	deadline := time.Now().Add(api.StorageTimeout)
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	size := 0
	var ranges []importedRange
	find := h.newFinder(c)
	for _, t := range req.Topics {
		for i, p := range t.Partitions {
			r := importedRange{AppendPartition: p}
			r.err = r.check(ctx, find, importRef(t))
			ranges, size, t.Partitions[i].Batches = append(ranges, r), size+len(p.Batches), nil
		}
	}
	// A batch that lands late is harmless, since it names its offsets. But one that nobody waits for is not worth it.
	abandoned := func() bool { return time.Now().After(deadline) || c.HasLeft() }
	from := journal.Request{Sender: &c.Sender, Class: journal.ClassOf(size), Abandoned: abandoned}
	for i := range ranges {
		r := &ranges[i]
		if r.err == nil {
			r.receipt = r.partition.Import(ctx, r.Batches, r.From, r.End, from)
		}
		r.Batches = nil
	}
	h.Log.Flush()

	return func(ctx context.Context) (api.Reply, error) {
		storing, cancel := context.WithDeadline(ctx, deadline)
		defer cancel()
		for i := range ranges {
			ranges[i].await(storing)
		}
		ctx, cancel = context.WithTimeout(ctx, api.LoadTimeout)
		defer cancel()
		h.raiseImportEpochs(ctx, ranges)
		h.raiseImportedStarts(ctx, ranges)
		return c.Reply(importResponse(req, ranges))
	}
}

func (r *importedRange) check(ctx context.Context, find *partitionFinder, ref api.TopicRef) (err error) {
	if r.topic, r.partition, err = find.find(ctx, ref, r.Partition, noEpoch); err != nil {
		return err
	}
	if err := r.partition.RefusesImport(); err != nil && find.refreshed {
		return cmp.Or(find.refreshErr, err)
	} else if err != nil {
		// The client may have been told of a change by another broker.
		find.refresh(ctx)
		return r.check(ctx, find, ref)
	}
	switch r.sourceEpoch, err = record.ValidateImported(r.Batches, r.From, r.End); {
	case err != nil:
		return err
	case r.LogStart > r.End:
		return api.Errorf(kerr.InvalidRequest, "the log cannot start at %d and end at %d", r.LogStart, r.End)
	case r.sourceEpoch > model.MaxSourceEpoch:
		return api.Errorf(kerr.InvalidRequest, "leader epoch %d is too high to be raised", r.sourceEpoch)
	case r.sourceEpoch >= r.partition.Epoch():
		return errEpochTooLow
	}
	return nil
}

// await waits for the range's batches. A range that has none is compared with the log here, once the requests before it
// have been stored. Those behind it may have taken the log further.
func (r *importedRange) await(ctx context.Context) {
	if r.err == nil {
		r.err = r.receipt.Wait(ctx)
	}
	if r.err != nil || r.From < r.End {
		return
	}
	var bounds tiering.Bounds
	if bounds, r.err = r.partition.Bounds(); r.err == nil && bounds.HighWatermark < r.End {
		r.err = fmt.Errorf("%w: it ends at offset %d, and not at %d", model.ErrWrongEnd, bounds.HighWatermark, r.End)
	}
}

// raiseImportEpochs asks for higher leader epochs for the topics whose batches have come too close to theirs. If that
// fails, the client's retry asks again.
func (h *Handlers) raiseImportEpochs(ctx context.Context, ranges []importedRange) {
	epochs := map[model.TopicID]int32{}
	for _, r := range ranges {
		if (r.err == nil || errors.Is(r.err, errEpochTooLow)) && r.topic.Import.Above(r.sourceEpoch) != r.topic.Import {
			epochs[r.topic.ID] = max(epochs[r.topic.ID], r.sourceEpoch)
		}
	}
	var changes []model.ImportChange
	for topic, epoch := range epochs {
		raise := func(i *model.Import, _ model.ImportedLogs) (*model.Import, error) { return i.Above(epoch), nil }
		changes = append(changes, model.ImportChange{Topic: topic, Edit: raise})
	}
	h.Admin.ChangeImports(ctx, changes)
}

// raiseImportedStarts moves the log starts of the ranges that have been stored.
func (h *Handlers) raiseImportedStarts(ctx context.Context, ranges []importedRange) {
	var starts []model.LogStart
	var moving []*importedRange
	for i, r := range ranges {
		if r.err == nil && r.LogStart > r.topic.Partitions[r.Partition].LogStart {
			start := model.LogStart{Partition: r.partition.ID(), Offset: r.LogStart, Overrides: r.topic.Stored.Values}
			starts, moving = append(starts, start), append(moving, &ranges[i])
		}
	}
	if len(starts) == 0 {
		return
	}
	err := h.Retention.RaiseLogStarts(ctx, starts)
	if err == nil {
		err = h.confirmLeadership(ctx)
	}
	for _, r := range moving {
		// If the topic's settings have changed meanwhile, the start has stayed. The client's retry sees the new ones.
		bounds, stopped := r.partition.Bounds()
		if r.err = cmp.Or(err, stopped); r.err == nil && bounds.LogStart < r.LogStart {
			r.err = tiering.ErrNotLeader
		}
	}
}

func importResponse(req *importapi.AppendRequest, ranges []importedRange) *importapi.AppendResponse {
	resp := req.ResponseKind().(*importapi.AppendResponse)
	resp.Topics = slices.Grow(resp.Topics, len(req.Topics))
	for _, t := range req.Topics {
		answers := make([]importapi.AppendedPartition, len(t.Partitions))
		for i := range answers {
			answers[i], ranges = ranges[0].answer(), ranges[1:]
		}
		resp.Topics = append(resp.Topics, importapi.AppendedTopic{TopicID: t.TopicID, Partitions: answers})
	}
	return resp
}

func (r *importedRange) answer() importapi.AppendedPartition {
	answer := importapi.AppendedPartition{Partition: r.Partition, End: -1}
	answer.ErrorCode, answer.ErrorMessage = api.ImportOutcome(r.err)
	if r.partition != nil {
		if end, err := r.partition.LogEndOffset(); err == nil {
			answer.End = end
		}
	}
	return answer
}
