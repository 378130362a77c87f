package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/varvelog/varve/internal/client"
)

// connection decides where to connect and as whom. Each source gives only what those before it have left open:
// first the flags on the line, then a file named on the line, then the variables, and then a file named by one.
func connection(c *cli.Context, family flagFamily) (brokers string, s client.Security, err error) {
	var choice connectionChoice
	for _, typed := range []bool{true, false} {
		given := func(name string) bool {
			return c.IsSet(family.name(name)) && onLine(c, family.name(name)) == typed
		}
		if err := choice.addFlags(c, family, given); err != nil {
			return "", s, err
		}
		switch path := c.String(family.name("command-config")); {
		case !given("command-config") || path == "" && !typed:
		case path == "":
			return "", s, errors.New("--command-config is empty; name a client.properties file")
		default:
			file, err := client.ReadProperties(path)
			if err != nil {
				return "", s, fmt.Errorf("--command-config: %w", err)
			}
			if file.Brokers == "" && file.Protocol == "" && !choice.brokersDecided {
				// Going on would act on whichever cluster the environment or the default names.
				return "", s, fmt.Errorf("--command-config: %s has neither bootstrap.servers nor security.protocol; "+
					"check that it is the right file, or pass --brokers", path)
			}
			choice.addFile(file)
		}
	}
	if !choice.brokersDecided {
		choice.brokers = c.String(family.name("brokers"))
	}
	return choice.brokers, choice.Security, nil
}

// connectionChoice is a connection's settings as far as they are decided.
type connectionChoice struct {
	client.Security
	brokers                    string
	brokersDecided, tlsDecided bool
	// noLogin means that a file has asked for no login. A password in a variable is then taken to be meant for another
	// cluster, and is not sent.
	noLogin bool
}

func (ch *connectionChoice) decideTLS(on bool) {
	if !ch.tlsDecided {
		ch.TLS = on
		ch.tlsDecided = true
	}
}

// addFlags takes in the flags for which given is true.
func (ch *connectionChoice) addFlags(c *cli.Context, family flagFamily, given func(name string) bool) (err error) {
	text := func(name string) string {
		if !given(name) {
			return ""
		}
		return c.String(family.name(name))
	}
	if given("tls") {
		ch.decideTLS(c.Bool(family.name("tls")))
	}
	if given("brokers") && !ch.brokersDecided {
		var protocol string
		ch.brokers, protocol = client.SplitProtocol(c.String(family.name("brokers")))
		ch.brokersDecided = true
		if strings.HasSuffix(protocol, "SSL") {
			ch.decideTLS(true)
		}
	}
	stores := map[string]*client.Store{"tls-ca": &ch.Trust, "tls-client-cert": &ch.Cert, "tls-client-key": &ch.Key}
	for flag, store := range stores {
		if path := text(flag); path != "" {
			ch.decideTLS(true)
			*store = store.Or(client.Store{Path: path})
		}
	}
	// A secret's file is not opened unless it is needed.
	login := client.Security{Mechanism: text("sasl-mechanism"), User: text("user")}
	takesPassword, takesToken := ch.openLogins()
	if takesPassword && ch.Password == "" && (given("password") || given("password-file")) {
		login.Password, err = secretFlag(c, family.name("password"))
	}
	if err == nil && takesToken && ch.Token == "" && (given("token") || given("token-file")) {
		login.Token, err = secretFlag(c, family.name("token"))
	}
	ch.addLogin(login)
	return err
}

func (ch *connectionChoice) addFile(file client.Properties) {
	if file.Brokers != "" && !ch.brokersDecided {
		ch.brokers = file.Brokers
		ch.brokersDecided = true
	}
	if file.Protocol == "" {
		return
	}
	ch.decideTLS(file.Security.TLS)
	ch.Trust = ch.Trust.Or(file.Security.Trust)
	ch.Cert = ch.Cert.Or(file.Security.Cert)
	ch.Key = ch.Key.Or(file.Security.Key)
	ch.AnyHostName = file.Security.AnyHostName
	if strings.HasPrefix(file.Protocol, "SASL") {
		ch.addLogin(file.Security)
	} else {
		ch.noLogin = ch.Mechanism+ch.User+ch.Password+ch.Token == ""
	}
}

// openLogins reports which kinds of login the sources so far have not ruled out.
func (ch *connectionChoice) openLogins() (password, token bool) {
	switch {
	case ch.noLogin:
		return false, false
	case ch.Mechanism != "":
		return !isBearer(ch.Mechanism), isBearer(ch.Mechanism)
	case ch.Token != "":
		return false, true
	}
	return true, ch.User == "" && ch.Password == ""
}

// addLogin takes the parts of a login that are still open, and that fit the kind of login chosen so far.
func (ch *connectionChoice) addLogin(login client.Security) {
	takesPassword, takesToken := ch.openLogins()
	if bearer := isBearer(login.Mechanism); bearer && takesToken || !bearer && takesPassword {
		ch.Mechanism = cmp.Or(ch.Mechanism, login.Mechanism)
	}
	if takesPassword {
		ch.User = cmp.Or(ch.User, login.User)
		ch.Password = cmp.Or(ch.Password, login.Password)
	}
	if takesToken {
		ch.Token = cmp.Or(ch.Token, login.Token)
	}
}

func isBearer(mechanism string) bool { return strings.EqualFold(mechanism, "OAUTHBEARER") }
