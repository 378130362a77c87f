package console

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/gateway/inspect"
)

// problem is an error that is worded for the user, and shown as a page.
type problem struct {
	Status      int
	Title, Text string
	// Link, if set, leads to a page that works.
	Link link
}

type link struct{ Text, URL string }

func (p problem) Error() string { return p.Text }

// page returns the page that shows the problem. If the problem may be temporary, the page reloads itself.
func (p problem) page() page {
	retry := p.Status == http.StatusServiceUnavailable
	return page{template: "problem", status: p.Status, Title: p.Title, View: p, Retry: retry}
}

var noDatabase = problem{
	Status: http.StatusServiceUnavailable, Title: "The database is unreachable",
	Text: "This broker cannot reach Postgres, or is still starting. Its log has the cause.",
}

func badInput(format string, args ...any) problem {
	return problem{Status: http.StatusBadRequest, Title: "That cannot be read", Text: fmt.Sprintf(format, args...)}
}

func denied(action string) problem {
	return problem{
		Status: http.StatusForbidden, Title: "Not allowed", Text: "The cluster's ACLs do not let you " + action + ".",
	}
}

// lookUpFailed turns an error from looking up a topic or a group by name into a problem.
func lookUpFailed(err error, kind, name string) error {
	back := link{"All " + kind + "s", "/" + kind + "s"}
	switch {
	case errors.Is(err, inspect.ErrDenied):
		refusal := denied(fmt.Sprintf("describe the %s “%.300s”", kind, name))
		refusal.Link = back
		return refusal
	case errors.Is(err, inspect.ErrUnknown):
		text := fmt.Sprintf("There is no %s named “%.300s”.", kind, name)
		return problem{http.StatusNotFound, "No such " + kind, text, back}
	}
	return err
}

// explain turns any error into a problem. It never shows the text of an error from Postgres or the bucket, which may
// name hosts and users.
func (c *console) explain(ctx context.Context, err error) problem {
	if p, ok := errors.AsType[problem](err); ok {
		return p
	}
	temporary := func(title, text string) problem {
		return problem{Status: http.StatusServiceUnavailable, Title: title, Text: text}
	}
	switch {
	case ctx.Err() != nil:
		return temporary("That took too long",
			fmt.Sprintf("The database or the bucket did not answer within %v, or the console is busy.", pageTimeout))
	case errors.Is(err, inspect.ErrThrottled):
		return temporary("Over the quota", "You have fetched more than your quota allows. It frees up with time.")
	case errors.Is(err, inspect.ErrNoAnswer), errors.Is(err, inspect.ErrUnknown):
		return temporary("The leader did not answer",
			"The partition is moving, its leader cannot be reached on its peer listener, "+
				"or the leader cannot read the bucket.")
	}
	c.Logger.Warn("cannot build a page of the console", "error", err)
	if errors.Is(err, record.ErrCorrupt) || errors.Is(err, record.ErrInvalid) {
		return problem{
			Status: http.StatusInternalServerError, Title: "A batch cannot be read", Text: "The broker's log names it.",
		}
	}
	return noDatabase
}
