// Package console is the read-only web console. It renders each page on the server, from what an inspect.Client lets
// the user see. It keeps no state between requests, so any broker can serve any page. Start with New, which lists the
// pages. docs/how-to/console.md describes them.
package console

import (
	"context"
	"embed"
	"errors"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/gateway/inspect"
)

const (
	pageTimeout     = 10 * time.Second
	transferTimeout = 30 * time.Second
	// concurrentPages leaves most of the broker's connections to Postgres for its clients.
	concurrentPages = 3

	securityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)

//go:embed assets pages
var files embed.FS

// Gateway is what the console needs from a broker's Kafka server.
type Gateway interface {
	ClusterID() string
	// Tickets returns what logs users in and out.
	Tickets() *auth.Tickets
	// Inspect returns a read-only client that acts as the principal, coming from the IP address host.
	Inspect(ctx context.Context, principal, host string) (*inspect.Client, error)
}

// Config is what the console needs.
type Config struct {
	// Hosts are the names that it answers to, besides localhost and IP addresses.
	Hosts  []string
	Logins Logins
	// HideRecords turns off the one page that shows keys, values and headers.
	HideRecords bool
	// WithGateway calls use, unless the broker has no session. The gateway stays valid until use returns.
	WithGateway func(ctx context.Context, use func(context.Context, Gateway))
	Logger      *slog.Logger
}

type console struct {
	Config
	// building bounds the pages that are built at once.
	building *semaphore.Weighted
}

// request is a request for a page, from a user who has been admitted. Its Client reads what that user may see.
type request struct {
	*inspect.Client
	query url.Values
	path  string
	now   time.Time
}

// pageBuilder builds one of the console's pages. An error that is a problem is shown as it is.
type pageBuilder func(context.Context, *request) (page, error)

// New returns the handler of every path that the console has.
func New(config Config) http.Handler {
	c := &console{Config: config, building: semaphore.NewWeighted(concurrentPages)}
	records := recordsPage
	if config.HideRecords {
		records = hiddenRecordsPage
	}
	mux := http.NewServeMux()
	for _, p := range []struct {
		pattern, section string
		build            pageBuilder
	}{
		{"/{$}", "Brokers", overviewPage},
		{"/broker", "Brokers", brokerPage},
		{"/topics", "Topics", topicsPage},
		{"/topic", "Topics", topicPage},
		{"/records", "Topics", records},
		{"/groups", "Groups", groupsPage},
		{"/group", "Groups", groupPage},
		{"/cost", "Cost", costPage},
	} {
		mux.Handle("GET "+p.pattern, c.handle(func(ctx context.Context, gateway Gateway, r *http.Request) page {
			return c.buildForUser(ctx, gateway, r, p.section, p.build)
		}))
	}
	mux.Handle("POST /login", c.handle(c.logIn))
	mux.Handle("POST /logout", c.handle(c.logOut))
	assets, _ := fs.Sub(files, "assets") // The name is valid.
	mux.Handle("GET /assets/{name}", http.StripPrefix("/assets", http.FileServerFS(assets)))
	mux.HandleFunc("GET /", func(w http.ResponseWriter, _ *http.Request) {
		const text = "The console has nothing at this address."
		c.write(w, problem{http.StatusNotFound, "No such page", text, link{"Brokers", "/"}}.page())
	})
	protected := http.NewCrossOriginProtection().Handler(mux)

	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		deadline, connection := time.Now().Add(transferTimeout), http.NewResponseController(w)
		_, _ = connection.SetReadDeadline(deadline), connection.SetWriteDeadline(deadline)
		w.Header().Set("Content-Security-Policy", securityPolicy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Referrer-Policy", "same-origin")
		w.Header().Set("Cache-Control", "no-store")
		if !c.answersTo(r.Host) {
			http.Error(w, "The Varve console does not answer to this host name. "+
				"To use it, start the broker with --console-host "+legible(hostOf(r.Host)),
				http.StatusMisdirectedRequest)
			return
		}
		protected.ServeHTTP(w, r)
	})
}

// handle reads the form before it takes the gateway, and writes the page after it has released it, so that a slow
// browser cannot delay the end of the broker's session.
func (c *console) handle(build func(context.Context, Gateway, *http.Request) page) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Body = http.MaxBytesReader(w, r.Body, maxFormBytes)
		if r.ParseForm() != nil {
			c.write(w, badInput("The address or the form is malformed, or too long.").page())
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), pageTimeout)
		defer cancel()
		built := noDatabase.page()
		c.WithGateway(ctx, func(ctx context.Context, gateway Gateway) { built = build(ctx, gateway, r) })
		c.write(w, built)
	})
}

// buildForUser finds out who asks, and builds the page as that user may see it. Without a login it gives the login
// page.
func (c *console) buildForUser(
	ctx context.Context, gateway Gateway, r *http.Request, section string, build pageBuilder,
) page {
	principal, hasTicket, err := c.identify(ctx, gateway, r)
	if errors.Is(err, auth.ErrNotLoggedIn) {
		return c.loginPage(r, r.URL.RequestURI(), false)
	}
	if err != nil {
		return noDatabase.page()
	}
	built, err := c.buildAs(ctx, gateway, principal, r, build)
	if err != nil {
		built = c.explain(ctx, err).page()
	}
	built.Section, built.CanLogOut = section, hasTicket
	if c.Logins.Needed {
		built.Principal = principal
	}
	return built
}

// buildAs builds a page with the rights of that principal. It waits if too many pages are being built.
func (c *console) buildAs(
	ctx context.Context, gateway Gateway, principal string, r *http.Request, build pageBuilder,
) (page, error) {
	now := time.Now()
	client, err := gateway.Inspect(ctx, principal, addressOf(r))
	if err != nil {
		return page{}, noDatabase
	}
	if err := c.building.Acquire(ctx, 1); err != nil {
		return page{}, err
	}
	defer c.building.Release(1)
	return build(ctx, &request{Client: client, query: r.Form, path: r.URL.Path, now: now})
}

// addressOf returns the IP address that ACLs see. No header can change it.
func addressOf(r *http.Request) string {
	host, _, _ := net.SplitHostPort(r.RemoteAddr)
	return host
}
