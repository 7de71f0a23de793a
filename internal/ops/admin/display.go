package admin

import (
	"cmp"
	"encoding/base64"
	"strings"
	"unicode/utf8"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/route/fingerprint"
	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/route/scrub"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file prepares effects and their messages for people, with their secrets hidden.

// prepareForDisplay adds the effects' repeats, and hides the secrets in their paths. It ignores the journal's errors,
// because a decision that was made must get its response.
func (a *api) prepareForDisplay(effects []Effect) {
	ids := make([]string, len(effects))
	for i, e := range effects {
		ids[i] = e.ID
	}
	repeats, _ := a.Journal.Of(ids...)
	for i, id := range ids {
		effects[i].Repeats, effects[i].RouteName = repeats[id], a.routeName(effects[i].Route)
		a.hidePath(&effects[i])
	}
}

// hidePath covers effects stored in an earlier format, and routes that now declare a credential in their path.
func (a *api) hidePath(e *Effect) {
	scrubber, path := new(scrub.Scrubber), wire.Path(strings.Split(strings.TrimPrefix(e.Path, "/"), "/"))
	if route := a.Engine.Policy().Route(e.Route); route != nil {
		route.AddPathSecrets(scrubber, path)
		path = route.HidePath(path)
	}
	e.Path, e.Reason, e.Contradiction = scrubber.Path("", path).String(), scrubber.Text(e.Reason), scrubber.Text(e.Contradiction)
	e.Call = wire.DescribeCall(e.Method, e.Path)
	for i, event := range e.History {
		e.History[i].Reason = scrubber.Text(event.Reason)
	}
}

const maxShownBody = 1 << 20

// addMessages adds the request and the responses to detail, with their secrets hidden.
func (a *api) addMessages(detail *EffectDetail, w ledger.Loaded) error {
	scrubber := new(scrub.Scrubber)
	if err := a.Engine.AddSecrets(scrubber, w); err != nil {
		return err
	}
	limit := int64(max(a.Engine.Policy().Limits.RequestBody, a.Engine.Policy().Limits.ResponseBody))
	detail.Request = messageOf(scrubber, w.Request.Header, w.Request.Body, limit)
	detail.Request.Query = scrubber.Query(w.Request.Query())

	// Copies of the request's secret fields are hidden only in the responses. An approver must see the rest of the request.
	sent, _ := payload.Of(w.Request.Header, w.Request.Body, limit) // else it is searched as it is
	detail.Request.Fields = fieldsOf(scrubber, w.Request, sent, a.Engine.Policy().Limits.JSONDepth)
	scrubber.LearnQuery(w.Request.Query())
	scrubber.Learn(nil, sent)
	answerOf := func(answer *wire.Response) *Message {
		if answer == nil {
			return nil
		}
		m := messageOf(scrubber, answer.Header, answer.Body, limit)
		m.Status = answer.Status
		return m
	}
	detail.Response, detail.Before, detail.Current, detail.Poll = answerOf(w.Answer), answerOf(w.Before), answerOf(w.Current), answerOf(w.Poll)
	detail.Rejection, detail.UndoResponse = answerOf(w.Rejection), answerOf(w.UndoAnswer)
	detail.UpstreamSaid = gistOf(failureOf(w.Effect, detail))
	if source := detail.KeySource; source != nil {
		for i, value := range source.Values {
			source.Values[i] = scrubber.Text(value)
		}
	}
	return nil
}

// failureOf gives the message that says why the effect has not gone as asked, or nil.
func failureOf(e *ledger.Effect, detail *EffectDetail) *Message {
	switch {
	case e.State.In(lifecycle.Undoing, lifecycle.UndoFailed, lifecycle.UndoUnconfirmed):
		return detail.UndoResponse
	case !e.State.In(lifecycle.Rejected, lifecycle.RejectionStored, lifecycle.Unknown, lifecycle.SendFailed, lifecycle.Deferred):
		return nil
	case e.Job.Status == lifecycle.JobFailed:
		return detail.Poll
	}
	return cmp.Or(detail.Rejection, detail.Response)
}

// gistOf gives the start of a message's body as one line.
func gistOf(m *Message) string {
	const maxCharacters = 300
	if m == nil || m.Base64 {
		return ""
	}
	gist := []rune(strings.Join(strings.Fields(m.Body), " "))
	if len(gist) > maxCharacters {
		return string(gist[:maxCharacters]) + "…"
	}
	return string(gist)
}

// addUpstreamWords sets UpstreamSaid on the last of the effects that have not gone as asked. It leaves out what cannot be read.
func (a *api) addUpstreamWords(effects []Effect) {
	const maxLoaded = 20
	for i, loads := len(effects)-1, 0; i >= 0 && loads < maxLoaded; i-- {
		if e := &effects[i]; e.Reason != "" && e.Sends > 0 {
			loads++
			var detail EffectDetail
			if loaded, err := a.Ledger.Load(e.ID); err == nil && loaded.Request != nil && loaded.Version == e.Version && a.addMessages(&detail, loaded) == nil {
				e.UpstreamSaid = detail.UpstreamSaid
			}
		}
	}
}

// fieldsOf decodes a request's query, and its body if that is a form.
func fieldsOf(scrubber *scrub.Scrubber, request *wire.Request, body payload.Body, maxDepth int) (fields [][2]string) {
	if body.Kind != payload.Form && body.Kind != payload.Multipart || body.Kind == payload.Form && len(body.Content) > maxShownBody {
		body = payload.Body{}
	}
	hidden := &wire.Request{Method: request.Method, Target: "/?" + scrubber.Query(request.Query()), Header: request.Header}
	for _, f := range fingerprint.Flatten(fingerprint.Subject{Request: hidden, Body: scrubber.Body(body)}, &fingerprint.Rules{MaxDepth: maxDepth}) {
		if !f.InBody() && !strings.HasPrefix(f.Place, "query.") {
			continue
		}
		if f.Kind != fingerprint.Text {
			f.Value = f.String()
		}
		// Flatten decodes embedded documents, whose secrets the scrubber has not yet seen as fields.
		fields = append(fields, [2]string{scrubber.Text(f.Place), scrubber.Field(f.Names(), f.Value)})
	}
	return fields
}

func messageOf(scrubber *scrub.Scrubber, header wire.Header, raw []byte, limit int64) *Message {
	m := &Message{Headers: [][2]string{}, Partial: raw == nil}
	for _, f := range scrubber.Header(header) {
		m.Headers = append(m.Headers, [2]string{f.Name, f.Value})
	}
	decoded, _ := payload.Of(header, raw, limit) // else it is shown as it is
	body := scrubber.Body(decoded).Content
	m.Base64 = !utf8.Valid(body)
	if len(body) > maxShownBody {
		body, m.Partial = body[:maxShownBody], true
	}
	m.Body = strings.ToValidUTF8(string(body), "")
	if m.Base64 {
		m.Body = base64.StdEncoding.EncodeToString(body)
	}
	return m
}
