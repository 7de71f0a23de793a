package admin

import (
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
)

// A browser never keeps a token. A sign-in link has a single-use ticket that is exchanged for a session, so the link in
// the browser's history is worthless. Tickets and sessions are passes. The ledger has their hashes, in one memo for each
// token, and a pass is written as that token's id, a dot and a random text. A pass has no name or role of its own:
// each request finds them by the token, in the present config.

const (
	ticketTTL  = 10 * time.Minute
	sessionTTL = 12 * time.Hour
	// maxPasses is for each token, so that no operator can push another's sessions out.
	maxPasses      = 256
	passMemoPrefix = "passes/"
)

// PassStore is the ledger, as far as tickets and sessions need more than a view of it.
type PassStore interface {
	Update(func(*ledger.Tx) error) error
	Hash(texts ...string) ledger.Hash
}

// Identity says who is calling.
type Identity struct {
	Name string `json:"name"`
	Role string `json:"role"`
}

// IssuedToken is a ticket or a session.
type IssuedToken struct {
	Token string `json:"token"`
	Identity
	// By is the name that the console suggests for a decision's `by`.
	By        string    `json:"by"`
	ExpiresAt time.Time `json:"expires_at"`
}

// TicketRequest is the body of a request for a ticket.
type TicketRequest struct {
	By string `json:"by,omitempty"`
}

type pass struct {
	Hash    string         `json:"hash"`
	Kind    credentialKind `json:"kind"`
	By      string         `json:"by,omitempty"`
	Expires time.Time      `json:"expires"`
}

// passList has the passes of one token.
type passList struct {
	Token  policy.TokenDigest `json:"token"`
	Passes []pass             `json:"passes"`
}

// TokenID names a token. It is a keyed hash, so it is of no use in guessing that token.
func TokenID(store PassStore, token policy.TokenDigest) string {
	return hex.EncodeToString([]byte(store.Hash("operator's token", string(token[:]))))
}

func (a *api) hashOfPass(text string) string {
	return hex.EncodeToString([]byte(a.Passes.Hash("pass", text)))
}

// readPasses leaves out those that have expired.
func readPasses(r ledger.Reader, tokenID string) (list passList, err error) {
	content, err := r.Memo(passMemoPrefix + tokenID)
	if err == nil && content != nil {
		err = json.Unmarshal(content, &list)
	}
	list.dropExpired(r.Now)
	return list, err
}

func (l *passList) dropExpired(now time.Time) {
	l.Passes = slices.DeleteFunc(l.Passes, func(p pass) bool { return !now.Before(p.Expires) })
}

func (l *passList) index(hash string) int {
	return slices.IndexFunc(l.Passes, func(p pass) bool { return p.Hash == hash })
}

// add makes room in a full list by dropping the pass that expires soonest.
func (l *passList) add(p pass) {
	slices.SortFunc(l.Passes, func(a, b pass) int { return b.Expires.Compare(a.Expires) })
	l.Passes = append(l.Passes[:min(len(l.Passes), maxPasses-1)], p)
}

func (a *api) identifyByPass(text string) (who caller, err error) {
	tokenID, _, _ := strings.Cut(text, ".")
	ownID := TokenID(a.Passes, a.adminToken)
	if _, err := hex.DecodeString(tokenID); err != nil || len(tokenID) != len(ownID) {
		return who, errUnauthorized
	}
	err = a.Ledger.View(func(v *ledger.View) error {
		list, err := readPasses(v.Reader, tokenID)
		if err != nil {
			return err
		}
		i := list.index(a.hashOfPass(text))
		if i < 0 {
			return errUnauthorized
		}
		operator, ok := a.operatorWith(list.Token, tokenID == ownID)
		if !ok { // each replica may have an admin token of its own
			replicas, err := v.Announcements()
			if err != nil {
				return err
			}
			operator, ok = a.operatorWith(list.Token, slices.ContainsFunc(replicas, func(r ledger.Announcement) bool { return r.AdminToken == tokenID }))
		}
		if !ok {
			return errUnauthorized
		}
		who = caller{operator, list.Token, list.Passes[i]}
		return nil
	})
	return who, err
}

// exchange takes away the pass that the caller came with, if any, and adds a new one, if any. That is one transaction,
// so of two requests with the same ticket, one is refused.
func (a *api) exchange(who caller, added *pass) error {
	tokenID := TokenID(a.Passes, who.token)
	return a.Passes.Update(func(tx *ledger.Tx) error {
		list, err := readPasses(tx.Reader, tokenID)
		if err != nil {
			return err
		}
		if i := list.index(who.pass.Hash); i >= 0 {
			list.Passes = slices.Delete(list.Passes, i, i+1)
		} else if who.pass.Kind != byToken {
			return errUnauthorized
		}
		if added != nil {
			list.add(*added)
		}
		list.Token = who.token
		content, err := json.Marshal(list)
		if err == nil {
			tx.PutMemo(passMemoPrefix+tokenID, content)
		}
		return err
	})
}

func (a *api) issue(who caller, kind credentialKind, by string, ttl time.Duration) (int, any, error) {
	text, expires := TokenID(a.Passes, who.token)+"."+rand.Text(), a.Tasks.Now().Add(ttl).UTC()
	err := a.exchange(who, &pass{a.hashOfPass(text), kind, by, expires})
	return http.StatusOK, IssuedToken{text, who.identity(), by, expires}, err
}

func (a *api) issueTicket(r *http.Request) (int, any, error) {
	var body TicketRequest
	if err := readBody(r, &body); err != nil {
		return 0, nil, err
	}
	if _, err := (Decision{By: body.By}).check(); err != nil {
		return 0, nil, err
	}
	return a.issue(callerOf(r), byTicket, body.By, ticketTTL)
}

func (a *api) signIn(r *http.Request) (int, any, error) {
	who := callerOf(r)
	return a.issue(who, bySession, who.pass.By, sessionTTL)
}

func (a *api) signOut(r *http.Request) (int, any, error) {
	return http.StatusOK, struct{}{}, a.exchange(callerOf(r), nil)
}

func showCaller(r *http.Request) (int, any, error) { return http.StatusOK, callerOf(r).identity(), nil }

func (c caller) identity() Identity { return Identity{c.Name, c.Role.String()} }
