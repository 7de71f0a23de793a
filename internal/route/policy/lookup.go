package policy

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"time"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// Lookup is a read that finds out whether an unknown effect happened.
type Lookup struct {
	// Settle is how long after a send its effect may still appear.
	Settle time.Duration
	// AwaitsTimeout is true if the route has not said so. Settle then counts from the end of the timeout of a send that got no answer.
	AwaitsTimeout bool
	// UsesSentAt is true if it reads effect.sent_at, and so misses an effect that was sent while the clock was ahead.
	UsesSentAt bool
	// Owned is true if what it finds can only be the effect's own, and nothing that was there before.
	Owned bool
	// Question is a digest of its requests and of its route's marks. A recorded response holds only for the same one.
	Question string

	request               *requestTemplate
	found, absent, result *expr
	status                int
	// hasNextPage is nil if the lookup reads one page.
	hasNextPage *expr
	nextQuery   []namedTemplate
}

const defaultSettle = 30 * time.Second

func (c *compiler) lookup(l *config.Lookup, visible variables) *Lookup {
	answered := visible.with("lookup")
	lookup := &Lookup{
		Settle: defaultSettle, AwaitsTimeout: l.Settle == nil, status: l.Status, request: c.request(l.Request, visible),
		found: c.condition(l.Found, answered), absent: c.condition(l.Absent, answered), result: c.expr(l.Result, answered),
	}
	if l.Settle != nil {
		lookup.Settle = l.Settle.Std()
	}
	lookup.Owned, lookup.UsesSentAt = l.Owned || mentions(effectName, l.Request, l.Found), mentions(sentAtName, l)
	if next := l.NextPage; next != nil {
		lookup.hasNextPage, lookup.nextQuery = c.condition(next.When, answered), c.named(next.Query, answered)
	}
	return lookup
}

var (
	effectName = regexp.MustCompile(`\beffect\.(?:key|id)\b`)
	sentAtName = regexp.MustCompile(`\beffect\.sent_at\b`)
)

// mentions reports whether an expression or a template in these settings has a name.
func mentions(name *regexp.Regexp, settings ...any) bool {
	source, _ := json.Marshal(settings) // settings are plain data
	return name.Match(source)
}

// maxLookupPages bounds the requests of one lookup.
const maxLookupPages = 50

// Run makes the lookup's requests with fetch. It returns the effect's answer if a page has it, and nil if every page
// shows that the effect is absent. An error says why the lookup shows neither.
func (l *Lookup) Run(s *Bindings, fetch func(*wire.Request) (*wire.Response, error)) (*wire.Response, error) {
	req, err := l.request.render(s)
	if err != nil {
		return nil, fmt.Errorf("the lookup cannot be built: %w", err)
	}
	var inconclusive error // of the first page that did not show an absence
	for range maxLookupPages {
		delete(s.parsed, s.Lookup) // keep one page in memory
		s.Lookup, err = fetch(req)
		if err != nil {
			return nil, err
		}
		found, err := l.evaluatePage(s)
		if found != nil || errors.Is(err, ErrNoResult) {
			return found, err
		}
		inconclusive = cmp.Or(inconclusive, err)
		req, err = l.nextPage(s, req)
		if req == nil {
			return nil, cmp.Or(inconclusive, err)
		}
	}
	return nil, fmt.Errorf("the lookup did not find it in %d pages", maxLookupPages)
}

// nextPage builds the request for the page after s.Lookup, or gives nil if there is none.
func (l *Lookup) nextPage(s *Bindings, last *wire.Request) (*wire.Request, error) {
	more, err := l.hasNextPage.evalBool(s)
	if !more {
		return nil, err
	}
	next := *last
	if err := setAll(&next, inQuery, l.nextQuery, s); err != nil {
		return nil, err
	}
	return &next, nil
}

// ErrNoResult says that the effect was found, but that there is no answer to give for it.
var ErrNoResult = errors.New("the lookup found the effect")

// evaluatePage reads one page, s.Lookup. Its results mean the same as those of Run.
func (l *Lookup) evaluatePage(s *Bindings) (*wire.Response, error) {
	answered := fmt.Sprintf("the lookup answered %d%s", s.Lookup.Status, s.credentialsHint(s.Lookup))
	if route := s.Call.Route; route.Upstream.IsFunction() && s.Lookup.Status != http.StatusOK && s.Lookup.Status != http.StatusNotFound {
		return nil, errors.New("the lookup " + wire.FunctionFailureIn(s.Lookup))
	}
	found, foundErr := l.found.evalBool(s)
	absent, absentErr := l.absent.evalBool(s)
	switch {
	case found && absent:
		return nil, errors.New("the lookup's found and absent are both true")
	case found:
		return l.answer(s)
	case absent && s.Call.Route.isFailedRead(s.Lookup) && !l.expectsError(s):
		return nil, fmt.Errorf("%s, which does not prove that the call did not happen", answered)
	case absent && s.omitsMark():
		return nil, errors.New("the call was sent without its mark, so the lookup cannot show that it is absent")
	case absent:
		return nil, nil
	case foundErr != nil || absentErr != nil:
		return nil, fmt.Errorf("%s, and %w", answered, cmp.Or(foundErr, absentErr))
	}
	return nil, fmt.Errorf("%s, and neither found nor absent is true", answered)
}

var errorCodeName = regexp.MustCompile(`\berror\.\??code\b`)

// expectsError is true if `absent` has named the error. JSON-RPC has no error of its own for a thing that is not found.
func (l *Lookup) expectsError(s *Bindings) bool {
	return s.Call.Route.Upstream.Protocol() == wire.JSONRPC && errorCodeName.MatchString(l.absent.text)
}

// isFailedRead is true of an error response, which proves nothing about an effect, whatever its body has or lacks.
func (r *Route) isFailedRead(answer *wire.Response) bool {
	if r.Upstream.Translation != nil {
		return !r.isFromService(answer) || !wire.IsSuccess(answer.Status) && answer.Status != http.StatusNotFound
	} else if r.Upstream.Service != nil {
		return !r.isFromService(answer)
	}
	return answer.Status >= http.StatusInternalServerError || answer.Status == http.StatusUnauthorized || IsTransient(answer)
}

func (l *Lookup) answer(s *Bindings) (*wire.Response, error) {
	if l.result == nil {
		if s.Lookup.Body == nil {
			return nil, fmt.Errorf("%w, but its body is larger than limits.response_body", ErrNoResult)
		}
		header := s.Lookup.Header.Without(func(name string) bool { return !wire.NameIn(name, []string{"Content-Type", "Content-Encoding"}) })
		return &wire.Response{Status: l.status, Header: header, Body: s.Lookup.Body}, nil
	}
	value, err := l.result.eval(s.under(allDefaults))
	if err != nil {
		return nil, fmt.Errorf("%w, but its result %w", ErrNoResult, err)
	}
	body, err := appendJSON(nil, value)
	if err != nil {
		return nil, fmt.Errorf("%w, but in its result %w", ErrNoResult, err)
	}
	return &wire.Response{Status: l.status, Header: wire.Header{{Name: "Content-Type", Value: "application/json"}}, Body: body}, nil
}

func questionOf(r *config.Route) string {
	settings, _ := json.Marshal([]any{r.Lookup.Request, r.Lookup.NextPage, r.Mark}) // settings are plain data
	return fmt.Sprintf("%.8x", sha256.Sum256(settings))
}
