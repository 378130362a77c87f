package release

import (
	"cmp"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/varvelog/varve/base/testkit/doctest"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
)

// A ServeMux cannot list its routes, so a broker is asked for every path that its source names.
func TestPromisedRoutes(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, func(c *broker.Config) { c.Profiling = true })
	ask := func(method, path string) (status int, body string) {
		request := must(http.NewRequestWithContext(t.Context(), method, "http://"+b.HTTPAddr+path+"?seconds=1", nil))(t)
		response, err := http.DefaultTransport.RoundTrip(request)
		ok(t, err)
		defer response.Body.Close()
		return response.StatusCode, string(must(io.ReadAll(response.Body))(t))
	}
	_, noSuchPage := ask(http.MethodGet, "/no-such-page")

	literal := regexp.MustCompile(`"(?:([A-Z]+) )?(/[\w/.-]*)"`)
	asked := map[string]bool{}
	var routes []string
	for _, folder := range []string{"broker", "console"} {
		for _, file := range must(filepath.Glob("../../internal/" + folder + "/*.go"))(t) {
			if strings.HasSuffix(file, "_test.go") {
				continue
			}
			for _, parts := range literal.FindAllStringSubmatch(string(must(os.ReadFile(file))(t)), -1) {
				method, path := cmp.Or(parts[1], http.MethodGet), parts[2]
				if route := method + " " + path; !asked[route] {
					asked[route] = true
					if status, body := ask(method, path); status != http.StatusMethodNotAllowed && body != noSuchPage {
						routes = append(routes, route)
					}
				}
			}
		}
	}
	doctest.Promised(t, "promised/routes.txt", routes)
}
