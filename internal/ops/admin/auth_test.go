package admin

import (
	"net/http"
	"testing"
	"time"
)

func TestPassesEndAndAreBounded(t *testing.T) {
	p, now := credentialStore{token: [32]byte{1}, issued: map[[32]byte]credential{}}, time.Now()
	kindAt := func(token string, at time.Time) access {
		return p.lookUp(&http.Request{Header: http.Header{"Authorization": {"Bearer " + token}}}, at, false).kind
	}
	session, ticket := p.issue(bySession, "", now, sessionTTL).Token, p.issue(byTicket, "", now, ticketTTL).Token
	if kindAt(ticket, now) != byTicket || kindAt(ticket, now.Add(ticketTTL)) != 0 || kindAt(session, now.Add(sessionTTL)) != 0 {
		t.Error("a pass does not last for just its life")
	}
	for i := range 2 * maxCredentials {
		p.issue(byTicket, "", now.Add(time.Duration(i)), ticketTTL)
	}
	if len(p.issued) > maxCredentials || kindAt(session, now) != bySession {
		t.Errorf("there are %d passes, and the session is of kind %d", len(p.issued), kindAt(session, now))
	}
}
