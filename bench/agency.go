package bench

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"
)

// agency is the upstream of the outage scenario. It can refuse connections and limit its rate. It recognises a repeated
// Idempotency-Key, and notes any other repeat and any request that comes out of order.
type agency struct {
	addr   string
	server *http.Server

	mu sync.Mutex
	// keys has the key of each request that was carried out, by its method and path.
	keys   map[string]string
	tally  agencyCounts
	broken error
	// At most limit requests are served in each second from since. served counts those of this second.
	limit, second, served int
	since                 time.Time
}

type agencyCounts struct {
	// ended counts the undos and the deferred sends that were carried out.
	ended, repeats, refused int
}

// predecessors has, for each undo and deferred send, the request of the same run that must have come before it.
var predecessors = map[string]string{
	"DELETE /bookings/": "POST /bookings/", "POST /refunds/": "DELETE /bookings/",
	"POST /receipts/": "", "POST /tickets/": "POST /receipts/",
}

func startAgency() (*agency, error) {
	a := &agency{addr: "127.0.0.1:0", keys: map[string]string{}}
	return a, a.listen()
}

// listen takes the same address each time.
func (a *agency) listen() error {
	listener, err := net.Listen("tcp", a.addr)
	if err != nil {
		return err
	}
	server := &http.Server{Handler: a, ReadHeaderTimeout: time.Minute}
	a.addr, a.server = listener.Addr().String(), server
	go func() { _ = server.Serve(listener) }() // a failure shows in the calls
	return nil
}

func (a *agency) stop() error { return a.server.Close() }

func (a *agency) limitTo(perSecond int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.limit, a.since = perSecond, time.Now()
}

func (a *agency) counts() agencyCounts {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.tally
}

func (a *agency) verify() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.broken
}

func (a *agency) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if second := int(time.Since(a.since).Seconds()); second != a.second {
		a.second, a.served = second, 0
	}
	a.served++
	if a.limit > 0 && a.served > a.limit {
		a.tally.refused++
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(http.StatusTooManyRequests)
		return
	}
	request, key := r.Method+" "+r.URL.Path, r.Header.Get("Idempotency-Key")
	split := strings.LastIndexByte(request, '/') + 1
	predecessor, isBackground := predecessors[request[:split]]
	_, inOrder := a.keys[predecessor+request[split:]]
	switch first, isRepeat := a.keys[request]; {
	case isRepeat && key != "" && key == first:
		a.tally.repeats++
	case isRepeat:
		a.broken = cmp.Or(a.broken, fmt.Errorf("%s took effect twice", request))
	case predecessor != "" && !inOrder:
		a.broken = cmp.Or(a.broken, fmt.Errorf("%s came before %s", request, predecessor+request[split:]))
	case isBackground:
		a.tally.ended++
	}
	a.keys[request] = key
}
