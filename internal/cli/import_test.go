package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/varvelog/varve/base/testkit/certtest"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/internal/broker/brokertest/rights"
	"github.com/varvelog/varve/internal/importer"
)

func adminLogin(t *testing.T) (flags string) {
	return " --user " + brokertest.Admin + " --password-file " + certtest.WriteFile(t, "password", rights.Password)
}

func TestImportFromASourceWithTLSAndLogins(t *testing.T) {
	t.Parallel()
	ca := certtest.NewAuthority(t)
	source := terminal{t, brokertest.Start(t, brokertest.Secured("SASL_SSL", ca.Issue(t, "source")))}
	term := terminal{t, brokertest.Start(t, brokertest.Secured("SASL_PLAINTEXT", nil))}
	login := adminLogin(t)
	atSource := login + " --tls-ca " + ca.CertFile
	source.pipe("a\nb", "produce orders --create"+atSource)
	source.pipe("c", "produce other --create"+atSource)
	source.do("acl add billing --operation read --topic orders" + atSource)
	source.do("user set billing --new-password secret-of-billing" + atSource)

	from := " --from " + source.broker.Addr + login
	flags := from + strings.ReplaceAll(atSource, " --", " --from-")
	file := login + " --from-command-config " + certtest.WriteFile(t, "source.properties", fmt.Sprintf(
		"bootstrap.servers=%s\nsecurity.protocol=SASL_SSL\nssl.ca.location=%s\nsasl.username=%s\nsasl.password=%s\n",
		source.broker.Addr, ca.CertFile, brokertest.Admin, rights.Password))

	term.fails("", "import start --once"+login, "name the source with --from")
	term.fails("", "import start --once"+from, "the source: ", "--from-tls")
	term.fails("", "import start --once --topic ordres"+flags, `did you mean "orders"`)
	term.fails("", "import start --rate 50"+flags, "bytes a second")
	term.fails("", "import start --without users"+flags, "groups, acls or quotas")
	term.fails("", "import promote"+flags, "run 'varve import start' first")
	term.fails("", "import promote --as-is"+login, "the name of each topic")
	source.fails("", "import status --tls-ca "+ca.CertFile+flags, "the same cluster")

	plan := decoded[importer.Plan](term, "import start --dry-run --exclude oth*"+flags)
	same(t, "the topics and ACLs of the plan", []int{len(plan.Topics), plan.ACLs}, []int{1, 1})
	same(t, "the notes", plan.Notes,
		[]string{"Not copied: passwords, which no cluster gives out. Set them with 'varve user set' for billing."})
	term.prints("topic list"+login, "TOPIC PARTITIONS")

	term.do("import start --once --topic ord*" + file)
	term.prints("consume orders"+login, "a b")
	same(t, "the ACLs", term.do("acl list"+login), source.do("acl list"+atSource))
	term.fails("x", "produce orders"+login, "import")
	term.prints("import verify"+file, "TOPIC SAME COMPACTED RESULT orders 2 0 equal")
	source.pipe("d", "produce orders"+atSource)
	term.fails("", "import verify --wait 0s"+file, "1 topic differs")
	status := decoded[importer.Status](term, "import status orders --over 0s"+file)
	same(t, "the lag", status.Topics[0].Lag, 1)

	source.do("acl add audit --operation read --topic other" + atSource)
	before := term.do("acl list" + login)
	term.prints("import promote --quiet-for 0s"+file, "TOPIC PROMOTED COPIED UP TO orders now 3")
	same(t, "the ACLs, after one for a topic that is not imported", term.do("acl list"+login), before)
	term.prints("import promote orders --as-is"+login, "TOPIC PROMOTED COPIED UP TO orders before 3")
	term.pipe("e", "produce orders"+login)
	term.prints("consume orders"+login, "a b d e")
}

func TestImportNeedsARightOnTheCluster(t *testing.T) {
	t.Parallel()
	source := newTerminal(t)
	source.pipe("a", "produce orders --create")
	term := terminal{t, brokertest.Start(t, brokertest.Secured("SASL_PLAINTEXT", nil))}
	admin := adminLogin(t)
	term.do("user set mover --new-password secret-of-mover" + admin)
	term.do("acl add mover --operation all --topic * --group *" + admin)
	mover := " --user mover --password secret-of-mover --from " + source.broker.Addr
	term.fails("", "import start --once"+mover, "cluster authorization failed")

	// These are the rights that the manual lists.
	term.do("acl delete mover" + admin)
	term.do("acl add mover --operation read --topic * --group *" + admin)
	term.do("acl add mover --operation alter,alter-configs --cluster" + admin)
	term.do("import start --once" + mover)
	term.do("import verify" + mover)
	term.do("import promote --quiet-for 0s" + mover)
}
