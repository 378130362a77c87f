package console

import (
	"maps"
	"slices"
	"strconv"
	"strings"
)

const rowsPerPage = 50

// text returns a query parameter, without the spaces that pasting may put around it.
func (req *request) text(key string) string { return strings.TrimSpace(req.query.Get(key)) }

// number reads a parameter as a whole number. It allows separators, because the console prints numbers with them.
func (req *request) number(key string, otherwise int64) (int64, error) {
	text := req.text(key)
	if text == "" {
		return otherwise, nil
	}
	n, err := strconv.ParseInt(strings.NewReplacer(",", "", "_", "", " ", "").Replace(text), 10, 64)
	if err != nil {
		return 0, badInput("The %s must be a whole number, and “%.80s” is not one.", key, text)
	}
	return n, nil
}

// matching keeps the items whose names hold the filter, in any letter case.
func matching[T any](items []T, filter string, nameOf func(T) string) []T {
	filter = strings.ToLower(filter)
	return slices.DeleteFunc(items, func(item T) bool {
		return !strings.Contains(strings.ToLower(nameOf(item)), filter)
	})
}

// pager says which rows of a list are shown. A link is empty if it would lead nowhere.
type pager struct {
	From, To, Total             int
	First, Previous, Next, Last string
}

// onePage returns the items on the page whose number is in the parameter key. A number past the end gives the last
// page, because a list may have shrunk since the link was made.
func onePage[T any](req *request, key string, items []T) ([]T, pager, error) {
	asked, err := req.number(key, 1)
	last := max(1, (len(items)+rowsPerPage-1)/rowsPerPage)
	current := int(min(max(asked, 1), int64(last)))
	to := func(number int) string {
		if number == current || number < 1 || number > last {
			return ""
		}
		query := maps.Clone(req.query)
		query.Set(key, strconv.Itoa(number))
		return req.path + "?" + query.Encode()
	}
	from, end := (current-1)*rowsPerPage, min(current*rowsPerPage, len(items))
	links := pager{from + 1, end, len(items), to(1), to(current - 1), to(current + 1), to(last)}
	return items[from:end], links, err
}
