package access

import (
	"net/netip"
	"slices"
)

// State is every ACL, credential and quota of a cluster, and what it requires of its brokers.
type State struct {
	ACLs        []ACL        `json:"acls,omitempty"`
	Credentials []Credential `json:"credentials,omitempty"`
	Quotas      []Quota      `json:"quotas,omitempty"`
	// Required is nil if nothing has been recorded. Read it through Requirements.
	Required *Requirements `json:"required,omitempty"`
}

// Subject is the client whose request is being checked.
type Subject struct {
	Principal string
	Address   netip.Addr
}

// Policy is a State with indexes for looking things up. It is never changed, so it needs no lock.
type Policy struct {
	State
	rules map[ruleKey][]rule
	// prefixLengths are the lengths of the names of prefixed ACLs, in rising order. Only those prefixes of a resource's
	// name need to be looked up.
	prefixLengths []int
	users         map[string][]Credential
	rates         map[quotaKey]int64
}

type ruleKey struct {
	resource        Resource
	pattern         Pattern
	name, principal string
}

type rule struct {
	*ACL
	// network is the ACL's host. If that is neither an address nor a network, it contains no address.
	network netip.Prefix
}

// NewPolicy indexes state.
func NewPolicy(state State) *Policy {
	p := &Policy{
		State: state,
		rules: map[ruleKey][]rule{},
		users: map[string][]Credential{},
		rates: map[quotaKey]int64{},
	}
	for i, a := range state.ACLs {
		key := ruleKey{a.Resource, a.Pattern, a.Name, a.Principal}
		p.rules[key] = append(p.rules[key], rule{&state.ACLs[i], networkOf(a.Host)})
		if a.Pattern == Prefixed {
			p.prefixLengths = append(p.prefixLengths, len(a.Name))
		}
	}
	slices.Sort(p.prefixLengths)
	p.prefixLengths = slices.Compact(p.prefixLengths)
	for _, q := range state.Quotas {
		p.rates[quotaKey{q.Entity, q.Key}] = q.Rate
	}
	for _, c := range state.Credentials {
		p.users[c.User] = append(p.users[c.User], c)
	}
	return p
}

func networkOf(host string) netip.Prefix {
	if address, err := netip.ParseAddr(host); err == nil {
		address = address.Unmap()
		return netip.PrefixFrom(address, address.BitLen())
	}
	network, _ := netip.ParsePrefix(host)
	return network
}

// CredentialsOf returns a user's credentials, of which there is one for each mechanism at most.
func (p *Policy) CredentialsOf(user string) []Credential { return p.users[user] }

// Allows reports whether some ACL allows the operation and none denies it.
func (p *Policy) Allows(who Subject, op Operation, resource Resource, name string) bool {
	allowed, denied := false, false
	address := who.Address.Unmap().WithZone("")
	consult := func(pattern Pattern, name string) {
		for _, principal := range [...]string{who.Principal, Everyone} {
			for _, r := range p.rules[ruleKey{resource, pattern, name, principal}] {
				switch {
				case r.Host != Wildcard && !r.network.Contains(address):
				case r.Permission == Deny:
					denied = denied || r.Operation == op || r.Operation == All
				default:
					allowed = allowed || grants(r.Operation, op)
				}
			}
		}
	}
	consult(Literal, name)
	consult(Literal, Wildcard)
	for _, length := range p.prefixLengths {
		if length > len(name) {
			break
		}
		consult(Prefixed, name[:length])
	}
	return allowed && !denied
}

// grants reports whether being allowed one operation allows another, as Read allows Describe. A denial implies no
// others.
func grants(held, wanted Operation) bool {
	return held == wanted || held == All ||
		wanted == Describe && (held == Read || held == Write || held == Delete || held == Alter) ||
		wanted == DescribeConfigs && held == AlterConfigs
}

// AllowsSome reports whether the operation is allowed on any resource of a kind, existing or not.
func (p *Policy) AllowsSome(who Subject, op Operation, resource Resource) bool {
	return slices.ContainsFunc(p.ACLs, func(a ACL) bool {
		if a.Resource != resource || a.Permission != Allow || a.Principal != who.Principal && a.Principal != Everyone {
			return false
		}
		// Try one name that the ACL covers. No ACL contains a NUL, so a name with one is denied only if everything that
		// the ACL covers is.
		name := a.Name
		if a.Pattern == Prefixed {
			name += "\x00"
		} else if name == Wildcard {
			name = "\x00"
		}
		return p.Allows(who, op, resource, name)
	})
}
