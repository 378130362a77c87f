package console

import (
	"context"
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

// identify returns nil if the request has no login, and needs one.
func (c *console) identify(server *gateway.Server, r *http.Request) (_ *gateway.Visitor, byTicket bool) {
	if !c.Logins.Needed {
		return server.VisitAnonymously(addressOf(r)), false
	}
	if cookie, err := r.Cookie(ticketCookie(server, r).Name); err == nil && (c.Logins.Password || c.Logins.Token) {
		if visitor, err := server.VisitWithTicket(addressOf(r), cookie.Value); err == nil {
			return visitor, true
		}
	}
	if c.Logins.Certificate && r.TLS != nil && len(r.TLS.VerifiedChains) > 0 {
		if visitor, err := server.VisitWithCertificate(addressOf(r), r.TLS.PeerCertificates[0]); err == nil {
			return visitor, false
		}
	}
	return nil, false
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
	if err != nil {
		return c.loginPage(r, localAddress(form.Get("next")), true)
	}
	cookie := ticketCookie(server, r)
	cookie.Value = ticket
	return redirect(localAddress(form.Get("next")), cookie)
}

func (c *console) logOut(_ context.Context, server *gateway.Server, r *http.Request) page {
	cookie := ticketCookie(server, r)
	cookie.MaxAge = -1
	return redirect("/", cookie)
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
