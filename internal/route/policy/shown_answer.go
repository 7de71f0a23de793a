package policy

import (
	"net/http"
	"regexp"

	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/route/scrub"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// maxShownAnswer bounds the body of an answer that is kept only for a person to read.
const maxShownAnswer = 64 << 10

var likeAToken = regexp.MustCompile(`[\w.~+/-]{20,}=*`)

// AnswerToShow copies an answer that only people will read, and hides its echoes of the secrets in the request that was sent, which may be nil.
// Such a secret can come from the config, so nothing could find it in the ledger later. A long body is left out, since secrets cannot be found in half of one.
func (u *Upstream) AnswerToShow(sent *wire.Request, answer *wire.Response) *wire.Response {
	scrubber := new(scrub.Scrubber)
	var hadOAuthToken bool
	if sent != nil {
		u.addSentSecrets(scrubber, sent)
		_, hadOAuthToken = sent.Header.Lookup(wire.HeaderNeedsToken)
	}
	shown := &wire.Response{Status: answer.Status}
	if body, err := payload.Of(answer.Header, answer.Body, maxShownAnswer); err == nil && answer.Body != nil && len(body.Content) <= maxShownAnswer {
		scrubber.Learn(answer.Header, body)
		shown.Body = append([]byte{}, scrubber.Body(body).Content...)
	}
	header := answer.Header.WithoutNames("Set-Cookie", "Content-Encoding", "Content-Length")
	// Only the sender knows that token, so a refusal of it loses all that could be one.
	if hadOAuthToken && (answer.Status == http.StatusUnauthorized || answer.Status == http.StatusForbidden) {
		shown.Body, header = likeAToken.ReplaceAll(shown.Body, []byte(scrub.Hidden)), header.WithoutNames("WWW-Authenticate")
	}
	shown.Header = scrubber.Header(header)
	return shown
}

func (u *Upstream) addSentSecrets(s *scrub.Scrubber, sent *wire.Request) {
	body, _ := payload.Of(sent.Header, sent.Body[:min(len(sent.Body), MaxComparedBody)], MaxComparedBody) // else it is searched as it is
	s.Learn(sent.Header, body)
	s.LearnQuery(sent.Query())
	u.AddListedSecrets(s, sent.Header.With("Location", sent.Target), body)
	s.Add(Credentials{{Value: sent.Header.Get("Authorization")}}.Words()...)
}

// AddConfiguredSecrets tells a scrubber the secrets in the sidecar's own requests for an effect, as the config now has them.
// The answers to those requests are stored whole if an expression or a retry needs them.
func (s *Bindings) AddConfiguredSecrets(scrubber *scrub.Scrubber) {
	route := s.Call.Route
	if bare := new(wire.Request); s.authenticate(bare) == nil { // a deferred send has these headers too
		route.Upstream.addSentSecrets(scrubber, bare)
	}
	for _, template := range route.ownRequests() {
		if sent, err := template.render(s); sent != nil && err == nil { // one that cannot be built has not been sent
			route.Upstream.addSentSecrets(scrubber, sent)
		}
	}
}

// ownRequests may list nil templates.
func (r *Route) ownRequests() []*requestTemplate {
	templates, polls := []*requestTemplate{r.before}, []*Poll{r.Poll}
	if r.Lookup != nil {
		templates = append(templates, r.Lookup.request)
	}
	if r.Undo != nil {
		templates = append(templates, r.Undo.read, r.Undo.notFoundRead)
		for _, step := range r.Undo.Steps {
			templates, polls = append(templates, step.request), append(polls, step.Poll)
		}
	}
	for _, poll := range polls {
		if poll != nil {
			templates = append(templates, poll.request)
		}
	}
	return templates
}
