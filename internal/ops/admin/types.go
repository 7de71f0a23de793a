package admin

import (
	"encoding/json"
	"time"
	"unicode/utf8"

	"github.com/idempotency-sidecar/sidecar/compensation"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/ops/explain"
	"github.com/idempotency-sidecar/sidecar/internal/ops/journal"
	"github.com/idempotency-sidecar/sidecar/internal/ops/search"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tracing"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

// Effect is an effect in a list.
type Effect struct {
	ID      string          `json:"id"`
	Version int             `json:"version"`
	State   lifecycle.Label `json:"state"`
	Reason  string          `json:"reason,omitempty"`
	Route   string          `json:"route"`
	Method  string          `json:"method"`
	Path    string          `json:"path"`
	// Call is the method and the path as a person reads them, such as "tool place_order".
	Call string `json:"call"`
	Run  string `json:"run,omitempty"`
	Step string `json:"step,omitempty"`
	// RouteName is the route's name in the present config, or else its id.
	RouteName string `json:"route_name"`
	// Values are the call's main values, each as name=value. They are set in a list or a search, and Match in a search by `q`.
	Values  []string      `json:"values,omitempty"`
	Match   *search.Match `json:"match,omitempty"`
	isLarge bool
	// Agent is set if the config had `access.agents`.
	Agent string `json:"agent,omitempty"`
	// Scope is set if it is not the step.
	Scope     string    `json:"scope,omitempty"`
	Keying    string    `json:"keying"`
	Key       string    `json:"key"`
	Status    int       `json:"status,omitempty"`
	Sends     int       `json:"sends"`
	CreatedAt time.Time `json:"created_at"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	Approval  *Approval `json:"approval,omitempty"`
	// TraceID is that of the call that sent or held it.
	TraceID string `json:"trace_id,omitempty"`
	// Deferred is true if it is sent by a commit, and Read if it changes nothing.
	Deferred bool    `json:"deferred,omitempty"`
	Read     bool    `json:"read,omitempty"`
	History  []Event `json:"history"`
	// Runs are the runs that the effect still belongs to.
	Runs    []string         `json:"runs,omitempty"`
	Repeats *journal.Repeats `json:"repeats,omitempty"`
	// RepeatAllowed is true once a person has allowed one repeat. RepeatedBy is that second effect, whose RepeatOf is this one.
	RepeatAllowed bool   `json:"repeat_allowed,omitempty"`
	RepeatedBy    string `json:"repeated_by,omitempty"`
	RepeatOf      string `json:"repeat_of,omitempty"`
	// Follows is the overridden effect that this one did again.
	Follows string `json:"follows,omitempty"`
	// FoundBy says who supplied the answer of an effect that was unknown.
	FoundBy lifecycle.Finder `json:"found_by,omitempty"`
	// Savepoint and RolledBackBy are set only in a run's list of effects.
	Savepoint    string `json:"savepoint,omitempty"`
	RolledBackBy string `json:"rolled_back_by,omitempty"`
	// UndoUnconfirmed is true if its undo was sent, and the answer does not show that it worked.
	UndoUnconfirmed bool `json:"undo_unconfirmed,omitempty"`
	// Contradiction says how a late answer does not fit an earlier decision, until a person has checked.
	Contradiction string `json:"contradiction,omitempty"`
	// UpstreamSaid is the start of the body with which its send, its job or its undo failed. It is set on one effect, and in a run's list.
	UpstreamSaid string `json:"upstream_said,omitempty"`
	// Choices is set on one effect, and in Attention.
	Choices []Choice `json:"choices,omitempty"`
}

// Approval is where an effect's approval stands, and until when.
type Approval struct {
	State lifecycle.ApprovalStatus `json:"state"`
	Until time.Time                `json:"until"`
	// OnTimeout is deny or approve.
	OnTimeout string `json:"on_timeout"`
}

type EffectDetail struct {
	Effect
	Request  *Message `json:"request"`
	Response *Message `json:"response,omitempty"`
	Before   *Message `json:"before,omitempty"`
	Current  *Message `json:"current,omitempty"`
	Poll     *Message `json:"poll,omitempty"`
	// Rejection is the answer that rejected its last send. UndoResponse is the last answer during its undo.
	Rejection    *Message `json:"rejection,omitempty"`
	UndoResponse *Message `json:"undo_response,omitempty"`
	// UndoProblem says why no undo could be built from the response that a person gave.
	UndoProblem string             `json:"undo_problem,omitempty"`
	Upstream    string             `json:"upstream,omitempty"`
	KeySource   *explain.KeySource `json:"key_source,omitempty"`
	TraceURL    string             `json:"trace_url,omitempty"`
	// CanRepeat is true if allowing a repeat would succeed, and would change something.
	CanRepeat bool `json:"can_repeat,omitempty"`
}

// EffectPage is a page of effects. Next is nil on the last.
type EffectPage struct {
	Effects []Effect `json:"effects"`
	Next    *string  `json:"next"`
	// Searched is set in a search.
	Searched *Progress `json:"searched,omitempty"`
}

// Event is a line of a history. By is set on a decision.
type Event struct {
	At     time.Time `json:"at"`
	What   string    `json:"what"`
	By     string    `json:"by,omitempty"`
	Reason string    `json:"reason,omitempty"`
}

// Message is a request or an answer, decompressed, with its credentials hidden.
type Message struct {
	Status  int         `json:"status,omitempty"`
	Query   string      `json:"query,omitempty"`
	Headers [][2]string `json:"headers"`
	Body    string      `json:"body"`
	// Fields are a request's query and its form, decoded.
	Fields [][2]string `json:"fields,omitempty"`
	// Base64 is true if the body is not text, and Partial if it is not all there.
	Base64  bool `json:"base64,omitempty"`
	Partial bool `json:"partial,omitempty"`
}

// Run is a run in a list.
type Run struct {
	ID       string          `json:"id"`
	State    lifecycle.Label `json:"state"`
	Reason   string          `json:"reason,omitempty"`
	OpenedAt time.Time       `json:"opened_at"`
	ClosedAt time.Time       `json:"closed_at,omitzero"`
	History  []Event         `json:"history"`
	// ActiveAt is the time of its last call, or of the last line of its history.
	ActiveAt time.Time `json:"active_at"`
	// TraceID is that of its first traced effect, or else of its commit or its abort. It is set with FirstEffects.
	TraceID  string `json:"trace_id,omitempty"`
	TraceURL string `json:"trace_url,omitempty"`
	// Waiting says what a commit or an abort that has not ended waits for.
	Waiting string `json:"waiting,omitempty"`
	// Aborted tells a stuck abort from a stuck commit.
	Aborted bool `json:"aborted,omitempty"`
	// Partial is true if it was committed although it was incomplete.
	Partial bool `json:"partial,omitempty"`
	// LeftStanding counts the effects and unguarded writes that an undone run has not undone.
	LeftStanding int `json:"left_standing,omitempty"`
	// IdleWith is set while an open run is idle with something to send or to undo.
	IdleWith ledger.Holding `json:"idle_with,omitempty"`
	// CanRestart is true if its agent aborted it, and it is undone.
	CanRestart bool `json:"can_restart,omitempty"`
	// Choices is set on one run, and in Attention.
	Choices []Choice `json:"choices,omitempty"`
	// FirstEffects lists the run's first effects, if the request asked for them.
	FirstEffects []EffectSummary `json:"glance,omitempty"`
	// RollbackOf is set if this run is the rollback of another run's Savepoint.
	RollbackOf string `json:"rollback_of,omitempty"`
	Savepoint  string `json:"savepoint,omitempty"`
}

type EffectSummary struct {
	Route string          `json:"route"`
	State lifecycle.Label `json:"state"`
}

// RunDetail has the run's effects in order.
type RunDetail struct {
	Run
	Effects   []Effect                 `json:"effects"`
	NotUndone []compensation.NotUndone `json:"not_undone"`
	Failed    []problem.Call           `json:"failed"`
	Unguarded []ledger.UnguardedWrite  `json:"unguarded"`
	// Rollbacks are the runs of its rollbacks that have not finished.
	Rollbacks []string `json:"rollbacks,omitempty"`
}

// RunPage is a page of runs. Next is nil on the last.
type RunPage struct {
	Runs []Run   `json:"runs"`
	Next *string `json:"next"`
}

// Decision is the body of a commit, an abort or a restart, and part of every other decision.
type Decision struct {
	By     string `json:"by,omitempty"`
	Reason string `json:"reason,omitempty"`
}

type Rollback struct {
	Decision
	Savepoint string `json:"savepoint"`
}

type Retry struct {
	Decision
	Force bool `json:"force,omitempty"`
}

// EffectDecision is the body of an approval, a denial or a repeat.
type EffectDecision struct {
	Decision
	Version int `json:"version,omitempty"`
}

// RepeatReport is the same for an operator as for an agent.
type RepeatReport = compensation.RepeatReport

type Resolution struct {
	Decision
	As      lifecycle.Label `json:"as"`
	Status  int             `json:"status,omitempty"`
	Body    json.RawMessage `json:"body,omitempty"`
	Version int             `json:"version,omitempty"`
	// Verify refuses a body that is broken JSON, or from which the undo cannot be built.
	Verify bool `json:"verify,omitempty"`
}

func (d Decision) check() (lifecycle.Decision, error) {
	if utf8.RuneCountInString(d.By) > 255 || utf8.RuneCountInString(d.Reason) > 1024 {
		return lifecycle.Decision{}, problem.New(problem.BadRequest, "`by` can have at most 255 characters, and `reason` at most 1,024.")
	}
	return lifecycle.Decision{By: d.By, Reason: d.Reason}, nil
}

func effectOf(e *ledger.Effect) Effect {
	var approval *Approval
	if a := e.Approval; a.Status != "" {
		approval = &Approval{a.Status, a.Until.UTC(), "deny"}
		if a.ApproveOnTimeout {
			approval.OnTimeout = "approve"
		}
	}
	var runs []string
	for _, m := range e.Runs {
		runs = append(runs, m.Run)
	}
	return Effect{
		ID: e.ID, Version: e.Version, State: e.State.Label(), Reason: e.Reason, Route: e.Route, Method: e.Method, Path: e.Path, Run: e.Run, Step: e.Step, Agent: e.Agent,
		Keying: string(e.KeyKind), Key: e.Key.Value, Status: e.Result.Status, Sends: e.Send.Count, Approval: approval, Deferred: e.Deferral.On, Read: e.Read, TraceID: tracing.Ref(e.Trace).TraceID(),
		CreatedAt: e.CreatedAt.UTC(), ExpiresAt: e.ExpiresAt().UTC(), History: eventsOf(e.History), Runs: runs,
		Scope: e.Scope, RepeatAllowed: e.Repeat.Allowed, RepeatedBy: e.Repeat.By, RepeatOf: e.Repeat.Of, Follows: e.Follows,
		FoundBy: e.Result.FoundBy, UndoUnconfirmed: e.State == lifecycle.UndoUnconfirmed, Contradiction: e.Contradiction, isLarge: hasLargeMessage(e),
	}
}

func runOf(r *ledger.Run) Run {
	shown := Run{
		ID: r.ID, State: r.State.Label(), Reason: r.Reason, OpenedAt: r.OpenedAt.UTC(), ClosedAt: r.ClosedAt.UTC(), History: eventsOf(r.History),
		Aborted: r.State.IsAborted(), Partial: r.Partial, CanRestart: canRestart(r),
		RollbackOf: r.RollbackOf, Savepoint: r.Savepoint,
	}
	shown.ActiveAt = r.LastCall.UTC()
	if n := len(shown.History); n > 0 && shown.History[n-1].At.After(shown.ActiveAt) {
		shown.ActiveAt = shown.History[n-1].At
	}
	if r.State == lifecycle.RunOpen {
		shown.IdleWith = r.IdleWith
	}
	return shown
}

func eventsOf(history lifecycle.History) []Event {
	events := make([]Event, len(history))
	for i, e := range history {
		events[i] = Event{At: e.At.UTC(), What: e.What, By: e.By, Reason: e.Detail}
	}
	return events
}
