package drill

import (
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/idempotency-sidecar/sidecar/internal/cli/initconfig"
	"github.com/idempotency-sidecar/sidecar/internal/ops/intercept"
	"github.com/idempotency-sidecar/sidecar/internal/route/scrub"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file says which calls are drilled, and under which names.

const (
	aRead        = "a read"
	markedAsRead = "its route has `read: true`, or its protocol says that it reads"
	isSkipped    = "it is skipped, and its host is allowed"
)

// whyNotAWrite is "" for a call that is drilled. A route's word comes before any guess, and a 201 before both. response may be nil.
func (d *drill) whyNotAWrite(req intercept.Request, response *wire.Response) string {
	call := initconfig.SeenCall{Origin: req.Origin, Request: req.AsAsked(), Response: response}
	isMarked := req.Client.IsRead || req.Route() != nil && req.Route().Read
	switch {
	case req.Purpose != intercept.Call, isMarked && wire.IsRead(call.Request.Method):
		return aRead
	case d.allowed.has(req.Origin) && slices.Contains(d.Skip, nameOf(req)):
		return isSkipped
	case hasOwnRoute(req) && !isMarked:
		return ""
	}
	guess := initconfig.ReasonNotAWrite(call)
	if isMarked && guess == "" && (response == nil || response.Status != http.StatusCreated) {
		return markedAsRead
	}
	return guess
}

func hasOwnRoute(req intercept.Request) bool { return req.Route() != nil && !req.Route().IsUnmatched() }

// tookEffect judges a recorded write by its status.
func tookEffect(response *wire.Response) bool { return response.Status < http.StatusBadRequest }

// nameOf is a write's row in the table: its route, or else its method, host and path.
func nameOf(req intercept.Request) string {
	if hasOwnRoute(req) {
		return req.Route().Name
	}
	asked := req.AsAsked()
	return asked.Method + " " + strings.TrimSuffix(req.Origin.Address, ":443") + patternOf(req.Origin, asked.Path())
}

// patternOf writes {id} for a segment that is a secret or has a digit, unless it is a version such as v1.
func patternOf(origin wire.Origin, rawPath string) string {
	path, _ := wire.CleanPath(rawPath)
	var pattern strings.Builder
	for i, segment := range (&scrub.Scrubber{ForSharing: true}).Path(origin.Host(), path) {
		isVersion := len(segment) <= 3 && segment[0] == 'v'
		if segment != path[i] || strings.ContainsFunc(segment, unicode.IsDigit) && !isVersion {
			segment = "{id}"
		}
		pattern.WriteString("/" + segment)
	}
	return "/" + strings.TrimPrefix(pattern.String(), "/")
}

// allowList has the hosts of --allow.
type allowList []allowedHost

// allowedHost has the port 0 for every port.
type allowedHost struct {
	host string
	port uint16
}

func parseAllowList(entries []string) (list allowList, err error) {
	for _, entry := range entries {
		origin, err := wire.ParseOrigin("http", entry)
		if err != nil || strings.ContainsAny(entry, "/?#@*") {
			return nil, fmt.Errorf("--allow takes a host, such as api.openai.com or localhost:5432, and not %q", entry)
		}
		_, written, _ := net.SplitHostPort(entry)
		port, _ := strconv.ParseUint(written, 10, 16) // it is 0 if there is none
		list = append(list, allowedHost{origin.Host(), uint16(port)})
	}
	return list, nil
}

func (l allowList) has(origin wire.Origin) bool {
	return slices.ContainsFunc(l, func(a allowedHost) bool {
		return a.host == origin.Host() && (a.port == 0 || origin.Address == net.JoinHostPort(a.host, fmt.Sprint(a.port)))
	})
}

// ports are those to which the program may connect by itself.
func (l allowList) ports() (ports []uint16) {
	for _, a := range l {
		if a.port != 0 {
			ports = append(ports, a.port)
		}
	}
	return ports
}
