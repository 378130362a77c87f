package access

import (
	"cmp"
	"fmt"
	"slices"
)

// Requirements are what a broker enforces, and what a cluster demands of every broker that starts. The zero value
// demands nothing. The JSON is stored in the database and in the catalog.
type Requirements struct {
	ACLs bool `json:"acls,omitempty"`
	// WithoutLogin is set if some listener makes its clients log in, and is the number of listeners that do not.
	// WithoutTLS says the same of TLS. Listeners are counted and not named, so that one can be added, moved or removed.
	WithoutLogin *int `json:"without_login,omitempty"`
	WithoutTLS   *int `json:"without_tls,omitempty"`
	PeerTLS      bool `json:"peer_tls,omitempty"`

	// CertificateNames and Tokens decide which principal a certificate or a token stands for. A broker that accepts
	// neither may leave them empty, since it cannot mistake one client for another.
	CertificateNames string     `json:"certificate_names,omitempty"`
	Tokens           TokenRules `json:"tokens,omitzero"`
}

// The values of CertificateNames.
const (
	BySubject    = "subject"
	ByCommonName = "common-name"
)

// TokenRules say whose tokens are accepted, and which claim names the user.
type TokenRules struct {
	Issuer    string `json:"issuer"`
	Audience  string `json:"audience"`
	UserClaim string `json:"user_claim"`
}

// Requirements returns what the cluster demands. The first release recorded nothing, but it stored ACLs only for
// brokers that checked them.
func (s State) Requirements() Requirements {
	if s.Required == nil {
		return Requirements{ACLs: len(s.ACLs) > 0}
	}
	return *s.Required
}

// requirement is one part of Requirements, under the name that an operator types.
type requirement struct {
	name string
	// met reports whether a broker enforces this part of what is required.
	met func(required, broker Requirements) bool
	// flags says what a broker needs in order to meet it.
	flags func(required Requirements) string
	clear func(*Requirements)
}

var requirements = []requirement{
	{
		name:  "acls",
		met:   func(r, b Requirements) bool { return b.ACLs || !r.ACLs },
		flags: func(Requirements) string { return "--acls" },
		clear: func(r *Requirements) { r.ACLs = false },
	},
	{
		name: "logins",
		met:  func(r, b Requirements) bool { return noMoreThan(r.WithoutLogin, b.WithoutLogin) },
		flags: func(r Requirements) string {
			return "a login (SASL_SSL://, SASL_PLAINTEXT://, or SSL:// with --tls-client-ca) on " +
				listenersBut(*r.WithoutLogin)
		},
		clear: func(r *Requirements) { r.WithoutLogin = nil },
	},
	{
		name:  "tls",
		met:   func(r, b Requirements) bool { return noMoreThan(r.WithoutTLS, b.WithoutTLS) },
		flags: func(r Requirements) string { return "TLS (SSL:// or SASL_SSL://) on " + listenersBut(*r.WithoutTLS) },
		clear: func(r *Requirements) { r.WithoutTLS = nil },
	},
	{
		name:  "peer-tls",
		met:   func(r, b Requirements) bool { return b.PeerTLS || !r.PeerTLS },
		flags: func(Requirements) string { return "--peer-tls" },
		clear: func(r *Requirements) { r.PeerTLS = false },
	},
	{
		name: "certificate-names",
		met:  func(r, b Requirements) bool { return sameIfBothSet(r.CertificateNames, b.CertificateNames) },
		flags: func(r Requirements) string {
			return fmt.Sprint("--tls-common-names=", r.CertificateNames == ByCommonName)
		},
		clear: func(r *Requirements) { r.CertificateNames = "" },
	},
	{
		name: "oauth",
		met:  func(r, b Requirements) bool { return sameIfBothSet(r.Tokens, b.Tokens) },
		flags: func(r Requirements) string {
			return fmt.Sprintf("--oauth-issuer %q --oauth-audience %q --oauth-user-claim %q",
				r.Tokens.Issuer, r.Tokens.Audience, r.Tokens.UserClaim)
		},
		clear: func(r *Requirements) { r.Tokens = TokenRules{} },
	},
}

func noMoreThan(most, count *int) bool { return most == nil || count != nil && *count <= *most }

func sameIfBothSet[T comparable](a, b T) bool {
	var unset T
	return a == unset || b == unset || a == b
}

func listenersBut(exempt int) string {
	if exempt == 0 {
		return "every --listen"
	}
	return fmt.Sprintf("at least one --listen, with at most %d that have none", exempt)
}

// RequirementNames lists the names that Without takes.
func RequirementNames() []string {
	names := make([]string, len(requirements))
	for i, part := range requirements {
		names[i] = part.name
	}
	return names
}

// Unmet returns the names of the requirements that a broker falls short of, and the flags that it needs for each.
func (r Requirements) Unmet(broker Requirements) (names, flags []string) {
	for _, part := range requirements {
		if !part.met(r, broker) {
			names = append(names, part.name)
			flags = append(flags, part.flags(r))
		}
	}
	return names, flags
}

// RaisedTo returns what is required once a broker that meets r has started.
func (r Requirements) RaisedTo(broker Requirements) Requirements {
	broker.CertificateNames = cmp.Or(broker.CertificateNames, r.CertificateNames)
	broker.Tokens = cmp.Or(broker.Tokens, r.Tokens)
	return broker
}

// Without returns r less the requirements of those names.
func (r Requirements) Without(names ...string) Requirements {
	for _, part := range requirements {
		if slices.Contains(names, part.name) {
			part.clear(&r)
		}
	}
	return r
}

// Names returns the names of the requirements that are in force.
func (r Requirements) Names() (names []string) {
	for _, part := range requirements {
		if r.Without(part.name) != r {
			names = append(names, part.name)
		}
	}
	return names
}
