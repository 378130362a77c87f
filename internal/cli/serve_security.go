package cli

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/varvelog/varve/base/certs"
	"github.com/varvelog/varve/base/quantity"
	"github.com/varvelog/varve/internal/broker"
)

// securityFlags are the broker's flags of TLS, SASL and ACLs.
func securityFlags(s *broker.Security) []cli.Flag {
	text := func(name string, value *string, usage string) cli.Flag {
		return &cli.StringFlag{Name: name, Value: *value, Destination: value, Usage: usage}
	}
	toggle := func(name string, value *bool, usage string) cli.Flag {
		return &cli.BoolFlag{Name: name, Destination: value, Usage: usage}
	}
	return []cli.Flag{
		&cli.StringSliceFlag{Name: "tls-cert", Usage: "PEM `FILE` of the broker's certificate chain, read again when it changes; may be repeated"},
		&cli.StringSliceFlag{Name: "tls-key", Usage: "PEM `FILE` of the private key, one for each --tls-cert"},
		text("tls-client-ca", &s.TLS.ClientCA, "PEM `FILE` of the authorities whose certificates the clients of SSL:// listeners must show"),
		toggle("tls-common-names", &s.CommonNames, "name a certificate's principal by its common name, not by its whole subject"),
		&cli.BoolFlag{Name: "peer-tls", Destination: &s.PeerTLS, DefaultText: "true if a --listen has TLS", Usage: "use TLS between brokers"},
		toggle("http-tls", &s.HTTPTLS, "serve --http over TLS"),
		&cli.StringSliceFlag{Name: "sasl-mechanisms", DefaultText: "all that are set up", Usage: "`NAMES` of the SASL mechanisms to offer"},
		&cli.GenericFlag{Name: "sasl-session-lifetime", Value: (*quantity.Duration)(&s.SessionLifetime), Usage: "`TIME` after which a client must log in again; 0 is never"},
		text("oauth-jwks-url", &s.OAuth.JWKSURL, "`URL` of the keys that sign OAUTHBEARER tokens"),
		text("oauth-issuer", &s.OAuth.Issuer, "`TEXT` that a token's iss claim must be"),
		text("oauth-audience", &s.OAuth.Audience, "`TEXT` that a token's aud claim must hold"),
		&cli.StringFlag{Name: "oauth-user-claim", Value: "sub", Destination: &s.OAuth.UserClaim, Usage: "`CLAIM` of a token that names the user"},
		&cli.StringFlag{Name: "admin-user", Value: "admin", Destination: &s.AdminUser, Usage: "`NAME` of the first administrator, a super user"},
		&cli.StringFlag{Name: "admin-password", Usage: "`PASSWORD` with which the administrator is created, if there is no such user"},
		&cli.StringFlag{Name: "admin-password-file", Usage: "`FILE` that holds --admin-password"},
		toggle("acls", &s.ACLs, "refuse whatever no ACL allows"),
		&cli.GenericFlag{Name: "super-user", Value: new(repeated), Usage: "`PRINCIPAL` that may do everything, such as User:alice; repeat it, or separate several with semicolons"},
	}
}

func finishSecurity(c *cli.Context, s *broker.Security) (err error) {
	s.TLS.Certs, s.TLS.Keys = c.StringSlice("tls-cert"), c.StringSlice("tls-key")
	for _, name := range c.StringSlice("sasl-mechanisms") {
		s.Mechanisms = append(s.Mechanisms, strings.ToUpper(name))
	}
	// A certificate's subject has commas in it.
	for _, list := range *c.Generic("super-user").(*repeated) {
		for principal := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ';' }) {
			s.SuperUsers = append(s.SuperUsers, strings.TrimSpace(principal))
		}
	}
	for _, listen := range c.StringSlice("listen") {
		s.PeerTLS = s.PeerTLS || !c.IsSet("peer-tls") && strings.Contains(strings.ToUpper(listen), "SSL://")
	}
	if s.AdminPassword, err = secretFlag(c, "admin-password"); err == nil && s.AdminPassword == "" && c.IsSet("admin-user") {
		return errors.New("--admin-user needs --admin-password or --admin-password-file")
	}
	return err
}

// secretFlag reads the flag of that name, or the file that NAME-file names.
func secretFlag(c *cli.Context, name string) (string, error) {
	path := c.String(name + "-file")
	switch {
	case path == "":
		return c.String(name), nil
	case c.String(name) != "":
		return "", fmt.Errorf("--%[1]s and --%[1]s-file are both set, as flags or variables; keep one", name)
	}
	file, err := os.Open(path)
	if err != nil {
		return "", fmt.Errorf("--%s-file: %w", name, err)
	}
	defer func() { _ = file.Close() }()
	secret, err := certs.ReadSecret(file, path)
	if err != nil {
		return "", fmt.Errorf("--%s-file: %w", name, err)
	}
	return secret, nil
}
