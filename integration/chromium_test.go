//go:build integration

package integration

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// browser is one tab of a headless Chromium with a new profile, which can reach loopback alone.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func startChromium(t *testing.T) browser {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(program(t, "chromium")), chromedp.WindowSize(1280, 900),
		chromedp.WSURLReadTimeout(2*time.Minute), chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	ctx, giveUp := context.WithTimeout(context.Background(), 5*time.Minute)
	t.Cleanup(giveUp)
	ctx, stop := chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(stop)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)
	b := browser{t, ctx}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the page said:\n%s", b.text("body"))
		}
	})
	b.open("about:blank")
	return b
}

func (b browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	check(b.t, chromedp.Do(b.ctx, steps...))
}

func (b browser) open(url string) {
	b.t.Helper()
	b.do(chromedp.Navigate("about:blank"), chromedp.Navigate(url))
}

func evaluate[T any](b browser, script string) T {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](script, chromedp.EvalAwaitPromise))
	check(b.t, err)
	return value
}

// text is what a person can read in the first element that fits.
func (b browser) text(selector string) string {
	text, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string](fmt.Sprintf("document.querySelector(%q)?.innerText ?? ''", selector)))
	return text
}

func (b browser) sees(selector string, texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		testbed.Eventually(b.t, fmt.Sprintf("%s says %q", selector, text), func() bool { return strings.Contains(b.text(selector), text) })
	}
}

func (b browser) awaits(selector string) {
	b.t.Helper()
	testbed.Eventually(b.t, "there is "+selector, func() bool { return evaluate[bool](b, fmt.Sprintf("document.querySelector(%q) !== null", selector)) })
}

// frames gives the URLs that the page's frames have loaded.
func (b browser) frames() (urls []string) {
	b.t.Helper()
	tree, err := chromedp.Call(b.ctx, page.GetFrameTree, struct{}{})
	check(b.t, err)
	for _, child := range tree.FrameTree.ChildFrames {
		urls = append(urls, child.Frame.URL)
	}
	return urls
}

func (b browser) click(selector string) {
	b.t.Helper()
	b.awaits(selector)
	b.do(chromedp.Click(chromedp.CSS(selector)))
}

func (b browser) press(keys string) {
	b.t.Helper()
	b.do(chromedp.KeyEvent(keys))
}

func (b browser) fill(selector, text string) {
	b.t.Helper()
	b.click(selector)
	b.press(text)
}
