package console

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/metadata/access"
)

// maxFormBytes lets a form carry any token that SASL would.
const maxFormBytes = auth.MaxMessageBytes

// Logins says whether users must prove who they are, and by what means they can.
type Logins struct {
	Needed                       bool
	Password, Token, Certificate bool
}

// Possible reports whether anyone can be admitted.
func (l Logins) Possible() bool { return !l.Needed || l.Password || l.Token || l.Certificate }

// ticketCookie returns the cookie for a login, with no value yet. Its name has the cluster's id, because cookies ignore
// ports and two clusters may share a host.
func ticketCookie(gateway Gateway, r *http.Request) *http.Cookie {
	return &http.Cookie{
		Name: "varve_" + gateway.ClusterID(), Path: "/", HttpOnly: true, SameSite: http.SameSiteLaxMode,
		Secure: r.TLS != nil || strings.HasPrefix(r.Header.Get("Origin"), "https://"),
	}
}

// identify returns who sent a request. It returns auth.ErrNotLoggedIn if the request needs a login and has none.
func (c *console) identify(
	ctx context.Context, gateway Gateway, r *http.Request,
) (principal string, byTicket bool, err error) {
	if !c.Logins.Needed {
		return access.Anonymous, false, nil
	}
	if cookie, err := r.Cookie(ticketCookie(gateway, r).Name); err == nil && (c.Logins.Password || c.Logins.Token) {
		principal, err := gateway.Tickets().Principal(ctx, cookie.Value)
		if !errors.Is(err, auth.ErrNotLoggedIn) {
			return principal, true, err
		}
	}
	if c.Logins.Certificate && r.TLS != nil && len(r.TLS.VerifiedChains) > 0 {
		if principal, err := gateway.Tickets().CertificatePrincipal(r.TLS.PeerCertificates[0]); err == nil {
			return principal, false, nil
		}
	}
	return "", false, auth.ErrNotLoggedIn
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
		return page{
			template: "login", status: http.StatusUnauthorized, Title: "Log in", Bare: true, View: view, hangUp: failed,
		}
	case c.Logins.Certificate:
		refusal.Title = "A certificate is needed"
		refusal.Text = "This cluster admits clients by their certificates. " +
			"Add yours to the browser, and open this page again."
	default:
		refusal.Title = "The console is closed"
		refusal.Text = "This cluster checks who its clients are, and has no login that a browser can give. " +
			"To open the console, give the brokers a SASL listener, or --http-tls beside --tls-client-ca."
	}
	p := refusal.page()
	p.Bare = true
	return p
}

func (c *console) logIn(ctx context.Context, gateway Gateway, r *http.Request) page {
	form, ticket, err := r.PostForm, "", auth.ErrNotLoggedIn
	switch {
	case !c.Logins.Needed:
		return redirect("/", nil)
	case form.Has("token") && c.Logins.Token:
		token := strings.TrimPrefix(strings.TrimSpace(form.Get("token")), "Bearer ")
		ticket, err = gateway.Tickets().ForToken(ctx, addressOf(r), token)
	case c.Logins.Password:
		ticket, err = gateway.Tickets().ForPassword(ctx, addressOf(r), form.Get("user"), form.Get("password"))
	}
	if errors.Is(err, auth.ErrNotLoggedIn) {
		return c.loginPage(r, localAddress(form.Get("next")), true)
	}
	if err != nil {
		return notRecorded("You are not logged in")
	}
	cookie := ticketCookie(gateway, r)
	cookie.Value = ticket
	return redirect(localAddress(form.Get("next")), cookie)
}

// logOut removes the cookie only once its ticket is void, so that the user can try again after a failure.
func (c *console) logOut(ctx context.Context, gateway Gateway, r *http.Request) page {
	cookie := ticketCookie(gateway, r)
	if held, err := r.Cookie(cookie.Name); err == nil && gateway.Tickets().Void(ctx, held.Value) != nil {
		return notRecorded("You are still logged in")
	}
	cookie.MaxAge = -1
	return redirect("/", cookie)
}

// notRecorded is the page for a login or a logout that could not be stored in Postgres.
func notRecorded(title string) page {
	const text = "This broker cannot reach Postgres, which holds the console's logins. Try again in a moment."
	// The status is not 503, because such a page reloads itself, and a form must be sent only once.
	return problem{http.StatusInternalServerError, title, text, link{"Back to the console", "/"}}.page()
}

// localAddress returns next if it is a page of the console, so that a login cannot send the browser to another site.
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
