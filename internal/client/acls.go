package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/metadata/access"
)

// ACL is one rule, in the words that the commands take.
type ACL struct {
	Principal  string `json:"principal"`
	Permission string `json:"permission"`
	Operation  string `json:"operation"`
	Resource   string `json:"resource"`
	Name       string `json:"name"`
	Pattern    string `json:"pattern"`
	Host       string `json:"host"`
}

// ACLSelection is a set of ACLs as a command names it. When ACLs are listed or deleted, an empty field matches all.
type ACLSelection struct {
	// Principal may be a bare user name.
	Principal, Host string
	Operations      []string
	Allow, Deny     bool
	// resources have only their type, name and pattern set.
	resources []aclFilter
}

// Add selects resources of one type. A name that ends in * is a prefix.
func (s *ACLSelection) Add(kind kmsg.ACLResourceType, names ...string) {
	for _, name := range names {
		pattern := kmsg.ACLResourcePatternTypeLiteral
		if prefix, starred := strings.CutSuffix(name, "*"); starred && prefix != "" {
			name = prefix
			pattern = kmsg.ACLResourcePatternTypePrefixed
		}
		resource := aclFilter{ResourceType: kind, ResourceName: &name, ResourcePatternType: pattern}
		s.resources = append(s.resources, resource)
	}
}

type aclFilter = kmsg.DeleteACLsRequestFilter

// filters returns one filter for each operation on each resource.
func (s *ACLSelection) filters() (filters []aclFilter, err error) {
	var principal, host *string
	if strings.Contains(s.Principal, ":") {
		principal = &s.Principal
	} else if s.Principal != "" {
		principal = new("User:" + s.Principal)
	}
	if s.Host != "" {
		host = &s.Host
	}
	permission := kmsg.ACLPermissionTypeAny
	if s.Allow && !s.Deny {
		permission = kmsg.ACLPermissionTypeAllow
	} else if s.Deny && !s.Allow {
		permission = kmsg.ACLPermissionTypeDeny
	}
	resources := s.resources
	if len(resources) == 0 {
		resources = []aclFilter{{ResourceType: access.Any, ResourcePatternType: access.Any}}
	}
	operations, err := parseOperations(s.Operations)
	for _, operation := range operations {
		for _, f := range resources {
			f.Principal = principal
			f.Host = host
			f.PermissionType = permission
			f.Operation = operation
			filters = append(filters, f)
		}
	}
	return filters, err
}

func parseOperations(names []string) (operations []kmsg.ACLOperation, err error) {
	for _, name := range names {
		op, err := kmsg.ParseACLOperation(strings.TrimSpace(name))
		if err != nil || op == kmsg.ACLOperationAny {
			return nil, fmt.Errorf("%q is not an operation; they are all, read, write, create, delete, alter, "+
				"describe, describe-configs, alter-configs, idempotent-write and cluster-action", name)
		}
		operations = append(operations, op)
	}
	if operations == nil {
		operations = append(operations, kmsg.ACLOperationAny)
	}
	return operations, nil
}

// aclOf returns the ACL for the fields of a request or a response, each of which has its own type for them.
func aclOf(principal, host, name string, resource, pattern, operation, permission fmt.Stringer) ACL {
	word := func(value fmt.Stringer) string { return strings.ReplaceAll(strings.ToLower(value.String()), "_", "-") }
	return ACL{principal, word(permission), word(operation), word(resource), name, word(pattern), host}
}

// CreateACLs adds an ACL for each operation on each resource, and returns them.
func (c *Client) CreateACLs(ctx context.Context, s ACLSelection) (created []ACL, err error) {
	s.Host = cmp.Or(s.Host, access.Wildcard)
	s.Allow = !s.Deny
	_, notAddress := netip.ParseAddr(s.Host)
	switch {
	case s.Principal == "" || len(s.Operations) == 0 || len(s.resources) == 0:
		return nil, errors.New("an ACL needs a principal, --operation, " +
			"and one of --topic, --group, --transactional-id and --cluster")
	case s.Host != access.Wildcard && notAddress != nil && !strings.Contains(s.Host, "/"):
		return nil, fmt.Errorf("--host %q would match no client; give an IP address, "+
			"or a network such as 10.0.0.0/8", s.Host)
	}
	filters, err := s.filters()
	if err != nil {
		return nil, err
	}
	req := kmsg.NewPtrCreateACLsRequest()
	for _, f := range filters {
		req.Creations = append(req.Creations, kmsg.CreateACLsRequestCreation{
			ResourceType:        f.ResourceType,
			ResourceName:        *f.ResourceName,
			ResourcePatternType: f.ResourcePatternType,
			Principal:           *f.Principal,
			Host:                *f.Host,
			Operation:           f.Operation,
			PermissionType:      f.PermissionType,
		})
		created = append(created, aclOf(*f.Principal, *f.Host, *f.ResourceName,
			f.ResourceType, f.ResourcePatternType, f.Operation, f.PermissionType))
	}
	return created, askSeed(ctx, c, req, func(resp *kmsg.CreateACLsResponse) (err error) {
		for _, result := range resp.Results {
			err = cmp.Or(err, errorOf(result.ErrorCode, result.ErrorMessage))
		}
		return err
	})
}

// ListACLs returns the ACLs selected. A resource's name selects every ACL that applies to it.
func (c *Client) ListACLs(ctx context.Context, s ACLSelection) ([]ACL, error) {
	filters, err := s.filters()
	if err != nil {
		return nil, err
	}
	acls, seen := []ACL{}, map[ACL]bool{}
	for _, f := range filters {
		req := &kmsg.DescribeACLsRequest{
			ResourceType:        f.ResourceType,
			ResourceName:        f.ResourceName,
			ResourcePatternType: kmsg.ACLResourcePatternTypeMatch,
			Principal:           f.Principal,
			Host:                f.Host,
			Operation:           f.Operation,
			PermissionType:      f.PermissionType,
		}
		err := askSeed(ctx, c, req, func(resp *kmsg.DescribeACLsResponse) error {
			for _, r := range resp.Resources {
				for _, a := range r.ACLs {
					acl := aclOf(a.Principal, a.Host, r.ResourceName,
						r.ResourceType, r.ResourcePatternType, a.Operation, a.PermissionType)
					if !seen[acl] {
						acls = append(acls, acl)
						seen[acl] = true
					}
				}
			}
			return errorOf(resp.ErrorCode, resp.ErrorMessage)
		})
		if err != nil {
			return nil, err
		}
	}
	return acls, nil
}

// DeleteACLs removes the ACLs selected, and returns them. A resource's name selects only that pattern.
func (c *Client) DeleteACLs(ctx context.Context, s ACLSelection) (deleted []ACL, err error) {
	if s.Principal == "" && len(s.resources) == 0 {
		return nil, errors.New("name a principal or a resource whose ACLs to delete")
	}
	filters, err := s.filters()
	if err != nil {
		return nil, err
	}
	req := &kmsg.DeleteACLsRequest{Filters: filters}
	err = askSeed(ctx, c, req, func(resp *kmsg.DeleteACLsResponse) (err error) {
		for _, result := range resp.Results {
			err = cmp.Or(err, errorOf(result.ErrorCode, result.ErrorMessage))
			for _, a := range result.MatchingACLs {
				deleted = append(deleted, aclOf(a.Principal, a.Host, a.ResourceName,
					a.ResourceType, a.ResourcePatternType, a.Operation, a.PermissionType))
			}
		}
		return err
	})
	if err == nil && deleted == nil {
		return nil, errors.New("no ACL matches; see 'varve acl list'")
	}
	return deleted, err
}
