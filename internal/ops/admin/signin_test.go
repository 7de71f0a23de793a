package admin

import (
	"net/http"
	"testing"
	"time"
)

func TestPassesEndAndAreBounded(t *testing.T) {
	p, now := passes{token: [32]byte{1}, issued: map[[32]byte]pass{}}, time.Now()
	kindAt := func(token string, at time.Time) access {
		return p.shown(&http.Request{Header: http.Header{"Authorization": {"Bearer " + token}}}, at, false).kind
	}
	session, ticket := p.issue(bySession, "", now, sessionLife).Token, p.issue(byTicket, "", now, ticketLife).Token
	if kindAt(ticket, now) != byTicket || kindAt(ticket, now.Add(ticketLife)) != 0 || kindAt(session, now.Add(sessionLife)) != 0 {
		t.Error("a pass does not last for just its life")
	}
	for i := range 2 * maxPasses {
		p.issue(byTicket, "", now.Add(time.Duration(i)), ticketLife)
	}
	if len(p.issued) > maxPasses || kindAt(session, now) != bySession {
		t.Errorf("there are %d passes, and the session is of kind %d", len(p.issued), kindAt(session, now))
	}
}
