package learn

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/app"
	"github.com/idempotency-sidecar/sidecar/internal/cli/client"
	"github.com/idempotency-sidecar/sidecar/internal/cli/scratch"
	"github.com/idempotency-sidecar/sidecar/internal/ops/intercept"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tape"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// reportDuplicates says which of the program's calls the draft would have stopped.
func (o Options) reportDuplicates(ctx context.Context, dir scratch.Dir, draft config.Config, exchanges []*tape.Exchange) {
	counts, err := observeAgain(ctx, dir, draft, exchanges)
	if err != nil {
		o.printf("The calls could not be checked for duplicates: %v.", err)
		return
	}
	found := false
	for _, c := range counts {
		switch c.Would {
		case "replayed":
			o.printf("Duplicates: %s was sent %s more with an equal request. With the draft, such a call gets the first response.", c.Name, times(c.Count))
		case string(problem.PossibleDuplicate):
			o.printf("Duplicates: %s was sent %s more in other words, or under another key. With the draft, such a call is refused.", c.Name, times(c.Count))
		case "unknown":
			o.printf("Duplicates: %s was sent %s more after a call whose outcome was unknown. With the draft, such a call is not sent blindly.", c.Name, times(c.Count))
		default:
			continue
		}
		found = true
	}
	if !found {
		o.printf("The program made no duplicate in this run.")
	}
}

func times(n int) string {
	if n == 1 {
		return "once"
	}
	return strconv.Itoa(n) + " times"
}

// observeAgain passes the recorded writes through observe mode under the draft, whose routes were not known when they
// were made. Each gets its recorded response, and nothing is sent.
func observeAgain(ctx context.Context, dir scratch.Dir, draft config.Config, exchanges []*tape.Exchange) (counts []client.Count, err error) {
	draft.Mode.Value = "observe"
	var current atomic.Pointer[wire.Response]
	answer := func(intercept.Request, upstream.Sender) (*upstream.Answer, error) {
		if response := current.Load(); response != nil {
			return intercept.AnswerOf(response), nil
		}
		return nil, io.ErrUnexpectedEOF
	}
	sidecar, err := dir.Start(ctx, &draft, app.Scratch{Hooks: intercept.Hooks{Send: answer}, MayDial: func(wire.Origin) bool { return false }})
	if err != nil {
		return nil, err
	}
	transport := new(http.Transport)
	defer func() {
		transport.CloseIdleConnections()
		err = errors.Join(err, sidecar.Stop())
	}()
	var users []string
	for _, x := range exchanges {
		if x.Client.IsRead || wire.IsGRPC(x.Request.Header) {
			continue
		}
		current.Store(x.Response)
		users = append(users, x.Client.User)
		response, err := transport.RoundTrip(proxied(sidecar.Proxy, x).WithContext(ctx))
		if err != nil {
			return nil, err
		}
		_, _ = io.Copy(io.Discard, response.Body) // only the sidecar's count matters
		_ = response.Body.Close()
	}
	slices.Sort(users)
	for _, user := range slices.Compact(users) {
		tally, err := sidecar.Proxy.Tally(ctx, user)
		if err != nil {
			return nil, err
		}
		counts = addCounts(counts, tally.Calls)
	}
	return counts, nil
}

// addCounts keeps one count for each route and verdict.
func addCounts(counts, more []client.Count) []client.Count {
	for _, c := range more {
		if i := slices.IndexFunc(counts, func(other client.Count) bool { return other.Name == c.Name && other.Would == c.Would }); i >= 0 {
			counts[i].Count += c.Count
		} else {
			counts = append(counts, c)
		}
	}
	return counts
}

// proxied is a recorded call as its client would send it to a forward proxy.
func proxied(proxy client.Client, x *tape.Exchange) *http.Request {
	req := &http.Request{
		Method: x.Request.Method, Host: x.Request.Header.Get("Host"), Header: http.Header{},
		URL:  &url.URL{Scheme: "http", Host: proxy.Address, Opaque: x.Origin.Scheme() + "://" + x.Origin.Address + x.Request.Target},
		Body: io.NopCloser(bytes.NewReader(x.Request.Body)), ContentLength: int64(len(x.Request.Body)),
	}
	for _, f := range x.Client.Header.WithoutNames("Host", "Expect", "Connection", "Upgrade") {
		req.Header.Add(f.Name, f.Value)
	}
	req.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(wire.Escape(x.Client.User)+":"+proxy.Token)))
	return req
}
