//go:build integration

package console

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	cdplog "github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"

	"github.com/varvelog/varve/test/harness"
)

var shots = flag.String("shots", "", "a folder to leave screenshots in")

const wide, narrow = 1200, 360

type step = chromedp.Action[chromedp.Void]

// browser is one tab on one broker's console. A script error, a breach of the security policy, a dialog or a request to
// anywhere else fails the test.
type browser struct {
	t      *testing.T
	ctx    context.Context
	origin string

	mu     sync.Mutex
	faults []string
}

func openBrowser(t *testing.T, broker *harness.Broker) *browser {
	t.Helper()
	options := append(
		chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(harness.Program(t, "chromium")),
		chromedp.DisableGPU,
		chromedp.StartTimeout(harness.Timeout),
		chromedp.Flag("disable-quic", true),
		chromedp.Flag("disable-component-update", true),
		chromedp.Flag("hide-scrollbars", true),
		// Chromium's own background services must not reach the network, or even look up a name.
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
	)
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox)
	}
	b := &browser{t: t, origin: "http://" + broker.HTTPAddr}
	allocator, stop := chromedp.NewExecAllocator(context.WithoutCancel(t.Context()), options...)
	tab, closeTab := chromedp.NewContext(allocator, chromedp.WithListener(b.watch))
	b.ctx = tab
	t.Cleanup(func() {
		closeTab()
		stop()
		b.mu.Lock()
		defer b.mu.Unlock()
		for _, fault := range b.faults {
			t.Error(fault)
		}
	})
	// The browser lives as long as the context of its first step.
	if err := chromedp.Do(tab, chromedp.EmulateViewport(wide, 800)); err != nil {
		t.Fatalf("start Chromium: %v", err)
	}
	return b
}

func (b *browser) watch(event any) {
	fault := ""
	switch e := event.(type) {
	case *runtime.EventExceptionThrown:
		fault = fmt.Sprint("a script failed: ", e.ExceptionDetails.Text, e.ExceptionDetails.Exception)
	case *page.EventJavascriptDialogOpening:
		fault = "a dialog opened: " + e.Message
	case *network.EventRequestWillBeSent:
		if !strings.HasPrefix(e.Request.URL, b.origin+"/") {
			fault = "a request went to " + e.Request.URL
		}
	case *cdplog.EventEntryAdded:
		// The statuses of pages are checked where they are opened.
		if e.Entry.Level == "error" && (e.Entry.Source != "network" || strings.Contains(e.Entry.URL, "/assets/")) {
			fault = "the browser logged: " + e.Entry.Text + " " + e.Entry.URL
		}
	}
	if fault != "" {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.faults = append(b.faults, fault)
	}
}

func run[T any](b *browser, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, harness.Timeout)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	if err != nil {
		b.t.Fatal(err)
	}
	return result
}

// load takes steps that lead to another page, which must have that status.
func (b *browser) load(status int64, steps ...step) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, harness.Timeout)
	defer cancel()
	response, err := chromedp.RunResponse(ctx, steps...)
	if err != nil {
		b.t.Fatal(err)
	}
	if response.Status != status {
		b.t.Fatalf("%s has status %d, want %d:\n%s", response.URL, response.Status, status, b.text("main"))
	}
}

func (b *browser) open(path string, status int64) {
	b.t.Helper()
	b.load(status, chromedp.Navigate(b.origin+path))
}

// follow clicks the first link with that text.
func (b *browser) follow(text string) {
	b.t.Helper()
	b.load(
		200,
		chromedp.Click(
			chromedp.JSPath(fmt.Sprintf(`[...document.links].find(a => a.textContent.trim() === %q)`, text)),
		),
	)
}

func typeInto(field, keys string) step {
	return chromedp.SendKeys(chromedp.CSS("input[name="+field+"]"), keys)
}

func (b *browser) text(selector string) string {
	b.t.Helper()
	return run(
		b,
		chromedp.Evaluate[string](
			fmt.Sprintf(`[...document.querySelectorAll(%q)].map(e => e.innerText).join("\n")`, selector),
		),
	)
}

func (b *browser) count(selector string) int {
	b.t.Helper()
	return run(b, chromedp.Evaluate[int](fmt.Sprintf(`document.querySelectorAll(%q).length`, selector)))
}

func (b *browser) wantText(selector string, parts ...string) {
	b.t.Helper()
	text := b.text(selector)
	for _, part := range parts {
		if !strings.Contains(text, part) {
			b.t.Errorf("%s lacks %q:\n%.2000s", selector, part, text)
		}
	}
}

func (b *browser) wantCount(selector string, want int) {
	b.t.Helper()
	if got := b.count(selector); got != want {
		b.t.Errorf("there are %d of %s, want %d", got, selector, want)
	}
}

// awaitText waits for the page to change by itself.
func (b *browser) awaitText(selector, part string) {
	b.t.Helper()
	harness.Eventually(b.t, fmt.Sprintf("%s to show %q", selector, part),
		func() bool { return strings.Contains(b.text(selector), part) })
}

// look checks that the page fits both a phone and a desktop screen without scrolling sideways.
func (b *browser) look(name string) {
	b.t.Helper()
	for _, width := range []int64{narrow, wide} {
		run(b, chromedp.EmulateViewport(width, 800))
		const overflowing = `[document.documentElement, ...document.querySelectorAll(".card")]` +
			`.some(e => e.scrollWidth > e.clientWidth)`
		if run(b, chromedp.Evaluate[bool](overflowing)) {
			b.t.Errorf("%s is wider than %d pixels", name, width)
		}
		b.shoot(fmt.Sprintf("%s-%d", name, width))
	}
	if *shots != "" {
		b.prefer("dark")
		b.shoot(name + "-dark")
		b.prefer("light")
	}
}

func (b *browser) prefer(scheme string) {
	b.t.Helper()
	features := []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}
	media := emulation.SetEmulatedMediaParams{Features: features}
	if _, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, media); err != nil {
		b.t.Fatal(err)
	}
}

func (b *browser) shoot(name string) {
	b.t.Helper()
	if *shots == "" {
		return
	}
	screenshot := run(b, chromedp.FullScreenshot(100))
	if err := os.WriteFile(filepath.Join(*shots, name+".png"), screenshot, 0o644); err != nil {
		b.t.Fatal(err)
	}
}
