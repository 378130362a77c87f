//go:build integration

package faults

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/varvelog/varve/test/harness"
	"github.com/varvelog/varve/test/system/faults/history"
)

// This file has the faults and the check that concern the objects which the journal points at.

// journalBuckets are the names of the stores in a setup that has journal buckets. Each is named after its zone.
var journalBuckets = threeZones

// untieredSQL ends a query on the ranges r of journal rows j that no checkpoint has covered, and their partitions p.
const untieredSQL = `
  FROM journal j CROSS JOIN unnest(partition_ids, end_offsets) AS r(id, end_offset)
  JOIN partitions p ON p.id = r.id AND p.tiered_end < r.end_offset
  JOIN topics t ON t.id = p.topic_id AND t.deleted_at IS NULL`

// ledBySQL says that the partition p is led by the broker whose peer address is $1.
const ledBySQL = `p.leader IN (SELECT id FROM sessions WHERE peer_address = $1)`

func (r *testCluster) hasObject(bucket, key string) bool {
	_, err := r.cluster.MinIO.Client.StatObject(r.t.Context(), bucket, key, minio.StatObjectOptions{})
	if err != nil && minio.ToErrorResponse(err).StatusCode != http.StatusNotFound {
		r.t.Fatalf("look for %s in %s: %v", key, bucket, err)
	}
	return err == nil
}

// missingObjects reports the objects that hold acknowledged records, and are in no bucket. To a client that only looks
// like a partition that never answers, so this finds it sooner and says why.
func (r *testCluster) missingObjects() (found []history.Violation) {
	if !slices.ContainsFunc(r.nodes, func(n *node) bool { return !n.released }) {
		return nil // The last release's schema has no such pointers.
	}
	buckets := []string{harness.BucketName}
	if r.setup.journalBuckets {
		buckets = slices.Concat(journalBuckets, buckets)
	}
	const neededSQL = `SELECT DISTINCT unnest(j.objects)` + untieredSQL
	absent := slices.DeleteFunc(queryColumn[string](r, neededSQL), func(key string) bool {
		return slices.ContainsFunc(buckets, func(bucket string) bool { return r.hasObject(bucket, key) })
	})
	// An object may rightly have gone since the first query.
	for _, key := range queryColumn[string](r, neededSQL) {
		if slices.Contains(absent, key) {
			detail := fmt.Sprintf("the journal points at %s, which is in no bucket", key)
			found = append(found, history.Violation{Kind: history.Lost, Detail: detail})
		}
	}
	return found
}

// awaitNewObject waits until some broker has committed records that are only in a journal object. It returns that
// broker and the object's key.
func (r *testCluster) awaitNewObject() (leader *node, key string) {
	nodes := r.shuffledNodes()
	before := r.count(`SELECT coalesce(max(id), 0) FROM journal`) // A checkpoint in flight may cover these rows.
	r.await("a journal row that points at an object", func() bool {
		return slices.ContainsFunc(nodes, func(n *node) bool {
			keys := queryColumn[string](r, `SELECT unnest(j.objects)`+untieredSQL+` WHERE j.id > $2 AND `+ledBySQL,
				n.peers.addr, before)
			if len(keys) > 0 {
				leader, key = n, keys[0]
			}
			return len(keys) > 0
		})
	})
	return leader, key
}

// awaitCheckpointed waits until checkpoints have covered all that is in the journal now, or until they never can.
func (r *testCluster) awaitCheckpointed() {
	last := r.count(`SELECT coalesce(max(id), 0) FROM journal`)
	r.await("the journal to be checkpointed", func() bool {
		return r.count(`SELECT count(*)`+untieredSQL+` WHERE j.id <= $1`, last) == 0 || len(r.missingObjects()) > 0
	})
}

// outlastGrace keeps records in the journal for longer than an unused object is kept, and then kills their leader.
// Brokers look for unused objects after a checkpoint, so one that is too early to cover the records still succeeds.
func outlastGrace(r *testCluster) {
	r.setBucketFault(bucketFault{isSegmentUpload, stall.harm})
	time.Sleep(checkpointInterval)
	victim, _ := r.awaitNewObject()
	r.setBucketFault(failCheckpoints)
	time.Sleep(gcGrace + 2*compactionInterval)
	victim.Kill()
	r.setBucketFault(bucketFault{})
	victim.Start()
}

// loseJournalBucket destroys one journal bucket, together with a broker that has records in it. The bucket comes back
// empty, but only after the other brokers have moved those records into segments.
func loseJournalBucket(r *testCluster) {
	r.setBucketFault(failCheckpoints)
	victim, key := r.awaitNewObject()
	first := r.random.IntN(len(journalBuckets))
	candidates := slices.Concat(journalBuckets[first:], journalBuckets[:first])
	// An object that has gone to the main bucket is in none of them.
	lost := candidates[max(0, slices.IndexFunc(candidates, func(b string) bool { return r.hasObject(b, key) }))]
	victim.Kill()
	r.destroyBucket(lost)
	r.awaitReplaced(victim)
	r.awaitCheckpointed()
	if r.coin() {
		victim.Start()
	} else {
		defer victim.Start()
	}
	r.setBucketFault(bucketFault{})
}

// destroyBucket empties a bucket, and makes it unreachable until the next change of the bucket fault.
func (r *testCluster) destroyBucket(name string) {
	isToLost := func(req *http.Request) bool { return strings.HasPrefix(req.URL.Path, "/"+name) }
	r.setBucketFault(bucketFault{isToLost, unreachable.harm})
	ctx, client := harness.Context(r.t), r.cluster.MinIO.Client
	objects := client.ListObjects(ctx, name, minio.ListObjectsOptions{Recursive: true})
	for failure := range client.RemoveObjects(ctx, name, objects, minio.RemoveObjectsOptions{}) {
		r.t.Errorf("empty the bucket %s: %v", name, failure.Err)
	}
}
