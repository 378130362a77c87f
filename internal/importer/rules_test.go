package importer

import (
	"slices"
	"strings"
	"testing"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/client"
	"github.com/varvelog/varve/metadata/access"
)

func TestSelection(t *testing.T) {
	topics := []string{"billing", "orders", "orders.eu", "orders.old"}
	s := must.Get(Select([]string{"orders.*, billing"}, []string{"*.old"}))(t)
	must.Equal(t, "the topics", []string{"billing", "orders.eu"},
		slices.DeleteFunc(slices.Clone(topics), func(topic string) bool { return !s.has(topic) }))
	must.Succeed(t, s.unmatched(topics))
	for pattern, want := range map[string]string{
		"ordres": `did you mean "orders"`, ".*": "not regular expressions", "a|b": "not regular expressions",
		"[a": "not a topic or a pattern", "": "not a topic or a pattern", "__consumer_offsets": "internal",
	} {
		s, err := Select([]string{pattern}, nil)
		if err == nil {
			err = s.unmatched(topics)
		}
		requireText(t, pattern, err, want)
	}
}

func TestTranslate(t *testing.T) {
	const long = "9223372036854775807"
	settings, omitted := translate([]client.Setting{
		{Name: "retention.ms", Value: "-1", Default: true},
		{Name: "cleanup.policy", Value: "compact", Default: true},
		{Name: "segment.ms", Value: "604800000", Default: true},
		{Name: "min.insync.replicas", Value: "2", Default: true},
		{Name: "message.format.version", Value: "2.1-IV2", Default: true},
		{Name: oneTimestampLimit, Value: long, Default: true},
		{Name: "compression.type", Value: "lz4"},
		{Name: "max.message.bytes", Value: "100000000"},
		{Name: "segment.bytes", Value: "1024"},
		{Name: "confluent.placement.constraints", Value: "{}"},
	})
	must.Equal(t, "the settings", map[string]string{
		"retention.ms": "-1", "cleanup.policy": "compact", "compression.type": "lz4", "max.message.bytes": "67108864",
		"message.timestamp.after.max.ms": long,
	}, settings)
	must.Equal(t, "the number left out", 3, len(omitted))
	requireText(t, "those", omitted, "confluent.placement.constraints", "becomes 67108864", "segment.bytes=1024")
}

// acl reads "PERMISSION USER OPERATION RESOURCE NAME".
func acl(text string) access.ACL {
	w := strings.Fields(text)
	a := access.ACL{
		Permission: map[string]access.Permission{"allow": access.Allow, "deny": access.Deny}[w[0]],
		Principal:  "User:" + w[1], Host: "*", Name: w[4], Pattern: access.Literal,
		Operation: map[string]access.Operation{"read": access.Read, "write": access.Write, "alter": access.Alter}[w[2]],
		Resource: map[string]access.Resource{
			"topic": access.Topic, "group": access.Group, "cluster": access.Cluster,
		}[w[3]],
	}
	if prefix, starred := strings.CutSuffix(a.Name, "*"); starred && prefix != "" {
		a.Name, a.Pattern = prefix, access.Prefixed
	}
	return a
}

func acls(texts ...string) (all []access.ACL) {
	for _, text := range texts {
		all = append(all, acl(text))
	}
	return all
}

func TestChoiceOfACLs(t *testing.T) {
	const importer, admin = "allow importer alter cluster kafka-cluster", "allow ops alter cluster kafka-cluster"
	for name, c := range map[string]struct {
		choice aclChoice
		want   []access.ACL
		note   string
	}{
		"denials come first, also those of other topics": {
			choice: aclChoice{
				theirs: acls("allow a read topic *", "deny a read topic secret", "allow b read topic other"),
			},
			want: acls("deny a read topic secret", "allow a read topic *"),
		},
		"a wildcard would open a topic that was here before": {
			choice: aclChoice{
				theirs: acls("allow a read topic o*", "allow a read group g", admin), own: []string{"own"},
			},
			want: acls("allow a read group g"), note: "would also apply to own",
		},
		"a denial would lock the importer out, and without it an ACL would grant more": {
			choice: aclChoice{
				ours: acls(importer),
				theirs: acls("deny * read topic orders", "allow a read topic o*",
					"deny * write group g", "deny b read group g"),
			},
			want: acls("deny * write group g", "deny b read group g"),
			note: "would grant what 'deny User:* to read topic orders' forbids",
		},
		"no ACL binds a super user": {
			choice: aclChoice{theirs: acls("deny * read topic orders", admin)},
			want:   acls("deny * read topic orders", admin), note: "makes an administrator",
		},
		"the source has revoked one": {
			choice: aclChoice{ours: acls("allow a read topic orders")}, note: "the source does not have it",
		},
	} {
		var plan accessPlan
		c.choice.topics = []string{"orders"}
		c.choice.plan(&plan)
		must.Equal(t, name, c.want, plan.acls)
		requireText(t, name, plan.notes, c.note)
	}
}

func TestChoiceOfQuotas(t *testing.T) {
	alice := access.Entity{UserKind: access.Named, User: "alice"}
	produce := access.Quota{Entity: alice, Key: access.ProduceRate, Rate: 10}
	var plan accessPlan
	chooseQuotas(
		[]access.Quota{
			produce,
			{Entity: alice, Key: access.FetchRate, Rate: 20},
			{Entity: alice, Key: "request_percentage", Rate: 5},
		},
		[]access.Quota{{Entity: alice, Key: access.FetchRate, Rate: 30}}, &plan)
	must.Equal(t, "the quotas", []access.Quota{produce}, plan.quotas)
	requireText(t, "the notes", plan.notes,
		`request_percentage=5 of user "alice", which Varve lacks`, "already 30 here")
}
