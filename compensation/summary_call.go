package compensation

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/route/fingerprint"
	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/route/scrub"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file makes one line of a run's summary, and decides who may see the call's values in it.

const (
	maxSummarizedFields = 8
	// These lengths are in characters.
	maxNameLength, maxValueLength, maxResultLength = 60, 60, 160
	// maxSummarizedBody is in bytes, after decompression.
	maxSummarizedBody = 1 << 20
)

// summarizedCall is an effect with as much of its messages as the summary may show.
type summarizedCall struct {
	ledger.Loaded
	// route is nil unless the call's path may be shown. Request is nil unless its values and its result may be.
	route *policy.Route
	// withheld is true if the caller lacks the call's credentials.
	withheld bool
	maxDepth int
}

// digestsIn gives the digests of all that could be a credential in a header. A run can span upstreams that
// each use Authorization, so the name under which a credential comes does not matter.
func (r *Runs) digestsIn(header wire.Header) (digests []ledger.SecretDigest) {
	var credentials policy.Credentials
	for _, f := range header {
		credentials = append(credentials, wire.Field{Name: "header." + f.Name, Value: f.Value})
	}
	for _, word := range credentials.Words() {
		digests = append(digests, r.Ledger.DigestSecret(word))
	}
	return digests
}

// mayRead follows the rule for replays. A run's id is no secret, so it must not open another tenant's calls.
func mayRead(e *ledger.Effect, route *policy.Route, presented []ledger.SecretDigest) bool {
	if e.Principal == "" && len(e.Secrets) == 0 || route.Upstream.Tenancy == policy.Single {
		return true
	}
	return len(e.Secrets) > 0 && !slices.ContainsFunc(e.Secrets, func(d ledger.SecretDigest) bool { return !slices.Contains(presented, d) })
}

func (r *Runs) newSummarizedCall(e *ledger.Effect) summarizedCall {
	return summarizedCall{Loaded: ledger.Loaded{Effect: e}, maxDepth: r.Policy().Limits.JSONDepth}
}

// loadForSummary loads as much as the caller may see.
func (r *Runs) loadForSummary(e *ledger.Effect, presented []ledger.SecretDigest, scrubber *scrub.Scrubber) (summarizedCall, error) {
	call := r.newSummarizedCall(e)
	route, err := r.engine.Route(e)
	if err != nil { // only the route knows which values are secrets, but the effect's state is still worth telling
		return call, nil //nolint:nilerr // see above
	}
	if !mayRead(e, route, presented) {
		call.withheld = true
		return call, nil
	}
	err = r.loadValues(&call, route, scrubber)
	return call, err
}

// loadValues also tells the scrubber the effect's secrets.
func (r *Runs) loadValues(call *summarizedCall, route *policy.Route, scrubber *scrub.Scrubber) error {
	e := call.Effect
	call.route = route
	if !e.Has(ledger.RequestBlob) || e.IsLarge(ledger.RequestBlob) || e.IsLarge(ledger.AnswerBlob) {
		return nil
	}
	loaded, err := r.Ledger.Load(e.ID)
	if err != nil || loaded.Request == nil { // it has expired since it was listed
		return err
	}
	call.Loaded = loaded
	body, _ := payload.Of(loaded.Request.Header, loaded.Request.Body, maxSummarizedBody) // else it is searched as it is
	scrubber.LearnQuery(loaded.Request.Query())
	scrubber.Learn(nil, body)
	return r.engine.AddSecrets(scrubber, loaded)
}

// request names the call, with its main values.
func (c summarizedCall) request(scrubber *scrub.Scrubber) string {
	text := c.Route
	if c.route != nil {
		path := scrubber.Path("", c.route.HidePath(strings.Split(strings.TrimPrefix(c.Path, "/"), "/"))).String()
		text = wire.DescribeCall(c.Method, path)
		text = strings.ToUpper(text[:1]) + text[1:]
	}
	text = shorten(text, 2*maxNameLength)
	if values := c.mainValues(scrubber); values != nil {
		text += " (" + strings.Join(values, ", ") + ")"
	}
	return text
}

func (c summarizedCall) line(scrubber *scrub.Scrubber) string {
	text := c.request(scrubber) + ": " + c.stateText() + "."
	if result := c.startOfResult(scrubber); result != "" {
		text += " Result: " + result
	}
	return text
}

func (c summarizedCall) stateText() string {
	switch state := c.State; {
	case state == lifecycle.Done:
		return fmt.Sprintf("done, status %d", c.Result.Status)
	case state == lifecycle.Running:
		return "accepted, and its job is still running"
	case state == lifecycle.Unknown:
		return "UNKNOWN, it may or may not have happened"
	case state == lifecycle.Sending:
		return "UNKNOWN, it is still being sent"
	case state == lifecycle.Deferred:
		return "held, it will be sent when the run commits"
	case state == lifecycle.AwaitingApproval:
		return "held, it waits for a person's approval"
	case state == lifecycle.Approved:
		return "approved, but not sent until the same call is made again"
	case state == lifecycle.SendFailed:
		return "stuck, its send failed and needs a person"
	case state == lifecycle.UndoFailed:
		return "stuck, it happened and its undo needs a person"
	case state.IsRejected():
		return "rejected, it did not happen"
	}
	return c.State.String()
}

// mainValues lists the fields of the query and the body. If there are too many it keeps the least nested, since
// an amount or a recipient is usually at the top of a request.
func (c summarizedCall) mainValues(scrubber *scrub.Scrubber) (values []string) {
	if c.Request == nil {
		return nil
	}
	body, err := payload.Of(c.Request.Header, c.Request.Body, maxSummarizedBody)
	if err != nil {
		return nil
	}
	if body.Kind == payload.Opaque && body.LooksLikeJSON() {
		body.Kind = payload.JSON
	}
	request := &wire.Request{Method: c.Method, Target: "/?" + scrubber.Query(c.Request.Query()), Header: c.Request.Header}
	fields := fingerprint.Flatten(fingerprint.Subject{Request: request, Body: scrubber.Body(body)}, &fingerprint.Rules{MaxDepth: c.maxDepth})
	fields = slices.DeleteFunc(fields, func(f fingerprint.Field) bool { return !f.IsValue() })
	if len(fields) > maxSummarizedFields {
		slices.SortStableFunc(fields, func(a, b fingerprint.Field) int {
			return cmp.Compare(strings.Count(a.Place, ".")+strings.Count(a.Place, "["), strings.Count(b.Place, ".")+strings.Count(b.Place, "["))
		})
	}
	for _, f := range fields[:min(len(fields), maxSummarizedFields)] {
		// Flatten decodes embedded documents, whose secrets the scrubber has not yet seen as fields.
		value := shorten(scrubber.Field(f.Names(), f.Value), maxValueLength)
		if f.Kind == fingerprint.Text {
			value = strconv.Quote(value)
		}
		values = append(values, shorten(scrubber.Text(strings.TrimPrefix(f.Place, "body.")), maxNameLength)+"="+value)
	}
	if more := len(fields) - len(values); more > 0 {
		values = append(values, fmt.Sprintf("and %d more", more))
	}
	return values
}

func (c summarizedCall) startOfResult(scrubber *scrub.Scrubber) string {
	if c.Answer == nil || !c.State.IsAccepted() {
		return ""
	}
	body, err := payload.Of(c.Answer.Header, c.Answer.Body, maxSummarizedBody)
	if err != nil || !utf8.Valid(body.Content) {
		return ""
	}
	return shorten(string(scrubber.Body(body).Content), maxResultLength)
}

// shorten gives one line of at most limit characters, so that an upstream's text cannot pose as another line of the summary.
func shorten(text string, limit int) string {
	var kept []rune
	for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsGraphic(r) }) {
		if kept != nil {
			kept = append(kept, ' ')
		}
		kept = append(kept, []rune(word)...)
		if len(kept) > limit {
			return string(kept[:limit-1]) + "…"
		}
	}
	return string(kept)
}
