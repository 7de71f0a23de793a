package proxy

import (
	"encoding/base64"
	"net/http"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/compensation"
	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file finds out which agent a request is from, and has the runs that it names be that agent's own.

func (x *exchange) needsToken() bool { return x.server.Token != "" || len(x.policy.Access.Agents) > 0 }

// authenticate reads the proxy user name and the token, and reports whether the caller may use the sidecar.
func (x *exchange) authenticate() (allowed bool) {
	user, password, hasUser := x.proxyCredentials()
	x.user = x.conn.user
	if hasUser {
		x.user = wire.Unescape(user) // clients disagree on how to send a colon, or anything but ASCII
	}
	if x.conn.tunnel { // its token is looked up again, since a reload may have removed it
		return x.takeToken(x.conn.token) || !x.needsToken()
	}
	for _, token := range [...]string{x.header.Get(wire.HeaderToken), password} {
		if token != "" && x.takeToken(policy.DigestOf(token)) {
			return true
		}
	}
	return !x.needsToken()
}

func (x *exchange) proxyCredentials() (user, password string, found bool) {
	scheme, encoded, _ := strings.Cut(x.header.Get("Proxy-Authorization"), " ")
	if !strings.EqualFold(scheme, "Basic") {
		return "", "", false
	}
	decoded, _ := base64.StdEncoding.DecodeString(strings.TrimSpace(encoded))
	pair, token := string(decoded), x.server.Token
	// Both a run's id and the server's own token may have a colon.
	if i := len(pair) - len(token) - 1; token != "" && i >= 0 && policy.DigestOf(pair[i:]) == policy.DigestOf(":"+token) {
		return pair[:i], token, true
	} else if i := strings.LastIndexByte(pair, ':'); i >= 0 {
		return pair[:i], pair[i+1:], true
	}
	return pair, "", true
}

// takeToken sets the agent if the token is allowed. A token that the config does not list has the name that it last had, if any.
func (x *exchange) takeToken(token policy.TokenDigest) bool {
	name, isListed := x.policy.Access.Agents[token]
	if !isListed {
		if x.needsToken() && (x.server.Token == "" || token != policy.DigestOf(x.server.Token)) {
			return false
		}
		name = x.server.engine.KnownAgent(token)
	}
	x.agent, x.token = name, token
	return true
}

// storedRun gives the ledger's id for a run that the request names.
func (x *exchange) storedRun(id string) (_ string, err error) {
	if x.namedRun != id || x.namedRunStored == "" {
		stored, err := x.server.engine.StoredRun(x.agent, id)
		if err != nil {
			return "", err
		}
		x.namedRun, x.namedRunStored = id, stored
	}
	return x.namedRunStored, nil
}

// positionIn is the position that these headers give, in the agent's own terms.
func (x *exchange) positionIn(header wire.Header) (wire.Position, error) {
	return x.owned(dedupe.PositionOf(header, x.user))
}

func (x *exchange) owned(at wire.Position, err error) (wire.Position, error) {
	if err == nil {
		at.Agent, at.Token = x.agent, x.token
		at.Run, err = x.storedRun(at.Run)
	}
	if err != nil {
		return wire.Position{}, err
	}
	return at, nil
}

// asKnown gives a report with the ids by which the agent knows its runs. It accepts nil.
func (x *exchange) asKnown(report *compensation.Report) *compensation.Report {
	if report == nil || x.agent == "" {
		return report
	}
	known := func(stored string) string { return wire.RunAsKnownTo(x.agent, stored) }
	own := *report
	own.ID, own.RollbackOf, own.Rollbacks, own.Effects = known(own.ID), known(own.RollbackOf), slices.Clone(own.Rollbacks), slices.Clone(own.Effects)
	for i, id := range own.Rollbacks {
		own.Rollbacks[i] = known(id)
	}
	for i, e := range own.Effects {
		own.Effects[i].RolledBackBy = known(e.RolledBackBy)
	}
	return &own
}

func (x *exchange) writeReport(report *compensation.Report) error {
	return x.writeJSON(http.StatusOK, x.asKnown(report))
}
