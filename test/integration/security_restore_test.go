package integration

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/internal/broker/brokertest/rights"
	"github.com/varvelog/varve/internal/recovery/restore"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/tiering/catalog"
)

func TestARestoreBringsBackUsersAndACLs(t *testing.T) {
	t.Parallel()
	lost := brokertest.Start(t, withSASL, func(c *broker.Config) { c.Log.CheckpointInterval = 10 * time.Millisecond })
	admin := lost.Dial().Login(brokertest.Admin)
	mustCreateTopic(t, admin, "open", 1)
	mustCreateTopic(t, admin, "closed", 1)
	createUsers(t, admin, "ada", "gone")
	succeed(
		t,
		admin,
		&kmsg.AlterUserSCRAMCredentialsRequest{
			Deletions: []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{Name: "gone", Mechanism: 1}},
		},
	)
	deny := onTopic(access.All, "ada", "closed")
	deny.PermissionType = kmsg.ACLPermissionTypeDeny
	grant(t, admin, onTopic(access.Read, "ada", access.Wildcard), deny)
	brokertest.Eventually(t, "the ACLs are in the bucket", func() bool {
		saved, err := catalog.Newest(t.Context(), lost.Bucket)
		return err == nil && len(saved.ACLs) == 2
	})
	lost.Crash()

	successor := brokertest.NewEmptyCluster(t, withSASL)
	successor.Bucket = lost.Bucket
	_, err := restore.Run(t.Context(), successor.PostgresURL, successor.Bucket)
	must.Succeed(t, err)
	b := successor.Start()
	topics := succeed(t, b.Dial().Login("ada"), &kmsg.MetadataRequest{}).(*kmsg.MetadataResponse).Topics
	if len(topics) != 1 || *topics[0].Topic != "open" {
		t.Errorf("ada sees %+v", topics)
	}
	if b.Dial().TryLogin("gone", rights.Password).ErrorCode == 0 {
		t.Error("a deleted user came back")
	}
}
