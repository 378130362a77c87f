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

// aclVersion is the first with prefixed patterns.
const aclVersion = 1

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

// ACLSelection is a set of ACLs as a command names it. To list or delete, what
// is left empty selects anything.
type ACLSelection struct {
	// Principal may be a bare user name.
	Principal, Host string
	Operations      []string
	// Resources are names by their kind. A name that ends in * is a prefix.
	Resources   map[kmsg.ACLResourceType][]string
	Allow, Deny bool
}

type aclFilter = kmsg.DeleteACLsRequestFilter

func (s ACLSelection) filters() (filters []aclFilter, err error) {
	base := aclFilter{ResourceType: access.Any, ResourcePatternType: access.Any, PermissionType: access.Any}
	if s.Principal != "" {
		if base.Principal = &s.Principal; !strings.Contains(s.Principal, ":") {
			s.Principal = "User:" + s.Principal
		}
	}
	if s.Host != "" {
		base.Host = &s.Host
	}
	if s.Allow != s.Deny {
		if base.PermissionType = kmsg.ACLPermissionTypeAllow; s.Deny {
			base.PermissionType = kmsg.ACLPermissionTypeDeny
		}
	}
	operations, err := parseOperations(s.Operations)
	if err != nil {
		return nil, err
	}
	for _, base.Operation = range operations {
		if len(s.Resources) == 0 {
			filters = append(filters, base)
		}
		for kind := kmsg.ACLResourceTypeTopic; kind <= kmsg.ACLResourceTypeUser; kind++ {
			for _, name := range s.Resources[kind] {
				f := base
				f.ResourceType, f.ResourceName, f.ResourcePatternType = kind, &name, kmsg.ACLResourcePatternTypeLiteral
				if prefix, starred := strings.CutSuffix(name, "*"); starred && prefix != "" {
					f.ResourceName, f.ResourcePatternType = &prefix, kmsg.ACLResourcePatternTypePrefixed
				}
				filters = append(filters, f)
			}
		}
	}
	return filters, nil
}

func parseOperations(names []string) (operations []kmsg.ACLOperation, err error) {
	for _, name := range names {
		op, err := kmsg.ParseACLOperation(strings.TrimSpace(name))
		if err != nil || op == kmsg.ACLOperationAny {
			return nil, fmt.Errorf("%q is not an operation; they are all, read, write, create, delete, alter, describe, "+
				"describe-configs, alter-configs, idempotent-write and cluster-action", name)
		}
		operations = append(operations, op)
	}
	if operations == nil {
		operations = append(operations, kmsg.ACLOperationAny)
	}
	return operations, nil
}

func worded(a kmsg.CreateACLsRequestCreation) ACL {
	word := func(value fmt.Stringer) string { return strings.ReplaceAll(strings.ToLower(value.String()), "_", "-") }
	return ACL{
		Principal: a.Principal, Permission: word(a.PermissionType), Operation: word(a.Operation),
		Resource: word(a.ResourceType), Name: a.ResourceName, Pattern: word(a.ResourcePatternType), Host: a.Host,
	}
}

// CreateACLs adds an ACL for each operation on each resource, and returns them.
func (c *Client) CreateACLs(ctx context.Context, s ACLSelection) (created []ACL, err error) {
	s.Host, s.Allow = cmp.Or(s.Host, access.Wildcard), !s.Deny
	_, notAddress := netip.ParseAddr(s.Host)
	switch {
	case s.Principal == "" || len(s.Operations) == 0 || len(s.Resources) == 0:
		return nil, errors.New("an ACL needs a principal, --operation, and one of --topic, --group, --transactional-id and --cluster")
	case s.Host != access.Wildcard && notAddress != nil && !strings.Contains(s.Host, "/"):
		return nil, fmt.Errorf("--host %q would match no client; give an IP address, or a network such as 10.0.0.0/8", s.Host)
	}
	filters, err := s.filters()
	if err != nil {
		return nil, err
	}
	req := &kmsg.CreateACLsRequest{Version: aclVersion}
	for i, f := range filters {
		req.Creations = append(req.Creations, kmsg.CreateACLsRequestCreation{
			ResourceType: f.ResourceType, ResourceName: *f.ResourceName, ResourcePatternType: f.ResourcePatternType,
			Principal: *f.Principal, Host: *f.Host, Operation: f.Operation, PermissionType: f.PermissionType,
		})
		created = append(created, worded(req.Creations[i]))
	}
	return created, c.retry(ctx, func(ctx context.Context) error {
		resp, err := askBroker[*kmsg.CreateACLsResponse](ctx, c, anyBroker, req)
		if err != nil {
			return err
		}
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
		var resp *kmsg.DescribeACLsResponse
		if err := c.retry(ctx, func(ctx context.Context) (err error) {
			if resp, err = askBroker[*kmsg.DescribeACLsResponse](ctx, c, anyBroker, &kmsg.DescribeACLsRequest{
				Version: aclVersion, ResourceType: f.ResourceType, ResourceName: f.ResourceName, ResourcePatternType: kmsg.ACLResourcePatternTypeMatch,
				Principal: f.Principal, Host: f.Host, Operation: f.Operation, PermissionType: f.PermissionType,
			}); err != nil {
				return err
			}
			return errorOf(resp.ErrorCode, resp.ErrorMessage)
		}); err != nil {
			return nil, err
		}
		for _, r := range resp.Resources {
			for _, a := range r.ACLs {
				acl := worded(kmsg.CreateACLsRequestCreation{
					ResourceType: r.ResourceType, ResourceName: r.ResourceName, ResourcePatternType: r.ResourcePatternType,
					Principal: a.Principal, Host: a.Host, Operation: a.Operation, PermissionType: a.PermissionType,
				})
				if !seen[acl] {
					acls, seen[acl] = append(acls, acl), true
				}
			}
		}
	}
	return acls, nil
}

// DeleteACLs removes the ACLs selected, and returns them. A resource's name selects only that pattern.
func (c *Client) DeleteACLs(ctx context.Context, s ACLSelection) (deleted []ACL, err error) {
	if s.Principal == "" && len(s.Resources) == 0 {
		return nil, errors.New("name a principal or a resource whose ACLs to delete")
	}
	filters, err := s.filters()
	if err != nil {
		return nil, err
	}
	err = c.retry(ctx, func(ctx context.Context) error {
		resp, err := askBroker[*kmsg.DeleteACLsResponse](ctx, c, anyBroker, &kmsg.DeleteACLsRequest{Version: aclVersion, Filters: filters})
		if err != nil {
			return err
		}
		for _, result := range resp.Results {
			err = cmp.Or(err, errorOf(result.ErrorCode, result.ErrorMessage))
			for _, a := range result.MatchingACLs {
				deleted = append(deleted, worded(kmsg.CreateACLsRequestCreation{
					ResourceType: a.ResourceType, ResourceName: a.ResourceName, ResourcePatternType: a.ResourcePatternType,
					Principal: a.Principal, Host: a.Host, Operation: a.Operation, PermissionType: a.PermissionType,
				}))
			}
		}
		return err
	})
	if err == nil && deleted == nil {
		return nil, errors.New("no ACL matches; see 'varve acl list'")
	}
	return deleted, err
}
