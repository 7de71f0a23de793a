package admin

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"maps"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

// A browser never keeps the admin token. A link has a ticket, which is good for one session, so the
// copy of the link in the browser's history is worth nothing. Both are kept in memory, by their hashes.

// access is a set of the things that a caller can show.
type access int

const (
	byToken access = 1 << iota
	byTicket
	bySession
)

const (
	ticketTTL      = 10 * time.Minute
	sessionTTL     = 12 * time.Hour
	maxCredentials = 1024
)

// Pass is a ticket or a session.
type Pass struct {
	Token string `json:"token"`
	// By is the name that the console suggests for decisions.
	By        string    `json:"by"`
	ExpiresAt time.Time `json:"expires_at"`
}

// Visitor is the body of a request for a ticket.
type Visitor struct {
	By string `json:"by,omitempty"`
}

type credential struct {
	kind    access
	by      string
	expires time.Time
}

type credentialStore struct {
	token [32]byte // hashed, so that a comparison takes the same time for any length

	mu     sync.Mutex
	issued map[[32]byte]credential
}

func bearerOf(r *http.Request) [32]byte {
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return sha256.Sum256([]byte(token))
	}
	return [32]byte{}
}

// lookUp gives the request's pass, which is of no kind if it has none that is good. With spend it is good no longer.
func (p *credentialStore) lookUp(r *http.Request, now time.Time, spend bool) credential {
	given := bearerOf(r)
	if subtle.ConstantTimeCompare(given[:], p.token[:]) == 1 {
		return credential{kind: byToken}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	found := p.issued[given]
	if spend {
		delete(p.issued, given)
	}
	if !now.Before(found.expires) {
		return credential{}
	}
	return found
}

// issue makes room, if it must, by ending the pass that would end first.
func (p *credentialStore) issue(kind access, by string, now time.Time, life time.Duration) Pass {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.issued) >= maxCredentials {
		first := now.Add(sessionTTL)
		for _, other := range p.issued {
			if other.expires.Before(first) {
				first = other.expires
			}
		}
		maps.DeleteFunc(p.issued, func(_ [32]byte, other credential) bool { return !other.expires.After(first) })
	}
	token := rand.Text()
	p.issued[sha256.Sum256([]byte(token))] = credential{kind, by, now.Add(life)}
	return Pass{Token: token, By: by, ExpiresAt: now.Add(life).UTC()}
}

func unauthorized() error {
	return problem.New(problem.Unauthorized,
		"Send `Authorization: Bearer <token>`, with SIDECAR_ADMIN_TOKEN or the content of admin-token in the data directory.")
}

func (a *api) issueTicket(r *http.Request) (int, any, error) {
	var body Visitor
	if err := readBody(r, &body); err != nil {
		return 0, nil, err
	}
	if _, err := (Decision{By: body.By}).check(); err != nil {
		return 0, nil, err
	}
	return http.StatusOK, a.credentials.issue(byTicket, body.By, a.Tasks.Now(), ticketTTL), nil
}

func (a *api) signIn(r *http.Request) (int, any, error) {
	shown := a.credentials.lookUp(r, a.Tasks.Now(), true)
	if shown.kind == 0 { // another request has spent it since this one was admitted
		return 0, nil, unauthorized()
	}
	return http.StatusOK, a.credentials.issue(bySession, shown.by, a.Tasks.Now(), sessionTTL), nil
}

func (a *api) signOut(r *http.Request) (int, any, error) {
	a.credentials.lookUp(r, a.Tasks.Now(), true)
	return http.StatusOK, struct{}{}, nil
}
