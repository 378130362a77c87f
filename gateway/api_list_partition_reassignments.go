package gateway

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// listPartitionReassignmentsAPI serves ListPartitionReassignments, which
// kafka-topics.sh calls to describe a topic. A partition moves in one statement
// and has no replicas to copy, so no reassignment is ever in progress.
func listPartitionReassignmentsAPI() *api {
	return newAPI(kmsg.ListPartitionReassignments, 0, (*Server).listPartitionReassignments)
}

func (s *Server) listPartitionReassignments(
	_ context.Context, _ *call, _ *kmsg.ListPartitionReassignmentsRequest,
) (*kmsg.ListPartitionReassignmentsResponse, error) {
	return kmsg.NewPtrListPartitionReassignmentsResponse(), nil
}
