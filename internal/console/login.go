package console

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/varvelog/varve/gateway"
)

// maxFormBytes is as much as a SASL message may have.
const maxFormBytes = 64 << 10

// Logins says whether visitors must prove who they are, and by what means they can.
type Logins struct {
	Needed                       bool
	Password, Token, Certificate bool
}

// Possible reports whether anyone can be admitted.
func (l Logins) Possible() bool { return !l.Needed || l.Password || l.Token || l.Certificate }

// ticketCookie is named for its cluster, because cookies ignore ports.
func ticketCookie(server *gateway.Server, r *http.Request) *http.Cookie {
	return &http.Cookie{
		Name: "varve_" + server.ClusterID(), Path: "/", HttpOnly: true, SameSite: http.SameSiteLaxMode,
		Secure: r.TLS != nil || strings.HasPrefix(r.Header.Get("Origin"), "https://"),
	}
}

// identify returns gateway.ErrNotLoggedIn if the request has no login, and needs one.
func (c *console) identify(
	ctx context.Context, server *gateway.Server, r *http.Request,
) (visitor *gateway.Visitor, byTicket bool, err error) {
	if !c.Logins.Needed {
		return server.VisitAnonymously(addressOf(r)), false, nil
	}
	if cookie, err := r.Cookie(ticketCookie(server, r).Name); err == nil && (c.Logins.Password || c.Logins.Token) {
		visitor, err := server.VisitWithTicket(ctx, addressOf(r), cookie.Value)
		if !errors.Is(err, gateway.ErrNotLoggedIn) {
			return visitor, true, err
		}
	}
	if c.Logins.Certificate && r.TLS != nil && len(r.TLS.VerifiedChains) > 0 {
		visitor, err = server.VisitWithCertificate(addressOf(r), r.TLS.PeerCertificates[0])
		return visitor, false, err
	}
	return nil, false, gateway.ErrNotLoggedIn
}

type loginView struct {
	Logins
	Next, User string
	Failed     bool
}

func (c *console) loginPage(r *http.Request, next string, failed bool) page {
	refusal := problem{Status: http.StatusForbidden}
	switch {
	case c.Logins.Password || c.Logins.Token:
		view := loginView{c.Logins, next, r.PostForm.Get("user"), failed}
		return page{template: "login", status: http.StatusUnauthorized, Title: "Log in", Bare: true, View: view, hangUp: failed}
	case c.Logins.Certificate:
		refusal.Title, refusal.Text = "A certificate is needed", "This cluster admits clients by their certificates. Add yours to the browser, and open this page again."
	default:
		refusal.Title, refusal.Text = "The console is closed", "This cluster checks who its clients are, and has no login that a browser can give. "+
			"To open the console, give the brokers a SASL listener, or --http-tls beside --tls-client-ca."
	}
	p := refusal.page()
	p.Bare = true
	return p
}

func (c *console) logIn(ctx context.Context, server *gateway.Server, r *http.Request) page {
	form, ticket, err := r.PostForm, "", gateway.ErrNotLoggedIn
	switch {
	case !c.Logins.Needed:
		return redirect("/", nil)
	case form.Has("token") && c.Logins.Token:
		ticket, err = server.TicketForToken(ctx, addressOf(r), strings.TrimPrefix(strings.TrimSpace(form.Get("token")), "Bearer "))
	case c.Logins.Password:
		ticket, err = server.TicketForPassword(ctx, addressOf(r), form.Get("user"), form.Get("password"))
	}
	if errors.Is(err, gateway.ErrNotLoggedIn) {
		return c.loginPage(r, localAddress(form.Get("next")), true)
	}
	if err != nil {
		return notRecorded("You are not logged in")
	}
	cookie := ticketCookie(server, r)
	cookie.Value = ticket
	return redirect(localAddress(form.Get("next")), cookie)
}

// logOut leaves the cookie in the browser unless it is void, so that the visitor can try again.
func (c *console) logOut(ctx context.Context, server *gateway.Server, r *http.Request) page {
	cookie := ticketCookie(server, r)
	if held, err := r.Cookie(cookie.Name); err == nil && server.VoidTicket(ctx, held.Value) != nil {
		return notRecorded("You are still logged in")
	}
	cookie.MaxAge = -1
	return redirect("/", cookie)
}

// notRecorded answers a login or a logout that Postgres did not take.
func notRecorded(title string) page {
	const text = "This broker cannot reach Postgres, which holds the console's logins. Try again in a moment."
	// Status 503 would have the page repeat itself, and a form is sent only once.
	return problem{http.StatusInternalServerError, title, text, link{"Back to the console", "/"}}.page()
}

// localAddress keeps a login from sending the browser to another site.
func localAddress(next string) string {
	address, err := url.Parse(next)
	if err != nil || strings.LastIndex(address.Path, "/") != 0 {
		return "/"
	}
	return (&url.URL{Path: address.Path, RawQuery: address.Query().Encode()}).String()
}

func redirect(to string, cookie *http.Cookie) page {
	return page{status: http.StatusSeeOther, location: to, cookie: cookie}
}
