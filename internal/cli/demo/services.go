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

// counts is what the services hold after a scenario.
type counts struct{ frozen, bookings, mails, refunds, refunded int }

// services are a travel policy, a finance system, a hotel, a card processor and a mail server. None deduplicates.
type services struct {
	address string
	server  *http.Server
	fault   fault

	mu            sync.Mutex
	lastID        int
	freezes       map[string]int // amounts, by id
	bookings      map[string]booking
	mails         int
	refunds       []int // amounts
	hotelFailed   bool  // the hotel has had its one 502
	refundRefused bool  // the card processor has refused its one refund
}

type booking struct {
	ID        string `json:"id"`
	Reference string `json:"reference"`
}

// request is a call with the fields of its JSON body that some service reads.
type request struct {
	*http.Request
	body struct {
		Amount          int
		Card, Reference string
	}
}

type object map[string]any

func startServices(f fault) (*services, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s := &services{address: listener.Addr().String(), fault: f, freezes: map[string]int{}, bookings: map[string]booking{}}
	mux := http.NewServeMux()
	for pattern, handle := range map[string]func(request) (int, any){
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
			call := request{Request: r}
			_ = json.NewDecoder(r.Body).Decode(&call.body) // a GET or a DELETE has no body
			status, body := handle(call)
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(status)
			_ = json.NewEncoder(w).Encode(body) // the effect has happened even if the caller misses the response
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
	c := counts{bookings: len(s.bookings), mails: s.mails, refunds: len(s.refunds)}
	for _, amount := range s.refunds {
		c.refunded += amount
	}
	for _, amount := range s.freezes {
		c.frozen += amount
	}
	return c
}

func (s *services) newID() string {
	s.lastID++
	return strconv.Itoa(s.lastID)
}

func (s *services) check(r request) (int, any) {
	const maxAmount = 10_000
	if amount, err := strconv.Atoi(r.URL.Query().Get("amount")); err != nil || amount > maxAmount {
		return http.StatusForbidden, object{"allowed": false}
	}
	return http.StatusOK, object{"allowed": true}
}

func (s *services) freeze(r request) (int, any) {
	id := s.newID()
	s.freezes[id] = r.body.Amount
	return http.StatusCreated, object{"id": id}
}

func (s *services) unfreeze(r request) (int, any) {
	delete(s.freezes, r.PathValue("id"))
	return http.StatusOK, object{}
}

func (s *services) book(r request) (int, any) {
	if s.fault == hotelRefuses {
		return http.StatusConflict, object{"error": "no room is free"}
	}
	b := booking{s.newID(), r.body.Reference}
	s.bookings[b.ID] = b
	if s.fault == hotelBooksAndFails && !s.hotelFailed {
		s.hotelFailed = true
		return http.StatusBadGateway, object{"error": "bad gateway"}
	}
	return http.StatusCreated, b
}

func (s *services) findBookings(r request) (int, any) {
	items := []booking{}
	for _, b := range s.bookings {
		if b.Reference == r.URL.Query().Get("reference") {
			items = append(items, b)
		}
	}
	return http.StatusOK, object{"items": items}
}

func (s *services) cancel(r request) (int, any) {
	delete(s.bookings, r.PathValue("id"))
	return http.StatusOK, object{}
}

// charge charges a card that ends in 0504, but responds with a timeout.
func (s *services) charge(r request) (int, any) {
	if id := "ch_" + s.newID(); !strings.HasSuffix(r.body.Card, "0504") {
		return http.StatusCreated, object{"id": id, "status": "succeeded"}
	}
	return http.StatusGatewayTimeout, object{"error": "the card network did not answer in time"}
}

// refund refuses the first undo of a charge, so that the console has a stuck run to show.
func (s *services) refund(r request) (int, any) {
	if s.fault != modelRewords && !s.refundRefused {
		s.refundRefused = true
		return http.StatusForbidden, object{"error": "refunds are locked while the day is closed"}
	}
	s.refunds = append(s.refunds, r.body.Amount)
	return http.StatusCreated, object{"id": "re_" + s.newID()}
}

func (s *services) mail(request) (int, any) {
	s.mails++
	return http.StatusCreated, object{"id": s.newID()}
}
