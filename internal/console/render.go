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
	// Live pages refresh themselves, and those that Retry reload until they work.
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
	for _, name := range []string{"overview", "broker", "topics", "topic", "records", "groups", "group", "cost", "login", "problem"} {
		all[name] = template.Must(template.Must(shared.Clone()).ParseFS(files, "pages/"+name+".html"))
	}
	return all
}

// write renders no faster than the browser reads, and no further. A page of
// records can be thirty times their size, and nothing bounds the browsers.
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
		panic(http.ErrAbortHandler) // The browser must not take a part for the whole.
	}
}

// address builds a link from pairs of a key and a string or an integer. Names go
// in the query, where no slash or dot has a meaning.
func address(path string, pairs ...any) string {
	query := url.Values{}
	for i := 0; i < len(pairs); i += 2 {
		query.Set(pairs[i].(string), fmt.Sprint(pairs[i+1]))
	}
	return path + "?" + query.Encode()
}
