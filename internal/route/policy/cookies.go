package policy

import (
	"net/http"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// WithCookiesFrom gives the call as a client with a cookie jar repeats it after this answer. It gives nil
// if that leaves the call's credentials as they are.
func (c *Call) WithCookiesFrom(answer *wire.Response) *Call {
	issued := answer.Header.Values("Set-Cookie")
	if issued == nil {
		return nil
	}
	sent, _ := c.Headers().Secrets.Lookup("cookie")
	jar := strings.Split(sent, ";")
	for _, line := range issued {
		cookie, err := http.ParseSetCookie(line)
		if err != nil || cookie.Value == "" || cookie.MaxAge < 0 { // after a sign-out, the caller could be anyone
			continue
		}
		jar = slices.DeleteFunc(jar, func(pair string) bool { return strings.HasPrefix(strings.TrimSpace(pair), cookie.Name+"=") })
		pair, _, _ := strings.Cut(line, ";")
		jar = append(jar, pair)
	}
	next, request := *c, *c.Request
	request.Header = request.Header.With("Cookie", strings.Join(jar, ";"))
	next.Request, next.sorted = &request, nil
	if slices.Equal(next.Principal(), c.Principal()) {
		return nil
	}
	return &next
}
