package console

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"

	"github.com/varvelog/varve/base/quantity"
	"github.com/varvelog/varve/gateway/inspect"
	"github.com/varvelog/varve/metadata/model"
)

// These say how much of a key, of a value and of all headers is shown: in a list, and on the page of a single record.
const (
	listedBytes = 4 << 10
	singleBytes = 256 << 10
)

// followedRecords is how many records a page keeps while it follows a partition, and so the most that it needs in one
// refresh. It equals mostRecords in live.js.
const followedRecords = 200

type recordsView struct {
	Topic         string
	LastPartition int
	*inspect.PartitionReader
	// Offset and Time are what the user typed into the form.
	Offset, Time                string
	Page                        recordRange
	NewestFirst, Follow, Single bool
	// Older and Newer are empty at the ends of the log.
	Older, Newer string
	// Problem is shown in place of the records, below the form in which the user can correct the input.
	Problem *problem
}

// At returns the address of the partition's records, with more parameters.
func (r *recordsView) At(pairs ...any) string {
	return address("/records", append([]any{"topic", r.Topic, "partition", r.Index}, pairs...)...)
}

// Last returns the last offset that can be read.
func (r *recordsView) Last() int64 { return r.End - 1 }

// Held returns how many offsets the partition holds, with those behind an open transaction.
func (r *recordsView) Held() int64 { return r.End - r.Start + r.Unstable }

func hiddenRecordsPage(context.Context, *request) (page, error) {
	const text = "This console can be reached from other machines and asks for no login, so it shows no records. " +
		"Give the brokers a SASL listener, or, to show records to anyone who reaches this port, --console-open-records."
	return page{}, problem{http.StatusForbidden, "Records need a login", text, link{"All topics", "/topics"}}
}

func recordsPage(ctx context.Context, req *request) (page, error) {
	topic, err := req.Topic(req.text("topic"))
	if err != nil {
		return page{}, lookUpFailed(err, "topic", req.text("topic"))
	}
	view := &recordsView{
		Topic: topic.Name, LastPartition: len(topic.Partitions) - 1, Offset: req.text("offset"), Time: req.text("time"),
	}
	if view.PartitionReader, err = openPartition(ctx, req, topic); err != nil {
		return page{}, err
	}
	built := page{template: "records", Title: topic.Name + " records", View: view}
	err = view.read(ctx, req)
	if shown, ok := errors.AsType[problem](err); ok {
		view.Problem, built.status = &shown, shown.Status
		return built, nil
	}
	built.Live = view.Follow
	return built, err
}

// openPartition opens the partition that is asked for or, if none is, the first that has records.
func openPartition(ctx context.Context, req *request, topic *model.Topic) (*inspect.PartitionReader, error) {
	index, err := req.number("partition", 0)
	if err != nil {
		return nil, err
	}
	if req.text("partition") == "" {
		statistics, err := req.PartitionStatistics(ctx, topic.Partitions)
		if err != nil {
			return nil, err
		}
		hasRecords := func(p model.Partition) bool { return statistics[p.ID].HighWatermark > statistics[p.ID].LogStart }
		index = int64(max(0, slices.IndexFunc(topic.Partitions, hasRecords)))
	}
	reader, err := req.OpenPartition(ctx, topic, int32(min(max(index, -1), math.MaxInt32)))
	switch {
	case errors.Is(err, inspect.ErrDenied):
		err = denied("read the topic “" + topic.Name + "”")
	case errors.Is(err, inspect.ErrUnknown):
		text := fmt.Sprintf("The topic “%s” has no partition %d. Its last is %d.",
			topic.Name, index, len(topic.Partitions)-1)
		back := link{"Its partitions", address("/topic", "name", topic.Name)}
		err = problem{http.StatusNotFound, "No such partition", text, back}
	}
	return reader, err
}

func (r *recordsView) read(ctx context.Context, req *request) (err error) {
	s := &scan{fetch: r.Fetch, wanted: rowsPerPage, keptBytes: listedBytes}
	switch {
	case req.text("record") != "":
		r.Single, s.wanted, s.keptBytes = true, 1, singleBytes
		err = r.readOne(ctx, req, s)
	case r.Offset != "" || r.Time != "":
		r.NewestFirst = req.text("order") == "newest"
		err = r.readForward(ctx, req, s)
	default:
		r.NewestFirst, r.Follow = req.text("order") != "oldest", req.query.Has("follow")
		err = r.readBackward(ctx, req, s)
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
func (r *recordsView) offsetIn(req *request, key string, last int64) (int64, error) {
	offset, err := req.number(key, r.End)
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
	text := fmt.Sprintf("There is no offset %d. Partition %d %s.", offset, r.Index, holds)
	return 0, problem{Status: http.StatusNotFound, Title: "Offset out of range", Text: text}
}

func (r *recordsView) readOne(ctx context.Context, req *request, s *scan) error {
	offset, err := r.offsetIn(req, "record", r.Last())
	if err != nil {
		return err
	}
	if r.Page, err = s.forward(ctx, offset, offset+1); err == nil && len(r.Page.Records) == 0 {
		text := fmt.Sprintf("Offset %d was compacted away or aborted, or is a transaction's marker.", offset)
		return problem{Status: http.StatusNotFound, Title: "No record here", Text: text}
	}
	return err
}

func (r *recordsView) readForward(ctx context.Context, req *request, s *scan) error {
	offset, err := r.offsetIn(req, "offset", r.End)
	if err != nil {
		return err
	}
	if r.Time != "" {
		if r.Offset != "" {
			return badInput("Give an offset or a time, and not both.")
		}
		at, err := quantity.ParseTime(r.Time, req.now)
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

// readBackward reads the newest records. A page that follows the partition passes "since", to get only those it lacks.
func (r *recordsView) readBackward(ctx context.Context, req *request, s *scan) error {
	before, err := r.offsetIn(req, "before", r.End)
	if err != nil {
		return err
	}
	since, err := req.number("since", 0)
	if err != nil {
		return err
	}
	if req.query.Has("since") {
		s.wanted = followedRecords
	}
	r.Page, err = s.backward(ctx, max(since, r.Start), before)
	return err
}
