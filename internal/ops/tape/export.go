package tape

import (
	"encoding/base64"
	"net/http"
	"runtime/debug"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/idempotency-sidecar/sidecar/compensation"
	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/route/scrub"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// Export writes a run's effects in order, each with the answer that its caller got.
func Export(engine *dedupe.Engine, run string) (*HAR, error) {
	var ids []string
	allowed := map[string]bool{} // the repeats that a person allowed, whose calls had no header
	err := engine.Ledger.View(func(v *ledger.View) error {
		_, _, err := compensation.Describe(v, run, func(e *ledger.Effect) {
			ids, allowed[e.Repeat.By] = append(ids, e.ID), e.Repeat.Allowed
		})
		return err
	})
	if err != nil {
		return nil, err
	}
	if len(ids) > maxEntries {
		return nil, problem.New(problem.TooLarge, "Run %q has more than %d effects, which is too many for a tape.", run, maxEntries)
	}
	limits := engine.Policy().Limits
	limit := int64(max(limits.RequestBody, limits.ResponseBody))
	tooLarge := problem.New(problem.TooLarge, "The bodies of run %q are larger than %d MiB together, which is too much for a tape.", run, MaxSize/2>>20)
	var effects []exportedEffect
	s, stored := entryWriter{Scrubber: &scrub.Scrubber{ForSharing: true}, limit: limit}, 0
	for _, id := range ids {
		loaded, err := engine.Ledger.Load(id)
		if err != nil {
			return nil, err
		} else if loaded.State == lifecycle.New || loaded.Approval.Status == lifecycle.ApprovalLapsed && !loaded.Deferral.On { // no caller got an answer from it
			continue
		}
		e, err := withCallerResponse(engine, loaded)
		if err != nil {
			return nil, err
		}
		stored += len(e.Request.Body) + len(e.answer.Body)
		if stored > MaxSize/2 {
			return nil, tooLarge
		}
		// An agent passes values from one response to later calls, so each effect's secrets are hidden in all entries.
		if err := engine.AddSecrets(s.Scrubber, loaded); err != nil {
			return nil, err
		}
		effects = append(effects, e)
	}

	har, size := newHAR(), 0.0
	for _, e := range effects {
		entry := s.entry(e)
		entry.Origin.Repeat = e.Repeat.Of != "" && !allowed[e.ID]
		if e.Run != run {
			entry.Origin.Step, entry.Origin.Scope = "", ""
		}
		size += entry.Request.BodySize + entry.Response.Content.Size
		if size > MaxSize/2 {
			return nil, tooLarge
		}
		har.Log.Entries = append(har.Log.Entries, entry)
	}
	return har, nil
}

func newHAR() *HAR {
	har := &HAR{Log[Entry]{Version: "1.2", Creator: Creator{Name: "idempotency-sidecar"}, Entries: []Entry{}}}
	if info, ok := debug.ReadBuildInfo(); ok {
		har.Log.Creator.Version = info.Main.Version
	}
	return har
}

// exportedEffect is an effect with the answer that its caller got, before anything is hidden.
type exportedEffect struct {
	*ledger.Effect
	Request *wire.Request
	answer  *wire.Response
	comment string
	route   *policy.Route
}

func withCallerResponse(engine *dedupe.Engine, w ledger.Loaded) (exportedEffect, error) {
	route, err := engine.Route(w.Effect)
	if err != nil {
		return exportedEffect{}, err
	}
	bindings, err := engine.Bindings(w, route)
	if err != nil {
		return exportedEffect{}, err
	}
	e := exportedEffect{Effect: w.Effect, Request: w.Request, answer: w.Answer, route: route}
	switch {
	case w.Deferral.On:
		e.answer, err = bindings.Deferred()
		if err != nil {
			e.answer = &wire.Response{}
		}
	case w.Approval.Status == lifecycle.ApprovalDenied:
		e.answer = problem.New(problem.ApprovalDenied, "Nothing was sent: %s.", w.Reason).Response()
	case e.answer == nil:
		e.answer, e.comment = &wire.Response{Status: w.Result.Status}, "The effect is "+w.State.String()+", and no body was kept: "+w.Reason
		if !wire.IsSuccess(w.Result.Status) { // a success whose body was lost must not play as an empty one
			e.answer.Body = []byte{}
		}
	}
	return e, nil
}

// entryWriter writes entries with their secrets hidden.
type entryWriter struct {
	*scrub.Scrubber
	limit int64
}

// path keeps the bytes of each segment that has no secret. route may be nil.
func (s entryWriter) path(route *policy.Route, written string) string {
	segments := strings.Split(written, "/")
	var places []int
	var decoded wire.Path
	for i, segment := range segments {
		if segment != "" {
			places, decoded = append(places, i), append(decoded, wire.Unescape(segment))
		}
	}
	hidden := decoded
	if route != nil {
		hidden = route.HidePath(decoded)
	}
	for i, shown := range s.Path("", hidden) {
		if shown != decoded[i] {
			segments[places[i]] = wire.Escape(shown)
		}
	}
	return strings.Join(segments, "/")
}

// entryBelow begins an entry for a request whose path lies below its route's upstream.
func (s entryWriter) entryBelow(route *policy.Route, path string, req *wire.Request) Entry {
	up := route.Upstream
	if below, ok := strings.CutPrefix(req.Path(), up.BasePath); ok {
		path = below
	}
	path = s.path(route, path)
	return Entry{Request: s.request(up.ShownURL()+path, req), Origin: Origin{Upstream: up.Name, Path: path}}
}

func (s entryWriter) entry(e exportedEffect) Entry {
	entry := s.entryBelow(e.route, e.Path, e.Request)
	entry.StartedDateTime, entry.Response, entry.Comment = e.CreatedAt.UTC().Format(time.RFC3339Nano), s.response(e.answer), s.Text(e.comment)
	entry.Origin.Route, entry.Origin.Step, entry.Origin.Scope, entry.Origin.Deferred = e.Route, e.Step, e.Scope, e.Deferral.On
	if took := e.Send.EndedAt.Sub(e.Send.FirstAt); took > 0 {
		entry.Time, entry.Timings.Wait = float64(took.Milliseconds()), float64(took.Milliseconds())
	}
	return entry
}

// message gives a header and a body as a HAR has them: decompressed, and as base64 unless it is text.
func (s entryWriter) message(header wire.Header, raw []byte) (pairs []Pair, text, encoding string, size float64) {
	body, err := payload.Of(header, raw, s.limit)
	text = string(s.Body(body).Content)
	if err == nil && text != string(raw) { // it was decoded, or has lost a secret
		header = payload.DecodedHeader(header)
	}
	pairs = []Pair{}
	for _, f := range s.Header(header) {
		if !wire.SameName(f.Name, "Content-Length") {
			pairs = append(pairs, Pair{f.Name, f.Value})
		}
	}
	if utf8.ValidString(text) && isOwnText(text, header.Get("Content-Type")) {
		return pairs, text, "", float64(len(text))
	}
	return pairs, base64.StdEncoding.EncodeToString([]byte(text)), "base64", float64(len(text))
}

func (s entryWriter) request(address string, req *wire.Request) Request {
	r := Request{Method: strings.ToUpper(req.Method), URL: address, HTTPVersion: "HTTP/1.1", Cookies: []Pair{}, QueryString: []Pair{}, HeadersSize: -1}
	if query := s.Query(req.Query()); query != "" {
		r.URL += "?" + query
		for p := range payload.Params(query) {
			r.QueryString = append(r.QueryString, Pair{p.Name, p.Value})
		}
	}
	data := PostData{MimeType: req.Header.Get("Content-Type")}
	r.Headers, data.Text, data.Encoding, r.BodySize = s.message(req.Header, req.Body)
	if r.BodySize > 0 {
		r.PostData = &data
	}
	return r
}

func (s entryWriter) response(answer *wire.Response) Response {
	r := Response{
		Status: answer.Status, StatusText: http.StatusText(answer.Status), HTTPVersion: "HTTP/1.1", Cookies: []Pair{},
		RedirectURL: s.Text(answer.Header.Get("Location")), HeadersSize: -1, BodySize: -1, Content: Content{MimeType: answer.Header.Get("Content-Type")},
	}
	var text string
	r.Headers, text, r.Content.Encoding, r.Content.Size = s.message(answer.Header, answer.Body)
	if answer.Body != nil {
		r.Content.Text = &text
	} else {
		r.Content.Size = -1
	}
	return r
}
