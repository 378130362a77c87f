package console

import (
	"bufio"
	"cmp"
	"fmt"
	"html/template"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

// page is a response. Its exported fields are for the layout.
type page struct {
	template string
	status   int
	location string
	cookie   *http.Cookie
	// hangUp closes the connection, as a failed login does on the Kafka port.
	hangUp bool

	Title, Section, Principal string
	// A Live page keeps refreshing itself. A page with Retry reloads until it works.
	Live, Retry bool
	// Bare pages have no navigation.
	Bare, CanLogOut bool
	View            any
}

// Sections returns the navigation.
func (page) Sections() []link {
	return []link{{"Brokers", "/"}, {"Topics", "/topics"}, {"Groups", "/groups"}, {"Cost", "/cost"}}
}

var templates = parseTemplates()

// parseTemplates gives each page the layout, and the parts that pages share.
func parseTemplates() map[string]*template.Template {
	shared := template.Must(template.New("layout.html").Funcs(template.FuncMap{
		"legible": legible, "name": displayName, "count": count[int64], "length": count[int], "counted": counted,
		"size": size[int64], "rate": size[float64], "amount": amount, "dollars": dollars, "address": address,
		"price":   func(x float64) string { return strconv.FormatFloat(x, 'f', -1, 64) },
		"instant": func(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05.000") },
	}).ParseFS(files, "pages/layout.html", "pages/parts.html"))
	all := map[string]*template.Template{}
	for _, name := range []string{
		"overview", "broker", "topics", "topic", "records", "groups", "group", "cost", "login", "problem",
	} {
		all[name] = template.Must(template.Must(shared.Clone()).ParseFS(files, "pages/"+name+".html"))
	}
	return all
}

// write renders a page straight to the browser, as fast as that reads, and stops if it goes. Pages are not rendered in
// memory first, because a page can be thirty times the size of its records and the number of browsers has no bound.
func (c *console) write(w http.ResponseWriter, p page) {
	if p.location != "" {
		w.Header().Set("Location", p.location)
	}
	if p.cookie != nil {
		http.SetCookie(w, p.cookie)
	}
	if p.hangUp {
		w.Header().Set("Connection", "close")
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(cmp.Or(p.status, http.StatusOK))
	if p.location != "" {
		return
	}
	body := bufio.NewWriterSize(w, 32<<10)
	err := templates[p.template].Execute(body, p)
	if hungUp := body.Flush() != nil; err != nil && !hungUp {
		c.Logger.Error("cannot render a page of the console", "page", p.template, "error", err)
		panic(http.ErrAbortHandler) // The browser must not take part of a page for all of it.
	}
}

// address builds a link from pairs of a key and a string or an integer. Names go in the query, where a slash or a dot
// has no special meaning.
func address(path string, pairs ...any) string {
	query := url.Values{}
	for i := 0; i < len(pairs); i += 2 {
		query.Set(pairs[i].(string), fmt.Sprint(pairs[i+1]))
	}
	return path + "?" + query.Encode()
}
