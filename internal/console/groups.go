package console

import (
	"context"
	"slices"
	"strings"

	"github.com/varvelog/varve/gateway"
)

type groupRow struct {
	gateway.GroupReport
	Topics []string
	Lag    int64
}

func summarize(report gateway.GroupReport) groupRow {
	row := groupRow{GroupReport: report}
	for _, p := range report.Positions {
		if row.Lag += p.Lag; len(row.Topics) == 0 || row.Topics[len(row.Topics)-1] != p.Topic {
			row.Topics = append(row.Topics, p.Topic)
		}
	}
	return row
}

func groupsPage(ctx context.Context, v *visit) (page, error) {
	ids, err := v.GroupIDs(ctx)
	if err != nil {
		return page{}, err
	}
	view := struct {
		All    int
		Filter string
		Rows   []groupRow
		Pager  pager
	}{All: len(ids), Filter: v.text("filter")}
	if ids, view.Pager, err = onePage(v, "page", matching(ids, view.Filter, func(id string) string { return id })); err != nil {
		return page{}, err
	}
	reports, err := v.Groups(ctx, ids)
	for _, report := range reports {
		view.Rows = append(view.Rows, summarize(report))
	}
	return page{template: "groups", Title: "Groups", Live: true, View: view}, err
}

type positionRow struct {
	gateway.GroupPosition
	// Share is its lag, in percent of the group's largest.
	Share float64
}

// Unread returns the address of the records that the group will read next, or of
// the newest if it has not committed.
func (p positionRow) Unread() string {
	if p.Committed < 0 {
		return address("/records", "topic", p.Topic, "partition", p.Partition)
	}
	return address("/records", "topic", p.Topic, "partition", p.Partition, "offset", p.End-p.Lag)
}

func groupPage(ctx context.Context, v *visit) (page, error) {
	id := v.query.Get("name") // Spaces may be part of it.
	reports, err := v.Groups(ctx, []string{id})
	if err == nil && len(reports) == 0 {
		err = gateway.ErrUnknown
	}
	if err != nil {
		return page{}, lookUpFailed(err, "group", id)
	}
	view := struct {
		groupRow
		ShownMembers       []gateway.GroupMember
		Rows               []positionRow
		MemberPager, Pager pager
	}{groupRow: summarize(reports[0])}
	slices.SortFunc(view.Members, func(a, b gateway.GroupMember) int { return strings.Compare(a.ID, b.ID) })
	if view.ShownMembers, view.MemberPager, err = onePage(v, "members", view.Members); err != nil {
		return page{}, err
	}
	var largest int64
	for _, p := range view.Positions {
		largest = max(largest, p.Lag)
	}
	shown, pager, err := onePage(v, "page", view.Positions)
	for _, p := range shown {
		view.Rows = append(view.Rows, positionRow{p, percent(p.Lag, largest)})
	}
	view.Pager = pager
	return page{template: "group", Title: displayName(id), Live: true, View: view}, err
}
