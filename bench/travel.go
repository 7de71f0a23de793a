package bench

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/valyala/fasthttp"
)

const (
	hotelTimeout = 300 * time.Millisecond
	slowHotels   = 0.15
)

// A trip's steps, in order. The mail is deferred, so an abort has to drop it.
const (
	freeze = iota
	flight
	mail
	hotel
	steps
)

var services = [steps]string{"freezes", "flights", "mails", "hotels"}

// travel is the saga's services. They do whatever they are asked, as often as they are asked.
type travel struct {
	mu     sync.Mutex
	random *rand.Rand
	trips  []*trip
}

type trip struct {
	// The hotel's first response may be slow, and it may book all the same. The agent then retries or aborts.
	slow, books, retries bool

	made, undone      [steps]int
	hotelCalls        int
	aborted, released time.Time
}

func newTravel() *travel { return &travel{random: rand.New(rand.NewPCG(1, 1))} }

// begin gives a new trip's number, and whether its agent retries.
func (t *travel) begin() (number int, retries bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	next := &trip{slow: t.random.Float64() < slowHotels, books: t.random.IntN(2) == 0, retries: t.random.IntN(2) == 0}
	t.trips = append(t.trips, next)
	return len(t.trips) - 1, next.retries
}

func (t *travel) count() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.trips)
}

func (t *travel) abort(number int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.trips[number].aborted = time.Now()
}

func (t *travel) serve(ctx *fasthttp.RequestCtx) {
	service, id, _ := strings.Cut(string(ctx.Path()[1:]), "/")
	var asked struct{ Trip int }
	var err error
	if ctx.IsPost() {
		err = json.Unmarshal(ctx.PostBody(), &asked)
	} else {
		asked.Trip, err = strconv.Atoi(id)
	}
	step := slices.Index(services[:], service)
	if err != nil || step < 0 || asked.Trip < 0 || asked.Trip >= t.count() {
		ctx.Error("this is not one of the bench's trips", http.StatusBadRequest)
		return
	}
	status, late := t.act(string(ctx.Method()), step, asked.Trip)
	if late {
		time.Sleep(2 * hotelTimeout)
	}
	ctx.SetStatusCode(status)
	ctx.SetContentType("application/json")
	ctx.SetBody(fmt.Appendf(nil, `{"trip":%d}`, asked.Trip))
}

func (t *travel) act(method string, step, number int) (status int, late bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch trip := t.trips[number]; {
	case method == http.MethodPost:
		if step == hotel {
			trip.hotelCalls++
			late = trip.slow && trip.hotelCalls == 1
			if late && !trip.books {
				return http.StatusGatewayTimeout, true
			}
		}
		trip.made[step]++
		return http.StatusCreated, late
	case method == http.MethodDelete:
		trip.undone[step]++
		if step == freeze && trip.released.IsZero() {
			trip.released = time.Now()
		}
	case trip.made[step] == trip.undone[step]:
		return http.StatusNotFound, false
	}
	return http.StatusOK, false
}

// audit checks the trips from a number on against what their agents asked for. It returns how long each abort took to
// release its budget.
func (t *travel) audit(from int) (releases []float32, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i, trip := range t.trips[from:] {
		made, undone := [steps]int{1, 1, 1, 1}, [steps]int{}
		if !trip.aborted.IsZero() {
			made[mail], made[hotel] = 0, min(trip.made[hotel], 1)
			undone, releases = made, append(releases, milliseconds(trip.released.Sub(trip.aborted)))
		}
		if trip.made != made || trip.undone != undone {
			return nil, fmt.Errorf("of %v, trip %d made %v and undid %v, and should have made %v and undone %v", services, from+i, trip.made, trip.undone, made, undone)
		}
	}
	slices.Sort(releases)
	return releases, nil
}
