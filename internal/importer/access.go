package importer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/varvelog/varve/internal/client"
	"github.com/varvelog/varve/metadata/access"
)

// accessPlan is the ACLs and quotas to add here. Nothing is ever removed or changed: with no state, the importer cannot
// tell what it has copied from what an administrator has set.
type accessPlan struct {
	acls   []access.ACL
	quotas []access.Quota
	notes  []string
}

func (p *accessPlan) notef(format string, args ...any) {
	p.notes = append(p.notes, fmt.Sprintf(format, args...))
}

func (im *Importer) planAccess(ctx context.Context, s survey) (plan accessPlan, err error) {
	if !im.SkipACLs {
		err = im.planACLs(ctx, s, &plan)
	}
	if err == nil && !im.SkipQuotas {
		err = im.planQuotas(ctx, &plan)
	}
	return plan, err
}

func (im *Importer) copyAccess(ctx context.Context, s survey) error {
	plan, err := im.planAccess(ctx, s)
	if err != nil {
		return err
	}
	im.noteOnce(plan.notes...)
	if err := im.here.AddACLs(ctx, plan.acls); err != nil {
		return atVarve(fmt.Errorf("cannot add ACLs (--without acls leaves them out): %w", err))
	}
	return atVarve(wrap("cannot set quotas (--without quotas leaves them out)", im.here.SetQuotas(ctx, plan.quotas)))
}

func (im *Importer) planACLs(ctx context.Context, s survey, plan *accessPlan) error {
	theirs, err := im.source.AllACLs(ctx)
	switch {
	case errors.Is(err, client.ErrNoACLs):
		return nil
	case err != nil && client.Transient(err):
		return atSource(err)
	case err != nil:
		plan.notef("Not copied: ACLs, which the source does not show: %v.", err)
		return nil
	}
	ours, err := im.here.AllACLs(ctx)
	if errors.Is(err, client.ErrNoACLs) {
		plan.notef("Not copied: ACLs. The source checks them and Varve does not, so whoever can reach Varve can " +
			"read every copied topic. Start its brokers with --acls.")
		return nil
	} else if err != nil {
		return atVarve(err)
	}
	choice := aclChoice{
		theirs: theirs, ours: ours, own: s.own, allTopics: s.whole,
		topics: namesOf(filter(s.topics, (*topic).copyable)),
	}
	choice.plan(plan)
	return nil
}

func (im *Importer) planQuotas(ctx context.Context, plan *accessPlan) error {
	theirs, others, err := im.source.AllQuotas(ctx)
	switch {
	case err != nil && client.Transient(err):
		return atSource(err)
	case err != nil:
		plan.notef("Not copied: quotas, which the source does not show: %v.", err)
		return nil
	case len(others) > 0:
		plan.notef("Not copied: the quotas of %s, since Varve has only those of users and client ids.",
			client.Printable(some(slices.Sorted(slices.Values(others)), ", ")))
	}
	if len(theirs) == 0 {
		return nil
	}
	ours, _, err := im.here.AllQuotas(ctx)
	if err != nil {
		return atVarve(fmt.Errorf("cannot read quotas (--without quotas leaves them out): %w", err))
	}
	chooseQuotas(theirs, ours, plan)
	return nil
}

func chooseQuotas(theirs, ours []access.Quota, plan *accessPlan) {
	rates := map[access.Quota]int64{}
	for _, q := range ours {
		rates[access.Quota{Entity: q.Entity, Key: q.Key}] = q.Rate
	}
	slices.SortFunc(theirs, func(a, b access.Quota) int { return cmp.Compare(quotaText(a), quotaText(b)) })
	for _, q := range theirs {
		unnamed := q.UserKind == access.Named && q.User == "" || q.ClientKind == access.Named && q.ClientID == ""
		switch here, set := rates[access.Quota{Entity: q.Entity, Key: q.Key}]; {
		case q.Key != access.ProduceRate && q.Key != access.FetchRate || q.Rate < 1 || unnamed:
			plan.notef("Not copied: the quota %s, which Varve lacks.", quotaText(q))
		case !set:
			plan.quotas = append(plan.quotas, q)
		case here != q.Rate:
			plan.notef("Not copied: the quota %s, which is already %d here.", quotaText(q), here)
		}
	}
}

func quotaText(q access.Quota) string {
	var parts []string
	part := func(what string, kind access.Kind, name string) {
		switch kind {
		case access.Default:
			parts = append(parts, "the default "+what)
		case access.Named:
			parts = append(parts, fmt.Sprintf("%s %q", what, name))
		default:
		}
	}
	part("user", q.UserKind, q.User)
	part("client id", q.ClientKind, q.ClientID)
	return fmt.Sprintf("%s=%d of %s", q.Key, q.Rate, strings.Join(parts, " with "))
}

// passwordsNote names the source's users who cannot log in here, as far as the source shows them.
func (im *Importer) passwordsNote(ctx context.Context) string {
	const note = "Not copied: passwords, which no cluster gives out. Set them with 'varve user set'"
	// The note is true without the names, so neither error matters.
	theirs, _ := im.source.ListUsers(ctx)
	ours, _ := im.here.ListUsers(ctx)
	var missing []string
	for _, user := range theirs {
		if !slices.ContainsFunc(ours, func(u client.User) bool { return u.Name == user.Name }) {
			missing = append(missing, client.Printable(user.Name))
		}
	}
	if len(missing) == 0 {
		return note + "."
	}
	return note + " for " + some(missing, ", ") + "."
}
