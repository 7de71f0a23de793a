package admin

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// A browser never holds the admin token. A sign-in link has a single-use ticket that is exchanged for a session, so
// the link in the browser's history is worthless. Tickets and sessions are kept in memory, by their hashes.

// access is a set of kinds of credential.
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

// IssuedToken is a ticket or a session.
type IssuedToken struct {
	Token string `json:"token"`
	// By is the name that the console suggests for decisions.
	By        string    `json:"by"`
	ExpiresAt time.Time `json:"expires_at"`
}

// TicketRequest is the body of a request for a ticket.
type TicketRequest struct {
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

// lookUp returns the request's credential. Its kind is zero if it is missing or invalid. With revoke, it is also deleted.
func (s *credentialStore) lookUp(r *http.Request, now time.Time, revoke bool) credential {
	given := bearerOf(r)
	if subtle.ConstantTimeCompare(given[:], s.token[:]) == 1 {
		return credential{kind: byToken}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	found := s.issued[given]
	if revoke {
		delete(s.issued, given)
	}
	if !now.Before(found.expires) {
		return credential{}
	}
	return found
}

// issue makes a credential. If the store is full, it first deletes the one that expires soonest.
func (s *credentialStore) issue(kind access, by string, now time.Time, ttl time.Duration) IssuedToken {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.issued) >= maxCredentials {
		first := slices.MinFunc(slices.Collect(maps.Values(s.issued)), func(a, b credential) int { return a.expires.Compare(b.expires) })
		maps.DeleteFunc(s.issued, func(_ [32]byte, other credential) bool { return !other.expires.After(first.expires) })
	}
	token := rand.Text()
	s.issued[sha256.Sum256([]byte(token))] = credential{kind, by, now.Add(ttl)}
	return IssuedToken{Token: token, By: by, ExpiresAt: now.Add(ttl).UTC()}
}

var errUnauthorized = problem.New(problem.Unauthorized,
	"Send `Authorization: Bearer <token>`, with SIDECAR_ADMIN_TOKEN or the content of admin-token in the data directory.")

func (a *api) issueTicket(r *http.Request) (int, any, error) {
	var body TicketRequest
	if err := readBody(r, &body); err != nil {
		return 0, nil, err
	}
	if _, err := (Decision{By: body.By}).check(); err != nil {
		return 0, nil, err
	}
	return http.StatusOK, a.credentials.issue(byTicket, body.By, a.Tasks.Now(), ticketTTL), nil
}

func (a *api) signIn(r *http.Request) (int, any, error) {
	given := a.credentials.lookUp(r, a.Tasks.Now(), true)
	if given.kind == 0 { // another request has used the ticket since this one was authorized
		return 0, nil, errUnauthorized
	}
	return http.StatusOK, a.credentials.issue(bySession, given.by, a.Tasks.Now(), sessionTTL), nil
}

func (a *api) signOut(r *http.Request) (int, any, error) {
	a.credentials.lookUp(r, a.Tasks.Now(), true)
	return http.StatusOK, struct{}{}, nil
}

// refuseRebinding guards a handler that needs no token. A request that may come from a DNS rebinding attack needs the
// token after all, or a web page could read the response.
func (a *api) refuseRebinding(open http.Handler) http.HandlerFunc {
	withToken := a.serve(func(*http.Request) (int, any, error) { return http.StatusOK, http.HandlerFunc(open.ServeHTTP), nil })
	return func(w http.ResponseWriter, r *http.Request) {
		if mayBeRebound(r) {
			withToken(w, r)
		} else {
			open.ServeHTTP(w, r)
		}
	}
}

// mayBeRebound is true of a request that arrived on loopback under a name that anyone could own.
func mayBeRebound(r *http.Request) bool {
	local, _ := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	if local == nil || !local.IP.IsLoopback() || r.Host == "" {
		return false
	}
	host, err := wire.ParseOrigin("http", r.Host)
	return err != nil || !host.IsLocal() && net.ParseIP(host.Host()) == nil
}
