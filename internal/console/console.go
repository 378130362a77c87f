// Package console is the read-only web console. It renders pages on the server
// from what a gateway.Visitor may see, and keeps no state between requests, so
// any broker can serve any page. docs/how-to/console.md describes it.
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

	"github.com/varvelog/varve/gateway"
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

// Config is what the console needs.
type Config struct {
	// Hosts are the names that it answers to, besides localhost and IP addresses.
	Hosts  []string
	Logins Logins
	// HideRecords closes the one page that shows keys, values and headers.
	HideRecords bool
	// WithGateway runs use, unless the broker has no session. The gateway lasts until use returns.
	WithGateway func(ctx context.Context, use func(context.Context, *gateway.Server))
	Logger      *slog.Logger
}

type console struct {
	Config
	turns *semaphore.Weighted
}

// visit is a request that has been admitted.
type visit struct {
	*gateway.Visitor
	query url.Values
	path  string
	now   time.Time
}

// New returns the handler of every path that the console has.
func New(config Config) http.Handler {
	c := &console{Config: config, turns: semaphore.NewWeighted(concurrentPages)}
	records := recordsPage
	if config.HideRecords {
		records = hiddenRecordsPage
	}
	mux := http.NewServeMux()
	for _, p := range []struct {
		pattern, section string
		build            func(context.Context, *visit) (page, error)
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
		mux.Handle("GET "+p.pattern, c.handle(func(ctx context.Context, server *gateway.Server, r *http.Request) page {
			return c.admitted(ctx, server, r, p.section, p.build)
		}))
	}
	mux.Handle("POST /login", c.handle(c.logIn))
	mux.Handle("POST /logout", c.handle(c.logOut))
	assets, _ := fs.Sub(files, "assets") // The name is valid.
	mux.Handle("GET /assets/{name}", http.StripPrefix("/assets", http.FileServerFS(assets)))
	mux.HandleFunc("GET /", func(w http.ResponseWriter, _ *http.Request) {
		c.write(w, problem{http.StatusNotFound, "No such page", "The console has nothing at this address.", link{"Brokers", "/"}}.page())
	})
	guarded := http.NewCrossOriginProtection().Handler(mux)

	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		deadline, connection := time.Now().Add(transferTimeout), http.NewResponseController(w)
		_, _ = connection.SetReadDeadline(deadline), connection.SetWriteDeadline(deadline)
		w.Header().Set("Content-Security-Policy", securityPolicy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Referrer-Policy", "same-origin")
		w.Header().Set("Cache-Control", "no-store")
		if !c.answersTo(r.Host) {
			http.Error(w, "The Varve console does not answer to this host name. To use it, start the broker with --console-host "+
				legible(hostOf(r.Host)), http.StatusMisdirectedRequest)
			return
		}
		guarded.ServeHTTP(w, r)
	})
}

// handle reads the form before it takes the gateway, and writes the page after
// it has let go, so that a slow browser holds up nothing.
func (c *console) handle(build func(context.Context, *gateway.Server, *http.Request) page) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Body = http.MaxBytesReader(w, r.Body, maxFormBytes)
		if r.ParseForm() != nil {
			c.write(w, badInput("The address or the form is malformed, or too long.").page())
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), pageTimeout)
		defer cancel()
		built := noDatabase.page()
		c.WithGateway(ctx, func(ctx context.Context, server *gateway.Server) { built = build(ctx, server, r) })
		c.write(w, built)
	})
}

// admitted builds a page for whoever may see it.
func (c *console) admitted(
	ctx context.Context, server *gateway.Server, r *http.Request, section string, build func(context.Context, *visit) (page, error),
) page {
	visitor, hasTicket, err := c.identify(ctx, server, r)
	if errors.Is(err, gateway.ErrNotLoggedIn) {
		return c.loginPage(r, r.URL.RequestURI(), false)
	}
	if err != nil {
		return noDatabase.page()
	}
	built, err := c.inTurn(ctx, &visit{Visitor: visitor, query: r.Form, path: r.URL.Path, now: time.Now()}, build)
	if err != nil {
		built = c.explain(ctx, err).page()
	}
	built.Section, built.CanLogOut = section, hasTicket
	if c.Logins.Needed {
		built.Principal = visitor.Principal()
	}
	return built
}

func (c *console) inTurn(ctx context.Context, v *visit, build func(context.Context, *visit) (page, error)) (page, error) {
	if err := v.Refresh(ctx); err != nil {
		return page{}, noDatabase
	}
	if err := c.turns.Acquire(ctx, 1); err != nil {
		return page{}, err
	}
	defer c.turns.Release(1)
	return build(ctx, v)
}

// addressOf returns the IP address that ACLs see. No header can change it.
func addressOf(r *http.Request) string {
	host, _, _ := net.SplitHostPort(r.RemoteAddr)
	return host
}
