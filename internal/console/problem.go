package console

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/gateway"
)

// problem is an error in words for the visitor.
type problem struct {
	Status      int
	Title, Text string
	// Way, if set, leads somewhere that works.
	Way link
}

type link struct{ Text, URL string }

func (p problem) Error() string { return p.Text }

// page tries again by itself after a failure that may pass.
func (p problem) page() page {
	return page{template: "problem", status: p.Status, Title: p.Title, View: p, Retry: p.Status == http.StatusServiceUnavailable}
}

var noDatabase = problem{
	Status: http.StatusServiceUnavailable, Title: "The database is unreachable",
	Text: "This broker cannot reach Postgres, or is still starting. Its log has the cause.",
}

func badInput(format string, args ...any) problem {
	return problem{Status: http.StatusBadRequest, Title: "That cannot be read", Text: fmt.Sprintf(format, args...)}
}

func denied(action string) problem {
	return problem{Status: http.StatusForbidden, Title: "Not allowed", Text: "The cluster's ACLs do not let you " + action + "."}
}

// lookUpFailed words the errors of looking up a topic or a group by name.
func lookUpFailed(err error, kind, name string) error {
	way := link{"All " + kind + "s", "/" + kind + "s"}
	switch {
	case errors.Is(err, gateway.ErrDenied):
		refusal := denied(fmt.Sprintf("describe the %s “%.300s”", kind, name))
		refusal.Way = way
		return refusal
	case errors.Is(err, gateway.ErrUnknown):
		return problem{http.StatusNotFound, "No such " + kind, fmt.Sprintf("There is no %s named “%.300s”.", kind, name), way}
	}
	return err
}

// explain shows no service's own words, which name hosts and users.
func (c *console) explain(ctx context.Context, err error) problem {
	if p, worded := errors.AsType[problem](err); worded {
		return p
	}
	passing := func(title, text string) problem {
		return problem{Status: http.StatusServiceUnavailable, Title: title, Text: text}
	}
	switch {
	case ctx.Err() != nil:
		return passing("That took too long", fmt.Sprintf("The database or the bucket did not answer within %v, or the console is busy.", pageTimeout))
	case errors.Is(err, gateway.ErrThrottled):
		return passing("Over the quota", "You have fetched more than your quota allows. It frees up with time.")
	case errors.Is(err, gateway.ErrNoAnswer), errors.Is(err, gateway.ErrUnknown):
		return passing("The leader did not answer",
			"The partition is moving, its leader cannot be reached on its peer listener, or the leader cannot read the bucket.")
	}
	c.Logger.Warn("cannot build a page of the console", "error", err)
	if errors.Is(err, record.ErrCorrupt) || errors.Is(err, record.ErrInvalid) {
		return problem{Status: http.StatusInternalServerError, Title: "A batch cannot be read", Text: "The broker's log names it."}
	}
	return noDatabase
}
