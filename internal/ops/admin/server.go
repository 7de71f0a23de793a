// Package admin serves the operators' JSON API, which openapi.yaml describes, and the console.
package admin

import (
	"bytes"
	"cmp"
	_ "embed" // for the OpenAPI file
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"

	"github.com/idempotency-sidecar/sidecar/compensation"
	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/ops/explain"
	"github.com/idempotency-sidecar/sidecar/internal/ops/fault"
	"github.com/idempotency-sidecar/sidecar/internal/ops/journal"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tape"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/route/scrub"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
	"github.com/idempotency-sidecar/sidecar/internal/transport/bom"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

//go:embed openapi.yaml
var openAPI []byte

const (
	defaultLimit = "100"
	// MaxLimit is the largest page size.
	MaxLimit = 1000
)

// Ledger is a read-only view of the ledger. The API changes effects and runs only through Engine and Runs.
type Ledger interface {
	Load(id string) (ledger.Loaded, error)
	View(func(*ledger.View) error) error
	Skew() time.Duration
}

// Engine is what the API needs of *dedupe.Engine: two decisions on an effect, and help to find and show it.
type Engine interface {
	Pauser
	Resolve(effect string, r dedupe.Resolution) error
	DecideApproval(effect string, d dedupe.ApprovalDecision) error
	ResolutionEvent(r ledger.Reader, e *ledger.Effect, as dedupe.Resolution) (lifecycle.Event, error)
	CheckRepeatable(e *ledger.Effect) error
	Policy() *policy.Policy
	KnownAgents() []string
	Route(e *ledger.Effect) (*policy.Route, error)
	WithKey(r ledger.Reader, key string) ([]*ledger.Effect, error)
	AddSecrets(s *scrub.Scrubber, e ledger.Loaded) error
}

// Runs is what an operator may do with a run. *compensation.Runs implements it.
type Runs interface {
	Exists(run string) error
	Commit(run string, o compensation.CommitOptions) error
	Abort(run string, d lifecycle.Decision) error
	AbortAsPlanned(run, digest string, d lifecycle.Decision) error
	PlanCommit(run string) (*compensation.Plan, error)
	PlanAbort(run string) (*compensation.Plan, error)
	CheckRetry(e *ledger.Effect) error
	CheckRunRetry(run string) error
	CheckUndo(e ledger.Loaded) error
	Rollback(run string, o compensation.RollbackOptions) (rollback string, err error)
	Restart(run string, wait time.Duration, d lifecycle.Decision) error
	Retry(run string, force bool, d lifecycle.Decision) error
	AllowRepeat(effect, run string, version int, d lifecycle.Decision) (*compensation.RepeatReport, error)
	Waiting(run string) (string, error)
	Await(run string, timeout time.Duration) (*compensation.Report, error)
}

type Options struct {
	Ledger     Ledger
	Passes     PassStore
	Engine     Engine
	Runs       Runs
	Journal    *journal.Journal
	Explain    func(explain.Request) (explain.Report, error)
	ExportTape func(run string) (*tape.HAR, error)
	Backup     func(io.Writer) error
	Metrics    http.Handler
	Queues     *sched.Queues
	Tasks      *sched.Group
	Log        *slog.Logger
	// Token is the admin token.
	Token string
	// TraceURL is `admin.trace_url`.
	TraceURL string
	// ConfigIsRefused reports whether the config file has an edit that the sidecar has not taken.
	ConfigIsRefused func() bool
	// Faults is nil unless the sidecar was started with --faults.
	Faults *fault.Set
}

type api struct {
	Options
	adminToken policy.TokenDigest
	origins    http.CrossOriginProtection
	// searching has searches take turns, so that together they use at most one core.
	searching sync.Mutex
}

// endpoint returns a status and a value to send as JSON, or an http.HandlerFunc that writes the response.
type endpoint func(*http.Request) (int, any, error)

// Handler returns the API. It panics if a route neither states a role nor is open.
func Handler(o Options) http.Handler {
	a := &api{Options: o, adminToken: policy.DigestOf(o.Token)}
	mux := http.NewServeMux()
	for _, r := range a.routes() {
		switch {
		case r.open != nil:
			mux.Handle(r.pattern, r.open)
		case r.role.String() == "":
			panic("the admin route " + r.pattern + " states no role")
		default:
			mux.Handle(r.pattern, a.serve(r))
		}
	}
	return mux
}

func serveOpenAPI(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/yaml")
	_, _ = w.Write(openAPI)
}

func noSuchCall(*http.Request) (int, any, error) {
	return 0, nil, problem.New(problem.NotFound, "The admin API has no such call. GET /v1/openapi.yaml lists them.")
}

func (a *api) serve(target route) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		limits := a.Engine.Policy().Limits
		maxBody := int64(limits.ResponseBody)
		if r.URL.Path == "/v1/explain" { // a whole request, with its body in base64
			maxBody = int64(limits.RequestBody)/3*4 + int64(limits.Headers)
		}
		r.Body = http.MaxBytesReader(w, r.Body, maxBody+64<<10)
		r, err := a.authorize(r, target)
		if err == nil {
			err = checkParameters(r, target.parameters)
		}
		if err == nil {
			err = a.findNamedRun(r)
		}
		if err != nil {
			a.writeProblem(w, err)
		} else if status, value, err := target.handle(r); err != nil {
			a.writeProblem(w, err)
		} else if stream, ok := value.(http.HandlerFunc); ok {
			stream(w, r)
		} else {
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(status)
			_ = a.encode(w, value) // it fails only if the client is gone
		}
	}
}

// encode gives each time by the wall clock, from which the ledger's time differs once that clock has jumped.
func (a *api) encode(w io.Writer, value any) error {
	skew := a.Ledger.Skew()
	byWallClock := jsonv2.MarshalFunc(func(t time.Time) ([]byte, error) {
		if t.IsZero() {
			return t.MarshalJSON()
		}
		return t.Add(skew).MarshalJSON()
	})
	return jsonv2.MarshalEncode(jsontext.NewEncoder(w, jsonv1.DefaultOptionsV1()), value, jsonv2.WithMarshalers(byWallClock))
}

func (a *api) writeProblem(w http.ResponseWriter, err error) {
	p := problem.From(err)
	if p.Cause != nil {
		a.Log.Error("an admin call failed", "error", p.Cause)
	}
	answer := p.Response()
	for _, f := range answer.Header {
		w.Header().Set(f.Name, f.Value)
	}
	if p.Code == problem.Unauthorized {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	w.WriteHeader(answer.Status)
	_, _ = w.Write(answer.Body)
}

// checkParameters refuses a parameter that the endpoint does not know: a misspelt dry_run must not undo anything.
func checkParameters(r *http.Request, parameters []string) error {
	for pair := range strings.SplitSeq(r.URL.RawQuery, "&") {
		if name, _, _ := strings.Cut(pair, "="); pair != "" && r.Pattern != "/" && (!slices.Contains(parameters, name) || len(r.URL.Query()[name]) != 1) {
			return problem.New(problem.BadRequest, "The parameter %q is unknown, malformed or repeated. This call takes %q.", name, parameters)
		}
	}
	return nil
}

// readBody reads a JSON body, which may be left out.
func readBody(r *http.Request, into any) error {
	content, err := io.ReadAll(r.Body)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return problem.New(problem.TooLarge, "The body is too large. The limit is limits.request_body for a request to explain, and limits.response_body for any other.")
	}
	content = bytes.TrimSpace(bom.Trim(content))
	if err == nil && len(content) > 0 {
		dec := json.NewDecoder(bytes.NewReader(content))
		dec.DisallowUnknownFields()
		err = dec.Decode(into)
		if err == nil && dec.InputOffset() != int64(len(content)) {
			err = errors.New("there is more text after the first value")
		}
	}
	if err != nil {
		return problem.New(problem.BadRequest, "The body is not the JSON that this call takes: %v.", err)
	}
	return nil
}

// decisionBody points to a Decision, or to a struct that embeds one.
type decisionBody interface {
	check() (lifecycle.Decision, error)
}

// readDecision returns the decision in the name of the caller's token.
func readDecision(r *http.Request, body decisionBody) (lifecycle.Decision, error) {
	if err := readBody(r, body); err != nil {
		return lifecycle.Decision{}, err
	}
	decision, err := body.check()
	decision.By = callerOf(r).nameWith(decision.By)
	return decision, err
}

// pageQuery reads the parameters that every list takes. state is empty if the list is not filtered.
func pageQuery(r *http.Request, known []lifecycle.Label) (state lifecycle.Label, limit int, err error) {
	state = lifecycle.Label(r.URL.Query().Get("state"))
	if state != "" && !slices.Contains(known, state) {
		return "", 0, problem.New(problem.BadRequest, "state must be one of %q.", known)
	}
	limit, err = strconv.Atoi(cmp.Or(r.URL.Query().Get("limit"), defaultLimit))
	if err != nil || limit < 1 || limit > MaxLimit {
		return "", 0, problem.New(problem.BadRequest, "limit must be a number from 1 to %d.", MaxLimit)
	}
	return state, limit, nil
}

var errBadCursor = problem.New(problem.BadRequest, "cursor must be the `next` of an earlier response to the same query.")
