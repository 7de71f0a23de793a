package demo

import (
	"encoding/json"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"
)

// counts is what stands in the outside world.
type counts struct{ frozen, bookings, mails int }

// services are a travel policy, a finance system, a hotel, a card processor and a mail server. None deduplicates.
type services struct {
	url    string
	server *http.Server
	fault  fault

	mu       sync.Mutex
	lastID   int
	freezes  map[string]int // amounts, by id
	bookings map[string]booking
	mails    int
	failed   bool // the hotel has had its one 502
	locked   bool // the card processor has refused its one refund
}

type booking struct {
	ID        string `json:"id"`
	Reference string `json:"reference"`
}

type object map[string]any

func startServices(f fault) (*services, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s := &services{url: "http://" + listener.Addr().String(), fault: f, freezes: map[string]int{}, bookings: map[string]booking{}}
	mux := http.NewServeMux()
	for pattern, handle := range map[string]func(*http.Request) (int, any){
		"GET /policy/check":            s.check,
		"POST /finance/freezes":        s.freeze,
		"DELETE /finance/freezes/{id}": s.unfreeze,
		"POST /hotel/bookings":         s.book,
		"GET /hotel/bookings":          s.findBookings,
		"DELETE /hotel/bookings/{id}":  s.cancel,
		"POST /mail/messages":          s.mail,
		"POST /payments/charges":       s.charge,
		"POST /payments/refunds":       s.refund,
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			s.mu.Lock()
			defer s.mu.Unlock()
			status, body := handle(r)
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(status)
			_ = json.NewEncoder(w).Encode(body) // the effect stands whether or not the caller hears of it
		})
	}
	s.server = &http.Server{Handler: mux, ReadHeaderTimeout: time.Minute}
	go func() { _ = s.server.Serve(listener) }() // a failure shows in the agent's calls
	return s, nil
}

func (s *services) stop() { _ = s.server.Close() }

func (s *services) counts() counts {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := counts{bookings: len(s.bookings), mails: s.mails}
	for _, amount := range s.freezes {
		c.frozen += amount
	}
	return c
}

func (s *services) newID() string {
	s.lastID++
	return strconv.Itoa(s.lastID)
}

func (s *services) check(r *http.Request) (int, any) {
	const most = 10_000
	if amount, err := strconv.Atoi(r.URL.Query().Get("amount")); err != nil || amount > most {
		return http.StatusForbidden, object{"allowed": false}
	}
	return http.StatusOK, object{"allowed": true}
}

func (s *services) freeze(r *http.Request) (int, any) {
	var asked struct{ Amount int }
	if err := json.NewDecoder(r.Body).Decode(&asked); err != nil {
		return http.StatusBadRequest, object{"error": err.Error()}
	}
	id := s.newID()
	s.freezes[id] = asked.Amount
	return http.StatusCreated, object{"id": id}
}

func (s *services) unfreeze(r *http.Request) (int, any) {
	delete(s.freezes, r.PathValue("id"))
	return http.StatusOK, object{}
}

func (s *services) book(r *http.Request) (int, any) {
	var b booking
	if err := json.NewDecoder(r.Body).Decode(&b); err != nil {
		return http.StatusBadRequest, object{"error": err.Error()}
	}
	if s.fault == hotelRefuses {
		return http.StatusConflict, object{"error": "no room is free"}
	}
	b.ID = s.newID()
	s.bookings[b.ID] = b
	if s.fault == hotelBooksAndFails && !s.failed {
		s.failed = true
		return http.StatusBadGateway, object{"error": "bad gateway"}
	}
	return http.StatusCreated, b
}

func (s *services) findBookings(r *http.Request) (int, any) {
	items := []booking{}
	for _, b := range s.bookings {
		if b.Reference == r.URL.Query().Get("reference") {
			items = append(items, b)
		}
	}
	return http.StatusOK, object{"items": items}
}

func (s *services) cancel(r *http.Request) (int, any) {
	delete(s.bookings, r.PathValue("id"))
	return http.StatusOK, object{}
}

// charge takes a card that ends in 0504, and then fails to say so.
func (s *services) charge(r *http.Request) (int, any) {
	var asked struct{ Card string }
	if err := json.NewDecoder(r.Body).Decode(&asked); err != nil {
		return http.StatusBadRequest, object{"error": err.Error()}
	}
	if id := "ch_" + s.newID(); !strings.HasSuffix(asked.Card, "0504") {
		return http.StatusCreated, object{"id": id, "status": "succeeded"}
	}
	return http.StatusGatewayTimeout, object{"error": "the card network did not answer in time"}
}

func (s *services) refund(*http.Request) (int, any) {
	if !s.locked {
		s.locked = true
		return http.StatusForbidden, object{"error": "refunds are locked while the day is closed"}
	}
	return http.StatusCreated, object{"id": "re_" + s.newID()}
}

func (s *services) mail(*http.Request) (int, any) {
	s.mails++
	return http.StatusCreated, object{"id": s.newID()}
}
