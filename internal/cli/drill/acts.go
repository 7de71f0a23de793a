package drill

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/cli/initconfig"
	"github.com/idempotency-sidecar/sidecar/internal/ops/intercept"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tape"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/route/scrub"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file is the stand-in's model of an upstream: which writes take effect, and which of those are duplicates.

// act is a write that has reached the stand-in.
type act struct {
	write string
	call  tape.Call
	// route is nil, and upstream and effect may be empty.
	route            *policy.Route
	upstream         string
	effect, key, run string
	// upstreamKey is the value by which the route says that its upstream deduplicates, or "".
	upstreamKey string
	// isMarkedAsRead is true if the config takes it for a read.
	isMarkedAsRead bool
	// isAfterRestart is true if the program's second launch made it.
	isAfterRestart bool
	// entry is the recorded write that it does again.
	entry tape.Candidate

	// isDuplicate is true if the write was already standing. first is that act, and is nil if the clean run never made the write.
	isDuplicate bool
	first       *act
	// isGone is true once it has been undone, deleted or overwritten.
	isGone bool
}

// newAct chooses the entry for a write, among the nearest ones. It changes nothing.
func (s *standIn) newAct(req intercept.Request, call tape.Call, nearest []tape.Candidate) *act {
	a := &act{write: nameOf(req), call: call, route: req.Route(), effect: req.Effect().ID, key: req.Effect().Key, run: strings.Clone(req.Run())}
	a.call.Request, a.call.Matched, a.isAfterRestart = tape.Clone(call.Request), nil, s.hasRestarted
	a.isMarkedAsRead = req.Client.IsRead || a.route != nil && a.route.Read
	a.call.Origin.Address = strings.Clone(call.Origin.Address)
	if upstreams := s.policy.UpstreamsAt(req.Origin, call.Request.Path()); len(upstreams) > 0 {
		a.upstream = upstreams[0].Name
	}
	if a.route != nil {
		a.upstreamKey = strings.Clone(a.route.UpstreamKey.In(req.Message, int64(s.policy.Limits.RequestBody)))
		if a.upstreamKey == "" && a.route.SafeResend.AppliesTo(req.Bindings.Call) {
			a.upstreamKey = fmt.Sprintf("%q %q", req.Message.Target, req.Message.Body)
		}
	}
	if earlier := s.standing(func(other *act) bool { return a.effect != "" && other.effect == a.effect }); earlier != nil {
		a.entry = earlier.entry
	} else if i := slices.IndexFunc(nearest, s.isStillToDo); i >= 0 {
		a.entry = nearest[i]
	} else if latest := s.standing(func(other *act) bool { return hasEntry(nearest, other.entry) }); latest != nil {
		a.entry = nearest[slices.IndexFunc(nearest, func(e tape.Candidate) bool { return e.Number == latest.entry.Number })]
	} else {
		a.entry = nearest[len(nearest)-1]
	}
	return a
}

func hasEntry(entries []tape.Candidate, wanted tape.Candidate) bool {
	return slices.ContainsFunc(entries, func(e tape.Candidate) bool { return e.Number == wanted.Number })
}

// standing gives the latest act that matches and is not gone, or nil.
func (s *standIn) standing(matches func(*act) bool) *act {
	for _, a := range slices.Backward(s.acts) {
		if !a.isGone && matches(a) {
			return a
		}
	}
	return nil
}

// isStillToDo is true of an entry that the clean run used, unless its write stands or its failure has been played.
func (s *standIn) isStillToDo(entry tape.Candidate) bool {
	if !tookEffect(entry.Answer) {
		return !s.played[entry.Number]
	}
	isExpected := s.clean == nil || s.clean.standIn.played[entry.Number]
	return isExpected && s.standing(func(a *act) bool { return a.entry.Number == entry.Number }) == nil
}

// perform has a write take effect, unless a real upstream would not let it, and gives the entry that answers it.
func (s *standIn) perform(a *act) tape.Candidate {
	for _, earlier := range s.acts {
		if a.upstreamKey != "" && earlier.upstreamKey == a.upstreamKey && earlier.write == a.write {
			return earlier.entry
		}
	}
	isNew := s.isStillToDo(a.entry)
	s.played[a.entry.Number] = true
	s.rename(a)
	if !tookEffect(a.entry.Answer) {
		return a.entry
	}
	a.first = s.standing(func(other *act) bool { return other.entry.Number == a.entry.Number })
	if !isNew && a.isIdempotent() && (a.first == nil || a.first.call.Request.Path() == a.call.Request.Path()) {
		return a.entry
	}
	a.isDuplicate = !isNew
	for _, earlier := range s.acts {
		earlier.isGone = earlier.isGone || a.replaces(earlier)
	}
	s.acts, s.writes = append(s.acts, a), append(s.writes, a.write)
	if slices.Index(s.writes, a.write) < len(s.writes)-1 {
		s.writes = s.writes[:len(s.writes)-1]
	}
	return a.entry
}

// isIdempotent is true if HTTP promises that a second send does nothing more, and nothing says that this API differs.
func (a *act) isIdempotent() bool {
	if a.route != nil && a.route.KeyMode == policy.Derived && a.call.Request.Method == http.MethodPut {
		return false
	}
	return wire.IsRepeatable(a.call.Request.Method) && !initconfig.CreatesByPUT(initconfig.SeenCall{Request: a.call.Request, Response: a.entry.Answer})
}

// replaces reports whether this write overwrites an earlier one, or deletes what that made. Doing that one again is then no duplicate.
func (a *act) replaces(earlier *act) bool {
	now, was := a.call.Request, earlier.call.Request
	switch {
	case a.call.Origin != earlier.call.Origin || a.entry.Number == earlier.entry.Number:
		return false
	case now.Path() == was.Path():
		setsState := func(a *act) bool { return a.isIdempotent() || a.call.Request.Method == http.MethodPatch }
		return setsState(a) && setsState(earlier) || now.Method == http.MethodDelete || was.Method == http.MethodDelete
	}
	id := wire.Unescape(path.Base(now.Path()))
	return now.Method == http.MethodDelete && was.Method == http.MethodPost && (hasValue(earlier.entry.Answer.Body, id) || hasValue(was.Body, id))
}

// hasValue reports whether a JSON object has a field with this string or number.
func hasValue(body []byte, value string) bool {
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(body, &fields) // any other body has no fields
	for _, raw := range fields {
		if string(bytes.Trim(raw, `"`)) == value {
			return true
		}
	}
	return false
}

// undo takes one act of an effect back. Any further request is another step of the same undo.
func (s *standIn) undo(effect string) {
	isOfEffect := func(a *act) bool { return a.effect == effect }
	if slices.ContainsFunc(s.acts, func(a *act) bool { return isOfEffect(a) && a.isGone }) {
		return
	}
	if a := s.standing(isOfEffect); a != nil {
		a.isGone = true
	}
}

// rename notes the values that this run has in place of the recorded ones.
func (s *standIn) rename(a *act) {
	s.renamed.add(a.entry.From.Effect, a.effect)
	s.renamed.add(a.entry.From.Key, a.key)
	for _, d := range a.entry.Differences {
		if strings.Contains(d.Was+d.Now, scrub.Hidden) {
			continue
		}
		s.varying = appendOnce(s.varying, d.Place+" of "+a.write)
		var was, now string
		if cmp.Or(json.Unmarshal([]byte(d.Was), &was), json.Unmarshal([]byte(d.Now), &now)) != nil {
			continue
		}
		if d.Place == "path" {
			was, now = path.Base(was), path.Base(now)
		}
		s.renamed.add(was, now)
	}
}

// runs lists the runs that the writes were in.
func (s *standIn) runs() (runs []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, a := range s.acts {
		if a.run != "" && !slices.Contains(runs, a.run) {
			runs = append(runs, a.run)
		}
	}
	return runs
}

func (s *standIn) standingIn(run string) []*act {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.acts), func(a *act) bool { return a.run != run || a.isGone })
}
