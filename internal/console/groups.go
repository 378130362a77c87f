package console

import (
	"context"
	"slices"
	"strings"

	"github.com/varvelog/varve/gateway/inspect"
)

type groupRow struct {
	inspect.GroupReport
	Topics []string
	Lag    int64
}

func summarize(report inspect.GroupReport) groupRow {
	row := groupRow{GroupReport: report}
	for _, p := range report.Positions {
		if row.Lag += p.Lag; len(row.Topics) == 0 || row.Topics[len(row.Topics)-1] != p.Topic {
			row.Topics = append(row.Topics, p.Topic)
		}
	}
	return row
}

func groupsPage(ctx context.Context, req *request) (page, error) {
	ids, err := req.GroupIDs(ctx)
	if err != nil {
		return page{}, err
	}
	view := struct {
		All    int
		Filter string
		Rows   []groupRow
		Pager  pager
	}{All: len(ids), Filter: req.text("filter")}
	ids = matching(ids, view.Filter, func(id string) string { return id })
	if ids, view.Pager, err = onePage(req, "page", ids); err != nil {
		return page{}, err
	}
	reports, err := req.Groups(ctx, ids)
	for _, report := range reports {
		view.Rows = append(view.Rows, summarize(report))
	}
	return page{template: "groups", Title: "Groups", Live: true, View: view}, err
}

type positionRow struct {
	inspect.GroupPosition
	// Share is its lag, in percent of the group's largest.
	Share float64
}

// Unread returns the address of the records that the group will read next, or of the newest if it has not committed.
func (p positionRow) Unread() string {
	if p.Committed < 0 {
		return address("/records", "topic", p.Topic, "partition", p.Partition)
	}
	return address("/records", "topic", p.Topic, "partition", p.Partition, "offset", p.HighWatermark-p.Lag)
}

func groupPage(ctx context.Context, req *request) (page, error) {
	id := req.query.Get("name") // Spaces may be part of it.
	reports, err := req.Groups(ctx, []string{id})
	if err == nil && len(reports) == 0 {
		err = inspect.ErrUnknown
	}
	if err != nil {
		return page{}, lookUpFailed(err, "group", id)
	}
	view := struct {
		groupRow
		ShownMembers       []inspect.GroupMember
		Rows               []positionRow
		MemberPager, Pager pager
	}{groupRow: summarize(reports[0])}
	slices.SortFunc(view.Members, func(a, b inspect.GroupMember) int { return strings.Compare(a.ID, b.ID) })
	if view.ShownMembers, view.MemberPager, err = onePage(req, "members", view.Members); err != nil {
		return page{}, err
	}
	var largest int64
	for _, p := range view.Positions {
		largest = max(largest, p.Lag)
	}
	shown, pager, err := onePage(req, "page", view.Positions)
	for _, p := range shown {
		view.Rows = append(view.Rows, positionRow{p, percent(p.Lag, largest)})
	}
	view.Pager = pager
	return page{template: "group", Title: displayName(id), Live: true, View: view}, err
}
