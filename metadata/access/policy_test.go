package access

import (
	"net/netip"
	"testing"
)

var ada = Subject{"User:ada", netip.MustParseAddr("10.1.2.3")}

func topicACL(permission Permission, op Operation, pattern Pattern, name string) ACL {
	return ACL{Topic, name, pattern, ada.Principal, Wildcard, op, permission}
}

func (a ACL) from(principal, host string) ACL {
	a.Principal, a.Host = principal, host
	return a
}

func TestWhoMayDescribeOrders(t *testing.T) {
	read := topicACL(Allow, Read, Literal, "orders")
	for name, tc := range map[string]struct {
		acls []ACL
		want bool
	}{
		"no ACL":                       {nil, false},
		"read implies describe":        {[]ACL{read}, true},
		"create does not":              {[]ACL{topicACL(Allow, Create, Literal, "orders")}, false},
		"a denied read is only a read": {[]ACL{read, topicACL(Deny, Read, Literal, "orders")}, true},
		"deny wins from any pattern":   {[]ACL{read, topicACL(Deny, All, Prefixed, "o")}, false},
		"the whole name as a prefix":   {[]ACL{topicACL(Allow, All, Prefixed, "orders")}, true},
		"a longer prefix":              {[]ACL{topicACL(Allow, All, Prefixed, "orders-")}, false},
		"a literal is no prefix":       {[]ACL{topicACL(Allow, All, Literal, "ord")}, false},
		"the wildcard":                 {[]ACL{topicACL(Allow, All, Literal, "*")}, true},
		"a star as a prefix":           {[]ACL{topicACL(Allow, All, Prefixed, "*")}, false},
		"another principal":            {[]ACL{read.from("User:Ada", "*")}, false},
		"everyone, from her address":   {[]ACL{read.from(Everyone, "10.1.2.3")}, true},
		"her address as IPv6":          {[]ACL{read.from(Everyone, "0:0:0:0:0:ffff:a01:203")}, true},
		"her network":                  {[]ACL{read.from(Everyone, "10.1.0.0/16")}, true},
		"another network":              {[]ACL{read.from(Everyone, "10.2.0.0/16")}, false},
		"a host name":                  {[]ACL{read.from(Everyone, "localhost")}, false},
	} {
		if got := NewPolicy(State{ACLs: tc.acls}).Allows(ada, Describe, Topic, "orders"); got != tc.want {
			t.Errorf("%s: allowed is %v", name, got)
		}
	}
}

func TestWhoMayWriteSomeTopic(t *testing.T) {
	write := func(permission Permission, pattern Pattern, name string) ACL {
		return topicACL(permission, Write, pattern, name)
	}
	for name, tc := range map[string]struct {
		acls []ACL
		want bool
	}{
		"only reads":               {[]ACL{topicACL(Allow, Read, Literal, "*")}, false},
		"one topic":                {[]ACL{write(Allow, Literal, "ab")}, true},
		"under a denied prefix":    {[]ACL{write(Allow, Prefixed, "ab"), write(Deny, Prefixed, "a")}, false},
		"a prefix less one name":   {[]ACL{write(Allow, Prefixed, "ab"), write(Deny, Literal, "ab")}, true},
		"all less a prefix":        {[]ACL{write(Allow, Literal, "*"), write(Deny, Prefixed, "*")}, true},
		"one topic, and deny all":  {[]ACL{write(Allow, Literal, "ab"), write(Deny, Literal, "*")}, false},
		"one topic from elsewhere": {[]ACL{write(Allow, Literal, "ab").from(Everyone, "::1")}, false},
	} {
		if got := NewPolicy(State{ACLs: tc.acls}).AllowsSome(ada, Write, Topic); got != tc.want {
			t.Errorf("%s: allowed is %v", name, got)
		}
	}
}
