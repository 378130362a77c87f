package broker

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"slices"
	"strconv"

	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/internal/console"
)

// Console is the flags of the web console.
type Console struct {
	On bool
	// Hosts are the names that it answers to, besides the advertised ones.
	Hosts []string
	// OpenRecords shows records beyond loopback though no login is asked for.
	OpenRecords bool
}

// ConsoleURL returns where a browser on this machine finds the console, or "" if it is off.
func (b *Broker) ConsoleURL() string {
	if !b.config.Console.On {
		return ""
	}
	scheme, bound := "http", b.http.Addr().(*net.TCPAddr)
	if b.config.Security.HTTPTLS {
		scheme = "https"
	}
	host := bound.IP.String()
	if bound.IP.IsUnspecified() {
		host = "localhost"
	}
	return scheme + "://" + net.JoinHostPort(host, strconv.Itoa(bound.Port))
}

// consoleLogins asks for a login if any way in to the cluster checks who its clients are.
func (c Config) consoleLogins() console.Logins {
	anySASL := slices.ContainsFunc(c.Listen, func(flag string) bool {
		name, _ := splitProtocol(flag)
		return protocols[name].sasl
	})
	flags := c.Security
	offered := flags.mechanisms()
	takesPassword := func(mechanism string) bool { return mechanism != auth.OAuthBearer }
	return console.Logins{
		Needed:      anySASL || flags.TLS.ClientCA != "" || flags.ACLs,
		Password:    anySASL && slices.ContainsFunc(offered, takesPassword),
		Token:       anySASL && slices.Contains(offered, auth.OAuthBearer),
		Certificate: flags.TLS.ClientCA != "" && flags.HTTPTLS,
	}
}

// mountConsole gives the console every path that has no route of its own.
func (b *Broker) mountConsole(mux *http.ServeMux) {
	if !b.config.Console.On {
		return
	}
	logger, logins := b.config.Logger, b.config.consoleLogins()
	// The listener decides, not the browser's address: a proxy beside the broker makes everyone look local.
	loopback := b.http.Addr().(*net.TCPAddr).IP.IsLoopback()
	hideRecords := !loopback && !logins.Needed && !b.config.Console.OpenRecords
	switch {
	case !logins.Possible():
		logger.Info("the console stays closed, because this cluster has no login that a browser can give; " +
			"see docs/how-to/console.md")
	case loopback:
	case hideRecords:
		logger.Info("the console shows no records, because it is beyond loopback with no login; " +
			"see docs/how-to/console.md")
	case !logins.Needed:
		logger.Warn("the console is open beyond loopback with no login, so anyone who reaches it can read "+
			"every record; leave out --console-open-records to close it", "http", b.config.HTTP)
	case !b.config.Security.HTTPTLS:
		logger.Warn("the console takes logins beyond loopback with no TLS, so passwords and records can be read "+
			"on the way; see --http-tls, or --console=false", "http", b.config.HTTP)
	}
	mux.Handle("/", console.New(console.Config{
		Hosts: slices.Concat(b.config.Console.Hosts, b.addresses), Logins: logins, HideRecords: hideRecords,
		WithGateway: b.withGateway, Logger: logger,
	}))
}

// withGateway calls use with the current session's gateway, if there is one. The call counts as one of the session's
// connections, so the session waits for it before it ends.
func (b *Broker) withGateway(ctx context.Context, use func(context.Context, console.Gateway)) {
	s := b.session.Load()
	if s == nil {
		return
	}
	s.connections.Run(func(serving context.Context) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(serving, cancel)()
		use(ctx, s.gateway)
	})
}

// invitingCertificates checks a client's certificate without demanding one, which health checks lack.
func invitingCertificates(mutual *tls.Config) *tls.Config {
	return &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		config, err := mutual.GetConfigForClient(hello)
		if err != nil {
			return nil, err
		}
		config = config.Clone()
		config.ClientAuth = tls.VerifyClientCertIfGiven
		return config, nil
	}}
}
