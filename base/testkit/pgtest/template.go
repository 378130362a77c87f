package pgtest

import (
	"sync"
	"testing"
)

// Template is a database on the shared server that is filled once, and then copied for each test.
type Template struct {
	// Fill prepares the database at url. It must close its connections, since a database in use cannot be copied.
	Fill func(url string) error
	// AfterCopy is SQL that runs in each copy.
	AfterCopy string

	once sync.Once
	name string
	err  error
}

// URL returns the connection string of a new copy, which is dropped when the test ends.
func (p *Template) URL(t testing.TB) string {
	t.Helper()
	admin := sharedServer(t).URL()
	p.once.Do(func() {
		p.name = createDatabase(t, admin, emptyDatabase)
		p.err = p.Fill(withDatabase(t, admin, p.name))
	})
	if p.err != nil {
		t.Fatalf("fill the template database: %v", p.err)
	}
	url := copyDatabase(t, p.name)
	if err := execute(url, p.AfterCopy); err != nil {
		t.Fatalf("%s: %v", p.AfterCopy, err)
	}
	return url
}
