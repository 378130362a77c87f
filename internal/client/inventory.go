package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/model"
)

// This file reads and writes what a cluster holds beside its records, in bulk and without loss, for an import.

var (
	// ErrNoACLs is the error of asking for the ACLs of a cluster that checks none.
	ErrNoACLs = kerr.SecurityDisabled
	// ErrHasMembers refuses offsets from outside a group that has members.
	ErrHasMembers = errors.New("the group has members")
	// ErrUnsupported means that the cluster is too old for a request.
	ErrUnsupported = errors.New("this version of Kafka cannot list them")
)

// perRequest is how many topics, ACLs or quotas one request names.
const perRequest = 250

// SettingsOf returns the settings of topics. A topic whose settings the broker has refused is in refused instead.
func (c *Client) SettingsOf(
	ctx context.Context, topics []string,
) (settings map[string][]Setting, refused map[string]error, err error) {
	settings, refused = map[string][]Setting{}, map[string]error{}
	for some := range slices.Chunk(topics, perRequest) {
		request := &kafka.DescribeConfigsRequest{}
		for _, name := range some {
			resource := kafka.DescribeConfigRequestResource{ResourceType: kafka.ResourceTypeTopic, ResourceName: name}
			request.Resources = append(request.Resources, resource)
		}
		err := call(ctx, c, c.kafka.DescribeConfigs, request, func(response *kafka.DescribeConfigsResponse) error {
			for _, resource := range response.Resources {
				if resource.Error != nil {
					refused[resource.ResourceName] = reword(resource.Error)
				} else {
					settings[resource.ResourceName] = settingsOf(resource.ConfigEntries)
				}
			}
			return nil
		})
		if err != nil {
			return nil, nil, err
		}
	}
	return settings, refused, nil
}

// Commit is a group's offset in one partition, with the text that its consumer has attached. Kafka Streams keeps its
// stream time there.
type Commit struct {
	Offset   int64
	Metadata string
}

// Commits returns all of a group's offsets. With stable, it waits for the transactions that are committing some.
func (c *Client) Commits(ctx context.Context, group string, stable bool) (map[model.TopicPartition]Commit, error) {
	request := kmsg.NewPtrOffsetFetchRequest()
	request.Group, request.RequireStable = group, stable
	commits := map[model.TopicPartition]Commit{}
	err := ask(ctx, c, request, func(response *kmsg.OffsetFetchResponse) error {
		err := errorOf(response.ErrorCode, nil)
		for _, t := range response.Topics {
			for _, p := range t.Partitions {
				if err = cmp.Or(err, errorOf(p.ErrorCode, nil)); p.Offset >= 0 {
					at := model.TopicPartition{Topic: t.Topic, Partition: p.Partition}
					commits[at] = Commit{Offset: p.Offset, Metadata: *cmp.Or(p.Metadata, new(""))}
				}
			}
		}
		return err
	})
	if errors.Is(err, kerr.GroupIDNotFound) {
		return nil, nil
	}
	return commits, err
}

// SetCommits stores offsets for a group that has no members.
func (c *Client) SetCommits(ctx context.Context, group string, commits map[model.TopicPartition]Commit) error {
	topics := map[string][]kmsg.OffsetCommitRequestTopicPartition{}
	for at, commit := range commits {
		topics[at.Topic] = append(topics[at.Topic], kmsg.OffsetCommitRequestTopicPartition{
			Partition: at.Partition, Offset: commit.Offset, LeaderEpoch: -1, Metadata: &commit.Metadata,
		})
	}
	request := &kmsg.OffsetCommitRequest{Group: group, Generation: noGeneration}
	for topic, partitions := range topics {
		request.Topics = append(request.Topics, kmsg.OffsetCommitRequestTopic{Topic: topic, Partitions: partitions})
	}
	err := c.sendCommit(ctx, request)
	if endsGeneration(err) {
		return ErrHasMembers
	}
	return err
}

// Members returns how many members a group has, which is 0 if it does not exist.
func (c *Client) Members(ctx context.Context, name string) (int, error) {
	group, err := c.findGroup(ctx, name)
	if errors.Is(err, kerr.GroupIDNotFound) {
		return 0, nil
	}
	return len(group.Members), err
}

// AllACLs returns every ACL.
func (c *Client) AllACLs(ctx context.Context) (acls []access.ACL, err error) {
	request := &kmsg.DescribeACLsRequest{
		ResourceType: access.Any, ResourcePatternType: access.Any, Operation: access.Any, PermissionType: access.Any,
	}
	err = ask(ctx, c, request, func(response *kmsg.DescribeACLsResponse) error {
		acls = nil
		for _, r := range response.Resources {
			for _, a := range r.ACLs {
				acls = append(acls, access.ACL{
					Resource: access.Resource(r.ResourceType), Name: r.ResourceName,
					Pattern: access.Pattern(r.ResourcePatternType), Principal: a.Principal, Host: a.Host,
					Operation: access.Operation(a.Operation), Permission: access.Permission(a.PermissionType),
				})
			}
		}
		return errorOf(response.ErrorCode, response.ErrorMessage)
	})
	return acls, err
}

// AddACLs adds ACLs in order, and stops after the first request that fails.
func (c *Client) AddACLs(ctx context.Context, acls []access.ACL) error {
	for some := range slices.Chunk(acls, perRequest) {
		request := kmsg.NewPtrCreateACLsRequest()
		for _, a := range some {
			request.Creations = append(request.Creations, creationOf(a))
		}
		err := ask(ctx, c, request, func(response *kmsg.CreateACLsResponse) (err error) {
			for _, result := range response.Results {
				err = cmp.Or(err, errorOf(result.ErrorCode, result.ErrorMessage))
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func creationOf(a access.ACL) kmsg.CreateACLsRequestCreation {
	return kmsg.CreateACLsRequestCreation{
		ResourceType: kmsg.ACLResourceType(a.Resource), ResourceName: a.Name,
		ResourcePatternType: kmsg.ACLResourcePatternType(a.Pattern), Principal: a.Principal, Host: a.Host,
		Operation: kmsg.ACLOperation(a.Operation), PermissionType: kmsg.ACLPermissionType(a.Permission),
	}
}

// DescribeACL returns an ACL in the words that the commands take.
func DescribeACL(a access.ACL) ACL {
	r := creationOf(a)
	return aclOf(a.Principal, a.Host, a.Name, r.ResourceType, r.ResourcePatternType, r.Operation, r.PermissionType)
}

// Kafka's names for the kinds of thing that a quota may be for.
const (
	userEntity   = "user"
	clientEntity = "client-id"
)

// AllQuotas returns every quota of users and client ids, and names the other kinds of entity that have one. It does not
// use kafka-go's call, which cannot tell the default from an empty name.
func (c *Client) AllQuotas(ctx context.Context) (quotas []access.Quota, others []string, err error) {
	request := kmsg.NewPtrDescribeClientQuotasRequest()
	if err := c.require(ctx, request); err != nil {
		return nil, nil, err
	}
	err = ask(ctx, c, request, func(response *kmsg.DescribeClientQuotasResponse) error {
		quotas, others = nil, nil
		for _, entry := range response.Entries {
			entity, other := entityOf(entry.Entity)
			if other != "" {
				others = append(others, other)
				continue
			}
			for _, value := range entry.Values {
				quota := access.Quota{Entity: entity, Key: value.Key, Rate: math.MaxInt64}
				if value.Value < math.MaxInt64 {
					quota.Rate = int64(value.Value)
				}
				quotas = append(quotas, quota)
			}
		}
		return errorOf(response.ErrorCode, response.ErrorMessage)
	})
	return quotas, others, err
}

func entityOf(parts []kmsg.DescribeClientQuotasResponseEntryEntity) (entity access.Entity, other string) {
	for _, part := range parts {
		kind, name := access.Default, ""
		if part.Name != nil {
			kind, name = access.Named, *part.Name
		}
		switch part.Type {
		case userEntity:
			entity.UserKind, entity.User = kind, name
		case clientEntity:
			entity.ClientKind, entity.ClientID = kind, name
		default:
			other = fmt.Sprintf("%s %s", part.Type, cmp.Or(name, "(default)"))
		}
	}
	return entity, other
}

// SetQuotas sets quotas.
func (c *Client) SetQuotas(ctx context.Context, quotas []access.Quota) error {
	for some := range slices.Chunk(quotas, perRequest) {
		ops := map[access.Entity][]kmsg.AlterClientQuotasRequestEntryOp{}
		for _, q := range some {
			op := kmsg.AlterClientQuotasRequestEntryOp{Key: q.Key, Value: float64(q.Rate)}
			ops[q.Entity] = append(ops[q.Entity], op)
		}
		request := kmsg.NewPtrAlterClientQuotasRequest()
		for e := range ops {
			parts := append(partOf(userEntity, e.UserKind, e.User), partOf(clientEntity, e.ClientKind, e.ClientID)...)
			request.Entries = append(request.Entries, kmsg.AlterClientQuotasRequestEntry{Entity: parts, Ops: ops[e]})
		}
		err := ask(ctx, c, request, func(response *kmsg.AlterClientQuotasResponse) (err error) {
			for _, entry := range response.Entries {
				err = cmp.Or(err, errorOf(entry.ErrorCode, entry.ErrorMessage))
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func partOf(entityType string, kind access.Kind, name string) []kmsg.AlterClientQuotasRequestEntryEntity {
	switch kind {
	case access.Named:
		return []kmsg.AlterClientQuotasRequestEntryEntity{{Type: entityType, Name: &name}}
	case access.Default:
		return []kmsg.AlterClientQuotasRequestEntryEntity{{Type: entityType}}
	default:
		return nil
	}
}

// require returns ErrUnsupported if the cluster does not have a request's API.
func (c *Client) require(ctx context.Context, request kmsg.Request) error {
	return ask(ctx, c, kmsg.NewPtrApiVersionsRequest(), func(offered *kmsg.ApiVersionsResponse) error {
		if !kversion.FromApiVersionsResponse(offered).HasKey(request.Key()) {
			return ErrUnsupported
		}
		return nil
	})
}
