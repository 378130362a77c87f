package console

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"

	"github.com/varvelog/varve/base/quantity"
	"github.com/varvelog/varve/gateway"
	"github.com/varvelog/varve/metadata/model"
)

// How much of a key, of a value and of all headers is shown: in a list, and of a record on its own.
const (
	listedBytes = 4 << 10
	singleBytes = 256 << 10
)

// followedRecords is how many a page that follows keeps, as mostRecords in live.js, and so how many it may lack.
const followedRecords = 200

type recordsView struct {
	Topic         string
	LastPartition int
	*gateway.PartitionReader
	// Offset and Time are what was typed.
	Offset, Time                string
	Page                        stretch
	NewestFirst, Follow, Single bool
	// Older and Newer are empty at the ends of the log.
	Older, Newer string
	// Trouble takes the place of the records, and leaves the form to correct it in.
	Trouble *problem
}

// At returns the address of the partition's records, with more parameters.
func (r *recordsView) At(pairs ...any) string {
	return address("/records", append([]any{"topic", r.Topic, "partition", r.Index}, pairs...)...)
}

// Last returns the last offset that can be read.
func (r *recordsView) Last() int64 { return r.End - 1 }

// Held returns how many offsets the partition holds, with those behind an open transaction.
func (r *recordsView) Held() int64 { return r.End - r.Start + r.Unstable }

func hiddenRecordsPage(context.Context, *visit) (page, error) {
	const text = "This console can be reached from other machines and asks for no login, so it shows no records. " +
		"Give the brokers a SASL listener, or, to show records to anyone who reaches this port, --console-open-records."
	return page{}, problem{http.StatusForbidden, "Records need a login", text, link{"All topics", "/topics"}}
}

func recordsPage(ctx context.Context, v *visit) (page, error) {
	topic, err := v.Topic(v.text("topic"))
	if err != nil {
		return page{}, lookUpFailed(err, "topic", v.text("topic"))
	}
	view := &recordsView{Topic: topic.Name, LastPartition: len(topic.Partitions) - 1, Offset: v.text("offset"), Time: v.text("time")}
	if view.PartitionReader, err = openPartition(ctx, v, topic); err != nil {
		return page{}, err
	}
	built := page{template: "records", Title: topic.Name + " records", View: view}
	err = view.read(ctx, v)
	if trouble, worded := errors.AsType[problem](err); worded {
		view.Trouble, built.status = &trouble, trouble.Status
		return built, nil
	}
	built.Live = view.Follow
	return built, err
}

// openPartition takes the first that has records, if none is asked for.
func openPartition(ctx context.Context, v *visit, topic *model.Topic) (*gateway.PartitionReader, error) {
	index, err := v.number("partition", 0)
	if err != nil {
		return nil, err
	}
	if v.text("partition") == "" {
		tiers, err := v.Tiers(ctx, topic.Partitions)
		if err != nil {
			return nil, err
		}
		index = int64(max(0, slices.IndexFunc(topic.Partitions, func(p model.Partition) bool { return tiers[p.ID].HighWatermark > tiers[p.ID].LogStart })))
	}
	reader, err := v.OpenPartition(ctx, topic, int32(min(max(index, -1), math.MaxInt32)))
	switch {
	case errors.Is(err, gateway.ErrDenied):
		err = denied("read the topic “" + topic.Name + "”")
	case errors.Is(err, gateway.ErrUnknown):
		text := fmt.Sprintf("The topic “%s” has no partition %d. Its last is %d.", topic.Name, index, len(topic.Partitions)-1)
		err = problem{http.StatusNotFound, "No such partition", text, link{"Its partitions", address("/topic", "name", topic.Name)}}
	}
	return reader, err
}

func (r *recordsView) read(ctx context.Context, v *visit) (err error) {
	s := &scan{fetch: r.Fetch, wanted: rowsPerPage, room: listedBytes}
	switch {
	case v.text("record") != "":
		r.Single, s.wanted, s.room = true, 1, singleBytes
		err = r.readOne(ctx, v, s)
	case r.Offset != "" || r.Time != "":
		r.NewestFirst = v.text("order") == "newest"
		err = r.readForward(ctx, v, s)
	default:
		r.NewestFirst, r.Follow = v.text("order") != "oldest", v.query.Has("follow")
		err = r.readBackward(ctx, v, s)
	}
	order := "oldest"
	if r.NewestFirst {
		order = "newest"
		slices.Reverse(r.Page.Records)
	}
	if r.Page.Base > r.Start {
		r.Older = r.At("before", r.Page.Base, "order", order)
	}
	if r.Page.End < r.End {
		r.Newer = r.At("offset", r.Page.End, "order", order)
	}
	return err
}

// offsetIn reads a parameter that must be an offset from Start to last.
func (r *recordsView) offsetIn(v *visit, key string, last int64) (int64, error) {
	offset, err := v.number(key, r.End)
	if err != nil || offset >= r.Start && offset <= last {
		return offset, err
	}
	next := r.End + r.Unstable
	if r.Unstable > 0 && offset >= r.End && offset <= next {
		return 0, problem{Status: http.StatusNotFound, Title: "Behind an open transaction", Text: fmt.Sprintf(
			"Offsets from %s on can be read once an open transaction has ended.", count(r.End))}
	}
	holds := fmt.Sprintf("holds offsets %s to %s", count(r.Start), count(next-1))
	if r.Held() == 0 {
		holds = "is empty, and its next offset is " + count(next)
	}
	return 0, problem{Status: http.StatusNotFound, Title: "Offset out of range", Text: fmt.Sprintf("There is no offset %d. Partition %d %s.", offset, r.Index, holds)}
}

func (r *recordsView) readOne(ctx context.Context, v *visit, s *scan) error {
	offset, err := r.offsetIn(v, "record", r.Last())
	if err != nil {
		return err
	}
	if r.Page, err = s.forward(ctx, offset, offset+1); err == nil && len(r.Page.Records) == 0 {
		return problem{Status: http.StatusNotFound, Title: "No record here", Text: fmt.Sprintf("Offset %d was compacted away or aborted, or is a transaction's marker.", offset)}
	}
	return err
}

func (r *recordsView) readForward(ctx context.Context, v *visit, s *scan) error {
	offset, err := r.offsetIn(v, "offset", r.End)
	if err != nil {
		return err
	}
	if r.Time != "" {
		if r.Offset != "" {
			return badInput("Give an offset or a time, and not both.")
		}
		at, err := quantity.ParseTime(r.Time, v.now)
		if err != nil {
			return badInput("%.500v.", err)
		}
		if offset, err = r.OffsetAt(ctx, at); err != nil {
			return err
		}
	}
	r.Page, err = s.forward(ctx, offset, r.End)
	return err
}

// readBackward stops at "since", by which a page that follows asks only for what it lacks.
func (r *recordsView) readBackward(ctx context.Context, v *visit, s *scan) error {
	before, err := r.offsetIn(v, "before", r.End)
	if err != nil {
		return err
	}
	since, err := v.number("since", 0)
	if err != nil {
		return err
	}
	if v.query.Has("since") {
		s.wanted = followedRecords
	}
	r.Page, err = s.backward(ctx, max(since, r.Start), before)
	return err
}
