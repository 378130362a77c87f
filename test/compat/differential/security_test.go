//go:build integration

package differential

import (
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/internal/broker/brokertest/rights"
	"github.com/varvelog/varve/metadata/access"
)

// Both brokers check ACLs. Cases run as the anonymous principal, who is a super user, unless they log in at the second
// listener as one of these principals.
var principals = map[string][]rights.Right{
	"nobody": nil,
	"describer": {
		{Operation: access.Describe, Resource: access.Topic},
		{Operation: access.Describe, Resource: access.Group},
		{Operation: access.Describe, Resource: access.TransactionalID},
		{Operation: access.Describe, Resource: access.Cluster},
	},
	"member": {
		{Operation: access.All, Resource: access.Group},
		{Operation: access.All, Resource: access.TransactionalID},
	},
}

const kafkaPassword = "secret"

func securedVarve(loginAddr string) []string {
	return []string{
		"--listen",
		"SASL_PLAINTEXT://" + loginAddr,
		"--sasl-mechanisms",
		"PLAIN",
		"--acls",
		"--super-user",
		"User:ANONYMOUS",
	}
}

func securedKafka(loginAddr string) map[string]string {
	words := []string{"org.apache.kafka.common.security.plain.PlainLoginModule required"}
	for user := range principals {
		words = append(words, "user_"+user+"="+kafkaPassword)
	}
	jaas := strings.Join(words, " ")
	properties := map[string]string{
		"listeners":                      "PLAINTEXT://$ADDR,CONTROLLER://$CONTROLLER,SASL_PLAINTEXT://" + loginAddr,
		"advertised.listeners":           "PLAINTEXT://$ADDR,SASL_PLAINTEXT://" + loginAddr,
		"sasl.enabled.mechanisms":        "PLAIN",
		"listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT",
		"authorizer.class.name":          "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"super.users":                    "User:ANONYMOUS",
		"listener.name.sasl_plaintext.plain.sasl.jaas.config": jaas + ";",
	}
	maps.Copy(properties, kafkaProperties)
	return properties
}

func (s *script) createPrincipals() {
	s.must(createUsers(s, slices.Collect(maps.Keys(principals))...))
	req := kmsg.NewPtrCreateACLsRequest()
	for user, held := range principals {
		for _, right := range held {
			req.Creations = append(req.Creations, right.Grant(user, access.Wildcard))
		}
	}
	s.must(req)
	s.broker.settle(s.t)
}

func createUsers(s *script, users ...string) *kmsg.AlterUserSCRAMCredentialsRequest {
	req, err := rights.CreateUsers(users...)
	if err != nil {
		s.fatalf("%v", err)
	}
	return req
}

// atLogin moves the script to the listener that asks for SASL.
func (s *script) atLogin() { s.conn = s.dialAt(s.broker.loginAddr) }

func (s *script) logIn(user string) {
	s.atLogin()
	handshake, authenticate := rights.Plain(user, s.broker.password)
	s.must(handshake)
	s.must(authenticate)
}

// denialCases sends the API's request as each principal that lacks a right for it.
func denialCases(c *cases) {
	c.since = map[kmsg.Key]int16{kmsg.Produce: 3}[c.api]
	for _, user := range slices.Sorted(maps.Keys(principals)) {
		lacks := func(need rights.Right) bool {
			return !slices.Contains(principals[user], need) &&
				!slices.Contains(principals[user], rights.Right{Operation: access.All, Resource: need.Resource})
		}
		if !slices.ContainsFunc(rights.Cases(rights.Names{})[c.api].Needs, lacks) {
			continue
		}
		c.add("denied to "+user, func(s *script) {
			s.logIn(user)
			for _, t := range []topic{s.sample(), s.missingTopic()} {
				s.ask(
					rights.Cases(rights.Names{
						Topic: t.name, TopicID: t.id, Group: s.name, TransactionalID: s.name,
					})[c.api].Request,
				)
			}
		})
	}
}

func saslHandshakeCases(c *cases) {
	c.add("offered", func(s *script) { s.atLogin(); s.ask(&kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"}) })
	c.add("not offered", func(s *script) {
		s.atLogin()
		s.ask(&kmsg.SASLHandshakeRequest{Mechanism: "GSSAPI"})
		s.ask(metadata())
	})
	c.add("listener without SASL", func(s *script) { s.ask(&kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"}) })
	c.add("left out", func(s *script) { s.atLogin(); s.ask(metadata()) }).until(0)
}

func saslAuthenticateCases(c *cases) {
	add := func(name, user string, password func(string) string) {
		c.add(name, func(s *script) {
			s.atLogin()
			handshake, authenticate := rights.Plain(user, password(s.broker.password))
			s.must(handshake)
			s.ask(authenticate)
			s.ask(kmsg.NewPtrListGroupsRequest())
		})
	}
	add("right password", "nobody", strings.Clone)
	add("wrong password", "nobody", strings.ToUpper)
	add("unknown user", "stranger", strings.Clone)
	c.add("listener without SASL", func(s *script) { s.ask(kmsg.NewPtrSASLAuthenticateRequest()) })
}

// ownACLs gives the run's own principal a literal and a prefixed ACL.
func (s *script) ownACLs() *kmsg.CreateACLsRequest {
	read := rights.Right{Operation: access.Read, Resource: access.Topic}
	acls := []kmsg.CreateACLsRequestCreation{read.Grant(s.name, s.name+"-orders"), read.Grant(s.name, s.name+"-")}
	acls[1].ResourcePatternType = kmsg.ACLResourcePatternTypePrefixed
	acls[1].PermissionType = kmsg.ACLPermissionTypeDeny
	return &kmsg.CreateACLsRequest{Creations: acls}
}

func (s *script) describeACLs(name *string, pattern kmsg.ACLResourcePatternType) kmsg.Request {
	return &kmsg.DescribeACLsRequest{
		ResourceType: access.Any, ResourceName: name, ResourcePatternType: pattern,
		Principal: new("User:" + s.name), Operation: access.Any, PermissionType: access.Any,
	}
}

func describeACLsCases(c *cases) {
	c.add("each kind of pattern", func(s *script) {
		s.must(s.ownACLs())
		for pattern := kmsg.ACLResourcePatternTypeAny; pattern <= kmsg.ACLResourcePatternTypePrefixed; pattern++ {
			s.ask(s.describeACLs(nil, pattern))
			s.ask(s.describeACLs(new(s.name+"-orders"), pattern))
		}
	})
}

func createACLsCases(c *cases) {
	add := func(name string, edit func(*kmsg.CreateACLsRequestCreation)) {
		c.add(name, func(s *script) {
			req := s.ownACLs()
			edit(&req.Creations[0])
			s.ask(req)
			s.ask(req)
			s.ask(s.describeACLs(nil, access.Any))
		})
	}
	add("twice", func(*kmsg.CreateACLsRequestCreation) {})
	add("empty name", func(a *kmsg.CreateACLsRequestCreation) { a.ResourceName = "" })
	add("another cluster", func(a *kmsg.CreateACLsRequestCreation) { a.ResourceType = kmsg.ACLResourceTypeCluster })
	add("principal with no type", func(a *kmsg.CreateACLsRequestCreation) { a.Principal = "ada" })
}

func deleteACLsCases(c *cases) {
	c.add("one of two, twice", func(s *script) {
		s.must(s.ownACLs())
		req := &kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{{
			ResourceType: access.Any, ResourcePatternType: access.Any, Principal: new("User:" + s.name),
			Operation: access.Any, PermissionType: kmsg.ACLPermissionTypeDeny,
		}}}
		s.ask(req)
		s.ask(req)
		s.ask(s.describeACLs(nil, access.Any))
	})
}

func describeUsers(names ...string) kmsg.Request {
	req := kmsg.NewPtrDescribeUserSCRAMCredentialsRequest()
	for _, name := range names {
		req.Users = append(req.Users, kmsg.DescribeUserSCRAMCredentialsRequestUser{Name: name})
	}
	return req
}

func describeCredentialsCases(c *cases) {
	c.add("known, unknown and repeated", func(s *script) {
		s.ask(describeUsers("nobody"))
		s.ask(describeUsers(s.name))
		s.ask(describeUsers("nobody", "nobody"))
	})
}

func alterCredentialsCases(c *cases) {
	type upsertion = kmsg.AlterUserSCRAMCredentialsRequestUpsertion
	add := func(name string, edit func(*upsertion)) {
		c.add(name, func(s *script) {
			req := createUsers(s, s.name)
			edit(&req.Upsertions[0])
			s.ask(req)
			s.ask(describeUsers(s.name))
			s.ask(
				&kmsg.AlterUserSCRAMCredentialsRequest{
					Deletions: []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{Name: s.name, Mechanism: 1}},
				},
			)
			s.ask(describeUsers(s.name))
		})
	}
	add("set and delete", func(*upsertion) {})
	add("too few iterations", func(u *upsertion) { u.Iterations-- })
	add("too many iterations", func(u *upsertion) { u.Iterations = access.MaxIterations + 1 })
	add("unknown mechanism", func(u *upsertion) { u.Mechanism = 7 })
	add("empty name", func(u *upsertion) { u.Name = "" })
	c.add("one credential twice", func(s *script) { s.ask(createUsers(s, s.name, s.name)) })
}
