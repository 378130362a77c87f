package importer

import (
	"fmt"
	"slices"
	"strings"

	"github.com/varvelog/varve/internal/client"
	"github.com/varvelog/varve/metadata/access"
)

// aclChoice decides which of the source's ACLs to add here. It holds back those that would lock the importer out, and
// those that would change who may use the topics that were here before.
type aclChoice struct {
	theirs, ours []access.ACL
	// topics are being imported, and own are the other topics here. Both are sorted.
	topics, own []string
	// allTopics says that the import is of the whole cluster, so that ACLs for topics yet to come belong to it.
	allTopics bool
}

// plan lists the ACLs that deny before those that allow, so that no moment grants more than the source does.
func (c aclChoice) plan(plan *accessPlan) {
	ours, theirs := setOf(c.ours), setOf(c.theirs)
	var heldDenials []access.ACL
	for _, permission := range []access.Permission{access.Deny, access.Allow} {
		for _, a := range c.theirs {
			if (a.Permission == access.Allow) != (permission == access.Allow) || ours[a] || !c.wanted(a) {
				continue
			}
			if reason := c.objection(a, heldDenials); reason != "" {
				plan.notef("Not copied: the ACL %s, since %s.", aclText(a), reason)
				if permission == access.Deny {
					heldDenials = append(heldDenials, a)
				}
				continue
			}
			plan.acls = append(plan.acls, a)
			if administers(a) {
				plan.notef("Warning: the ACL %s makes an administrator of this cluster.", aclText(a))
			} else if a.Permission == access.Allow && (a.Principal == access.Everyone || a.Principal == anonymous) {
				plan.notef("Warning: the ACL %s also admits clients that do not log in.", aclText(a))
			}
		}
	}
	for _, a := range c.ours {
		if a.Permission == access.Allow && !theirs[a] && coveredTopic(a, c.topics) != "" {
			plan.notef("Warning: the ACL %s covers imported topics here, and the source does not have it.", aclText(a))
		}
	}
}

const anonymous = "User:ANONYMOUS"

// wanted leaves out what only allows the use of topics that are not imported.
func (c aclChoice) wanted(a access.ACL) bool {
	return c.allTopics || a.Resource != access.Topic || a.Permission != access.Allow || coveredTopic(a, c.topics) != ""
}

// objection returns why an ACL is held back, or "".
func (c aclChoice) objection(a access.ACL, heldDenials []access.ACL) string {
	if err := a.Validate(); err != nil {
		return strings.ReplaceAll(err.Error(), "\n", "; ")
	}
	if own := coveredTopic(a, c.own); own != "" {
		return fmt.Sprintf("it would also apply to %s, which is not from the source", own)
	}
	if administers(a) && len(c.own) > 0 {
		return "it would make an administrator of a cluster that has topics of its own"
	}
	if a.Permission == access.Deny && c.locksOut(a) {
		return "it could lock the importer out"
	}
	for _, denial := range heldDenials {
		if a.Permission == access.Allow && overlap(a, denial) {
			return fmt.Sprintf("it would grant what %s forbids", aclText(denial))
		}
	}
	return ""
}

// locksOut reports whether a denial could take from the importer a right that it needs. The importer is either a super
// user, whom no ACL binds, or one of those whom an ACL here lets alter the cluster.
func (c aclChoice) locksOut(denial access.ACL) bool {
	harmless := []access.Operation{access.Write, access.Delete, access.IdempotentWrite, access.ClusterAction}
	if denial.Resource == access.TransactionalID || slices.Contains(harmless, denial.Operation) {
		return false
	}
	return slices.ContainsFunc(c.ours, func(a access.ACL) bool { return administers(a) && samePrincipals(a, denial) })
}

func administers(a access.ACL) bool {
	return a.Permission == access.Allow && a.Resource == access.Cluster &&
		(a.Operation == access.Alter || a.Operation == access.All)
}

func samePrincipals(a, b access.ACL) bool {
	return a.Principal == b.Principal || a.Principal == access.Everyone || b.Principal == access.Everyone
}

// overlap reports whether two ACLs can apply to one principal and one resource.
func overlap(a, b access.ACL) bool {
	return a.Resource == b.Resource && samePrincipals(a, b) && (covers(a, b.Name) || covers(b, a.Name))
}

func covers(a access.ACL, name string) bool {
	filter := access.Filter{
		Resource: access.Any, Name: &name, Pattern: access.Match, Operation: access.Any, Permission: access.Any,
	}
	return filter.Selects(a)
}

// coveredTopic returns the first of some sorted topics to which an ACL applies, or "".
func coveredTopic(a access.ACL, topics []string) string {
	first, _ := slices.BinarySearch(topics, a.Name)
	if a.Name == access.Wildcard {
		first = 0
	}
	if a.Resource == access.Topic && first < len(topics) && covers(a, topics[first]) {
		return topics[first]
	}
	return ""
}

func setOf(acls []access.ACL) map[access.ACL]bool {
	set := make(map[access.ACL]bool, len(acls))
	for _, a := range acls {
		set[a] = true
	}
	return set
}

func aclText(a access.ACL) string {
	d := client.DescribeACL(a)
	if a.Pattern == access.Prefixed {
		d.Name += "*"
	}
	text := fmt.Sprintf("%s %s to %s %s %s", d.Permission, d.Principal, d.Operation, d.Resource, d.Name)
	if a.Host != access.Wildcard {
		text += " from " + a.Host
	}
	return "'" + client.Printable(text) + "'"
}
