// Package access is Kafka's model of who may do what: ACLs, users' credentials and quotas, and the security that a
// cluster requires of its brokers. It is pure. Start with Policy, which answers every question about them. The numbers
// of the constants are Kafka's, and they are stored.
package access

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"unicode/utf8"
)

// Resource is a kind of thing that an ACL can name.
type Resource int8

// The kinds of resource.
const (
	Topic           Resource = 2
	Group           Resource = 3
	Cluster         Resource = 4
	TransactionalID Resource = 5
	DelegationToken Resource = 6
	User            Resource = 7
)

// Operation is something that may be done to a resource.
type Operation int8

// The operations.
const (
	All             Operation = 2
	Read            Operation = 3
	Write           Operation = 4
	Create          Operation = 5
	Delete          Operation = 6
	Alter           Operation = 7
	Describe        Operation = 8
	ClusterAction   Operation = 9
	DescribeConfigs Operation = 10
	AlterConfigs    Operation = 11
	IdempotentWrite Operation = 12
	CreateTokens    Operation = 13
	DescribeTokens  Operation = 14
	TwoPhaseCommit  Operation = 15
)

// Pattern says how an ACL's name is compared with a resource's.
type Pattern int8

// The patterns. Match is for filters, where it selects every ACL that applies to a name.
const (
	Match    Pattern = 2
	Literal  Pattern = 3
	Prefixed Pattern = 4
)

// Permission says whether an ACL grants or forbids.
type Permission int8

// The permissions.
const (
	Deny  Permission = 2
	Allow Permission = 3
)

const (
	// Any stands in a filter for every resource, pattern, operation or permission.
	Any = 1
	// ClusterName is the name of the one Cluster resource.
	ClusterName = "kafka-cluster"
	// Wildcard is every host, and as a literal name every resource of a kind.
	Wildcard = "*"
	// Everyone is every principal, including the anonymous one.
	Everyone = "User:*"

	// MaxNameBytes bounds the name of a resource, a principal or a user.
	MaxNameBytes = 1024
	maxHostBytes = 255
)

// ACL allows or denies one operation to a principal that connects from a host.
type ACL struct {
	Resource   Resource   `json:"resource"`
	Name       string     `json:"name"`
	Pattern    Pattern    `json:"pattern"`
	Principal  string     `json:"principal"`
	Host       string     `json:"host"`
	Operation  Operation  `json:"operation"`
	Permission Permission `json:"permission"`
}

// Validate says why the ACL cannot be stored.
func (a ACL) Validate() error {
	_, badNetwork := netip.ParsePrefix(a.Host)
	switch {
	case a.Resource < Topic || a.Resource > User:
		return errors.New("an ACL needs one resource type")
	case a.Pattern != Literal && a.Pattern != Prefixed:
		return errors.New("an ACL's pattern is literal or prefixed")
	case a.Operation < All || a.Operation > TwoPhaseCommit:
		return errors.New("an ACL needs one operation")
	case a.Permission != Allow && a.Permission != Deny:
		return errors.New("an ACL must allow or deny")
	case a.Resource == Cluster && a.Name != ClusterName:
		return errors.New("the name of the cluster resource is " + ClusterName)
	case strings.Contains(a.Host, "/") && badNetwork != nil:
		return fmt.Errorf("host %.80q is not a network such as 10.0.0.0/8", a.Host)
	}
	return errors.Join(checkText("resource name", a.Name, MaxNameBytes), validatePrincipal(a.Principal),
		checkText("host", a.Host, maxHostBytes))
}

// validatePrincipal says why text is not a principal.
func validatePrincipal(text string) error {
	if !strings.Contains(text, ":") {
		return fmt.Errorf("principal %.80q has no type; write it like User:alice", text)
	}
	return checkText("principal", text, MaxNameBytes)
}

func checkText(what, text string, maxBytes int) error {
	switch {
	case text == "":
		return fmt.Errorf("the %s is empty", what)
	case len(text) > maxBytes:
		return fmt.Errorf("the %s is longer than %d bytes", what, maxBytes)
	case !utf8.ValidString(text) || strings.ContainsRune(text, 0):
		return fmt.Errorf("the %s is not UTF-8 text", what)
	}
	return nil
}

func (a ACL) covers(name string) bool {
	if a.Pattern == Prefixed {
		return strings.HasPrefix(name, a.Name)
	}
	return a.Name == name || a.Name == Wildcard
}

// Filter selects ACLs. Any and nil select every value.
type Filter struct {
	Resource        Resource
	Name            *string
	Pattern         Pattern
	Principal, Host *string
	Operation       Operation
	Permission      Permission
}

// Validate refuses a filter with a value that has no meaning.
func (f Filter) Validate() error {
	if f.Resource < Any || f.Resource > User || f.Pattern < Any || f.Pattern > Prefixed ||
		f.Operation < Any || f.Operation > TwoPhaseCommit || f.Permission < Any || f.Permission > Allow {
		return errors.New("the filter has an unknown resource type, pattern, operation or permission")
	}
	return nil
}

// Selects reports whether the filter selects a.
func (f Filter) Selects(a ACL) bool {
	is := func(wanted *string, text string) bool { return wanted == nil || *wanted == text }
	named := (f.Pattern == Any || f.Pattern == a.Pattern) && is(f.Name, a.Name)
	if f.Pattern == Match {
		named = f.Name == nil || a.covers(*f.Name)
	}
	return named && (f.Resource == Any || f.Resource == a.Resource) &&
		is(f.Principal, a.Principal) && is(f.Host, a.Host) &&
		(f.Operation == Any || f.Operation == a.Operation) && (f.Permission == Any || f.Permission == a.Permission)
}
