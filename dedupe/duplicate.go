package dedupe

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/route/fingerprint"
	"github.com/idempotency-sidecar/sidecar/internal/route/likeness"
	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file tells a caller, which is often a model, how its call relates to an earlier effect.

const (
	// maxDifferences bounds a refusal.
	maxDifferences = 10
	// maxShownResult is in bytes.
	maxShownResult = 1024
)

func possibleDuplicate(e *ledger.Effect, why string, differences []fingerprint.Difference, format string, args ...any) *problem.Problem {
	p := problem.New(problem.PossibleDuplicate, format, args...).About(e.ID)
	p.Why, p.Differences = why, differences[:min(len(differences), maxDifferences)]
	return p
}

// duplicateProblem refuses a call for its likeness to an effect. describeDuplicate completes it.
func (c *call) duplicateProblem(e *ledger.Effect, why string) error {
	if e.State == lifecycle.UndoUnconfirmed {
		return possibleDuplicate(e, why, nil, "Nothing was sent. An aborted run made %s %s, and %s. So this call could make a duplicate: %s. "+
			"A person must check the upstream, and run `sidecar effects resolve %s` with `--as undone` or `--as kept`.", e.Method, e.Path, e.Reason, why, e.ID)
	}
	happened := "is " + e.State.String()
	switch {
	case e.State == lifecycle.Done:
		happened = fmt.Sprintf("was already carried out %s ago, with status %d", max(c.arrived.Sub(e.Send.EndedAt), 0).Round(time.Second), e.Result.Status)
	case e.State == lifecycle.Running:
		happened = "is already accepted, and its job is running"
	case e.State == lifecycle.Deferred:
		happened = "is already accepted, and will be sent when the run commits"
	case e.State.IsApprovalRequest():
		happened = "is already held for approval"
	}
	request := wire.DescribeCall(e.Method, e.Path)
	if e.Method == wire.MethodTool {
		request = "The tool call " + strings.TrimPrefix(e.Path, "/")
	} else if !strings.HasPrefix(request, e.Method) {
		request = "The call of " + request
	}
	return possibleDuplicate(e, why, nil, "Nothing was sent. %s %s, and this call looks like a duplicate: %s. If you were trying again, do not repeat the call, in these words or others. "+
		"If a second one is really meant, ask a person to run `sidecar effects repeat %s`, or have the code send the header `%s: %[4]s`.", request, happened, why, e.ID, wire.HeaderRepeat)
}

// describeDuplicate adds the differences and the earlier result to a possible duplicate. It reads whole messages, so it
// runs outside any transaction. The refusal stands even if they cannot be read.
func (c *call) describeDuplicate(err error) error {
	p, isProblem := errors.AsType[*problem.Problem](err)
	if !isProblem || p.Code != problem.PossibleDuplicate || p.Why == whyOtherProtocol { // requests of two protocols cannot be compared
		return err
	}
	var result *wire.Response
	var reworded, isNews bool
	failure := c.engine.Ledger.View(func(view *ledger.View) error {
		e, err := view.Effect(p.Effect)
		if e == nil {
			return err
		}
		compared, err := c.compare(view.Reader, e)
		reworded = !compared.sameFingerprint
		isNews = c.Run != "" && reworded != e.Repeat.Reworded
		if err == nil && p.Differences == nil {
			p.Differences, err = c.differencesFrom(view.Reader, e, compared)
		}
		if err == nil && c.Run != "" && e.State.IsAccepted() && compared.destination == nil {
			result = &wire.Response{Status: e.Result.Status}
			if c.reserve(2*e.LargeSize(ledger.AnswerBlob)) == nil { // a refusal does not wait for memory
				result, err = view.Response(e, ledger.AnswerBlob)
			}
		}
		return err
	})
	if failure == nil && isNews {
		failure = c.noteRefusedAsDuplicate(p.Effect, reworded)
	}
	if failure != nil {
		c.engine.Log.Warn("a possible duplicate cannot be compared with the earlier call; the call is still refused, but the refusal may lack its differences", "effect", p.Effect, "error", failure)
	}
	p.Differences = append([]fingerprint.Difference{}, p.Differences[:min(len(p.Differences), maxDifferences)]...)
	if result != nil {
		p.Result = c.startOf(result)
	}
	return p
}

func (c *call) differencesFrom(r ledger.Reader, e *ledger.Effect, compared comparison) (found []fingerprint.Difference, err error) {
	// Outside a run, another context header may mean another user, who must not read the first one's request.
	if compared.sameFingerprint || c.Run == "" && compared.context != nil {
		return compared.context, nil
	}
	if !e.IsLarge(ledger.RequestBlob) {
		var first *policy.Call
		first, err = c.firstCallOf(r, e)
		if first != nil {
			found = likeness.Differences(first.Likeness(e.SeenAt), c.Likeness(c.seenAt), c.Scrubber())
		}
	}
	if found == nil {
		found = []fingerprint.Difference{{Place: "body", Was: "one text", Now: "another", Why: "not listed by field"}}
	}
	return append(found, compared.context...), err
}

// startOf hides the secrets in an answer, since a model's prompt is no place for them.
func (c *call) startOf(answer *wire.Response) *problem.Result {
	decodedSize, _ := payload.DecodedSize(answer.Header, answer.Body, c.engine.responseLimit()) // Of reports a failure
	if c.reserve(2*(int64(len(answer.Body))+decodedSize)) != nil {
		return &problem.Result{Status: answer.Status}
	}
	body, err := payload.Of(answer.Header, answer.Body, c.engine.responseLimit())
	if err != nil {
		return &problem.Result{Status: answer.Status}
	}
	scrubber := c.Scrubber()
	c.Route.Upstream.AddListedSecrets(scrubber, answer.Header, body)
	body.Content = body.Content[:min(len(body.Content), 8*maxShownResult)] // the scrubber must see the whole of a secret that the cut would split
	scrubber.Learn(answer.Header, body)
	shown := scrubber.Body(body).Content
	return &problem.Result{Status: answer.Status, Body: strings.ToValidUTF8(string(shown[:min(len(shown), maxShownResult)]), "")}
}

// withChangedPlaces tells a caller whose different request got the first result, under `on_change: replay`, which fields were not sent.
func (c *call) withChangedPlaces(result Result) Result {
	if !c.Route.ReplayOnChange || result.Outcome != Replayed && result.Outcome != Recovered && result.Outcome != Deferred {
		return result
	}
	places, err := ledger.Read(c.engine.Ledger, func(view *ledger.View) ([]string, error) {
		e, err := view.Effect(result.Effect)
		if e == nil || c.hasFingerprintOf(e) {
			return nil, err
		}
		if e.IsLarge(ledger.RequestBlob) {
			return []string{"body"}, nil
		}
		first, err := view.Request(e)
		return c.ChangedPlaces(first), err
	})
	if err != nil {
		return Refusal(err)
	}
	result.ChangedPlaces = places[:min(len(places), maxDifferences)]
	return result
}
