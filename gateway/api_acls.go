package gateway

import (
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/model"
)

// The three ACL APIs. Version 0 knows literal patterns only, which is kmsg's default.
func describeACLsAPI() *api { return newAPI(kmsg.DescribeACLs, 3, (*Server).describeACLs) }
func createACLsAPI() *api   { return newAPI(kmsg.CreateACLs, 3, (*Server).createACLs) }
func deleteACLsAPI() *api   { return newAPI(kmsg.DeleteACLs, 3, (*Server).deleteACLs) }

// Each filter is held against every ACL while the layout is locked.
const maxACLFilters = 1000

var errNoACLs = refuse(kerr.SecurityDisabled, "This broker checks no ACLs; start the brokers with --acls.")

func (s *Server) aclFilter(f kmsg.DeleteACLsRequestFilter) (access.Filter, error) {
	filter := access.Filter{
		Resource: access.Resource(f.ResourceType), Name: f.ResourceName, Pattern: access.Pattern(f.ResourcePatternType),
		Principal: f.Principal, Host: f.Host, Operation: access.Operation(f.Operation), Permission: access.Permission(f.PermissionType),
	}
	return filter, s.aclRefusal(filter.Validate())
}

func (s *Server) aclRefusal(invalid error) error {
	switch {
	case !s.security.ACLs:
		return errNoACLs
	case invalid != nil:
		return refuse(kerr.InvalidRequest, "%v", invalid)
	}
	return nil
}

func (s *Server) describeACLs(ctx context.Context, _ *call, req *kmsg.DescribeACLsRequest) (*kmsg.DescribeACLsResponse, error) {
	ctx, cancel := adminContext(ctx, 0)
	defer cancel()
	resp := kmsg.NewPtrDescribeACLsResponse()
	filter, err := s.aclFilter(kmsg.DeleteACLsRequestFilter{
		ResourceType: req.ResourceType, ResourceName: req.ResourceName, ResourcePatternType: req.ResourcePatternType,
		Principal: req.Principal, Host: req.Host, Operation: req.Operation, PermissionType: req.PermissionType,
	})
	if err == nil {
		_, err = s.member.Refresh(ctx)
	}
	if resp.ErrorCode, resp.ErrorMessage = adminOutcome(err); err != nil {
		return resp, nil
	}
	var last access.ACL
	for _, a := range s.policy().ACLs { // They are sorted by resource.
		if !filter.Selects(a) {
			continue
		}
		if a.Resource != last.Resource || a.Name != last.Name || a.Pattern != last.Pattern {
			resp.Resources = append(resp.Resources, kmsg.DescribeACLsResponseResource{
				ResourceType: kmsg.ACLResourceType(a.Resource), ResourceName: a.Name, ResourcePatternType: kmsg.ACLResourcePatternType(a.Pattern),
			})
		}
		last = a
		resource := &resp.Resources[len(resp.Resources)-1]
		resource.ACLs = append(resource.ACLs, kmsg.DescribeACLsResponseResourceACL{
			Principal: a.Principal, Host: a.Host, Operation: kmsg.ACLOperation(a.Operation), PermissionType: kmsg.ACLPermissionType(a.Permission),
		})
	}
	return resp, nil
}

func (s *Server) createACLs(ctx context.Context, c *call, req *kmsg.CreateACLsRequest) (*kmsg.CreateACLsResponse, error) {
	var change model.AccessChange
	refusals := make([]error, len(req.Creations))
	for i, wanted := range req.Creations {
		a := access.ACL{
			Resource: access.Resource(wanted.ResourceType), Name: wanted.ResourceName, Pattern: access.Pattern(wanted.ResourcePatternType),
			Principal: wanted.Principal, Host: wanted.Host, Operation: access.Operation(wanted.Operation), Permission: access.Permission(wanted.PermissionType),
		}
		if refusals[i] = s.aclRefusal(a.Validate()); refusals[i] == nil {
			change.Put.ACLs = append(change.Put.ACLs, a)
		}
	}
	var failed error
	if len(change.Put.ACLs) > 0 {
		failed = s.changeAccess(ctx, c, func(*access.Policy) model.AccessChange { return change })
	}
	resp := kmsg.NewPtrCreateACLsResponse()
	resp.Results = make([]kmsg.CreateACLsResponseResult, len(refusals))
	for i, err := range refusals {
		resp.Results[i].ErrorCode, resp.Results[i].ErrorMessage = adminOutcome(cmp.Or(err, failed))
	}
	return resp, nil
}

func (s *Server) deleteACLs(ctx context.Context, c *call, req *kmsg.DeleteACLsRequest) (*kmsg.DeleteACLsResponse, error) {
	filters, refusals := make([]access.Filter, len(req.Filters)), make([]error, len(req.Filters))
	for i, f := range req.Filters {
		if filters[i], refusals[i] = s.aclFilter(f); len(filters) > maxACLFilters {
			refusals[i] = refuse(kerr.InvalidRequest, "A request may have %d filters.", maxACLFilters)
		}
	}
	resp := kmsg.NewPtrDeleteACLsResponse()
	resp.Results = make([]kmsg.DeleteACLsResponseResult, len(filters))
	var failed error
	if slices.Contains(refusals, nil) {
		failed = s.changeAccess(ctx, c, func(policy *access.Policy) (change model.AccessChange) {
			for _, a := range policy.ACLs {
				// An ACL is reported once, for the first filter that selects it.
				for i, filter := range filters {
					if refusals[i] == nil && filter.Selects(a) {
						change.Drop.ACLs = append(change.Drop.ACLs, a)
						resp.Results[i].MatchingACLs = append(resp.Results[i].MatchingACLs, deletedACL(a))
						break
					}
				}
			}
			return change
		})
	}
	for i, err := range refusals {
		result := &resp.Results[i]
		if result.ErrorCode, result.ErrorMessage = adminOutcome(cmp.Or(err, failed)); failed != nil {
			result.MatchingACLs = nil
		}
	}
	return resp, nil
}

func deletedACL(a access.ACL) kmsg.DeleteACLsResponseResultMatchingACL {
	return kmsg.DeleteACLsResponseResultMatchingACL{
		ResourceType: kmsg.ACLResourceType(a.Resource), ResourceName: a.Name, ResourcePatternType: kmsg.ACLResourcePatternType(a.Pattern),
		Principal: a.Principal, Host: a.Host, Operation: kmsg.ACLOperation(a.Operation), PermissionType: kmsg.ACLPermissionType(a.Permission),
	}
}

// changeAccess makes a change of users or ACLs, and logs who made it.
func (s *Server) changeAccess(ctx context.Context, c *call, decide func(*access.Policy) model.AccessChange) error {
	ctx, cancel := adminContext(ctx, 0)
	defer cancel()
	var change model.AccessChange
	err := s.admin.ChangeAccess(ctx, func(policy *access.Policy) model.AccessChange {
		change = decide(policy)
		return change
	})
	if err == nil && !change.IsEmpty() {
		s.logger.Info("changed users or ACLs", "principal", c.principal, "client", c.host,
			"acls_added", len(change.Put.ACLs), "acls_removed", len(change.Drop.ACLs),
			"credentials_set", len(change.Put.Credentials), "credentials_removed", len(change.Drop.Credentials))
	}
	return err
}
