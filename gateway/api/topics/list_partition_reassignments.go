package topics

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/metadata/access"
)

func authorizeListPartitionReassignments(acl *auth.Checker, req *kmsg.ListPartitionReassignmentsRequest) api.Decision {
	return api.RefuseIf(req, acl.RequireOnCluster(access.Describe))
}

// listPartitionReassignments lists nothing, because a partition moves in one statement and has no replicas to copy. It
// is served because kafka-topics.sh calls it to describe a topic.
func listPartitionReassignments(
	_ context.Context, _ *api.Call,
	_ *kmsg.ListPartitionReassignmentsRequest, _ *kmsg.ListPartitionReassignmentsResponse,
) {
}
