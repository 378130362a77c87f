package main

import (
	"cmp"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/varvelog/varve/internal/client"
)

// loginFlags are every client command's. Their names differ from the broker's,
// so that one environment can hold the variables of both.
func loginFlags() []cli.Flag {
	const category = "TLS and login:"
	text := func(name, usage string) cli.Flag {
		return &cli.StringFlag{Name: name, Usage: usage, Category: category}
	}
	return []cli.Flag{
		text("command-config", "a Kafka client.properties `FILE`, which flags override"),
		&cli.BoolFlag{Name: "tls", Usage: "use TLS, as the other --tls flags also do", DisableDefaultText: true, Category: category},
		text("tls-ca", "PEM `FILE` of the authorities to trust in place of the system's"),
		text("tls-client-cert", "PEM `FILE` of a certificate to show"),
		text("tls-client-key", "PEM `FILE` of its key"),
		text("sasl-mechanism", "`NAME`: SCRAM-SHA-512, which a password implies, SCRAM-SHA-256, PLAIN or OAUTHBEARER"),
		text("user", "`NAME` to log in with"),
		text("password", "its `PASSWORD`; other users of the machine can see a flag, but not the variable"),
		text("password-file", "`FILE` that holds --password"),
		text("token", "an OAUTHBEARER `TOKEN` to log in with"),
		text("token-file", "`FILE` that holds --token"),
	}
}

// connection lays the flags over the properties file.
func connection(c *cli.Context) (brokers string, s client.Security, err error) {
	if path := c.String("command-config"); path != "" {
		if brokers, s, err = client.ReadProperties(path); err != nil {
			return "", s, fmt.Errorf("--command-config: %w", err)
		}
	}
	if brokers == "" || c.IsSet("brokers") {
		brokers = c.String("brokers")
	}
	for flag, store := range map[string]*client.Store{"tls-ca": &s.Trust, "tls-client-cert": &s.Cert, "tls-client-key": &s.Key} {
		if path := c.String(flag); path != "" {
			s.TLS, *store = true, client.Store{Path: path}
		}
	}
	if c.IsSet("tls") {
		s.TLS = c.Bool("tls")
	}
	password, err := secretFlag(c, "password")
	if err != nil {
		return "", s, err
	}
	s.Mechanism, s.User, s.Password = cmp.Or(c.String("sasl-mechanism"), s.Mechanism), cmp.Or(c.String("user"), s.User), cmp.Or(password, s.Password)
	s.Token, err = secretFlag(c, "token")
	return brokers, s, err
}
