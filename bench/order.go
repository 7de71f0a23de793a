package bench

import (
	"bytes"
	"fmt"
	"strconv"
)

// An order's number has a fixed width, so that a caller makes its next request by changing the last in place.
const (
	orderField    = `{"order":`
	firstNumber   = 1_000_000_000
	numberWidth   = 10
	effectsPerRun = 4
)

// The upstream's paths. The sidecar has no route for the last.
const (
	ordersPath   = "/orders"
	undoablePath = "/undoable-orders"
	passedPath   = "/unguarded-orders"
)

// order is the bytes of a request, and the places in them that name its key and its run.
type order struct {
	request, body []byte
	keyAt, runAt  []int
}

func newOrder(to endpoint, s shape, batch string) *order {
	o, path := &order{}, ordersPath
	if to.passThrough {
		path = passedPath
	} else if s.inRun {
		path = undoablePath
	}
	o.request = fmt.Appendf(to.head("POST", path), "Content-Type: application/json\r\nContent-Length: %d\r\n", s.body)
	numbered := func(header string) int {
		o.request = fmt.Appendf(o.request, "%s: %s-%d\r\n", header, batch, firstNumber)
		return len(o.request) - numberWidth - len("\r\n")
	}
	if !s.derived {
		o.keyAt = append(o.keyAt, numbered("Idempotency-Key"))
	}
	if s.inRun { // the credential is kept for the undo
		o.runAt = append(o.runAt, numbered("Sidecar-Run"))
		o.request = append(o.request, "Authorization: Bearer bench\r\n"...)
	}
	o.request = append(o.request, "\r\n"...)
	o.keyAt = append(o.keyAt, len(o.request)+len(orderField))
	o.request = append(o.request, orderBody(batch, s.body)...)
	o.body = o.request[len(o.request)-s.body:]
	return o
}

// orderBody grows by items, not by padding, so that a large one is as much work to compare as real JSON.
func orderBody(batch string, size int) []byte {
	const (
		item = `,{"sku":"breakfast","quantity":6}`
		note = `],"note":"`
		end  = `"}`
	)
	body := fmt.Appendf(nil, `%s%d,"batch":%q,"customer":{"id":"cus_4821","email":"guest@example.com"},"currency":"EUR","amount":8500,`+
		`"items":[{"sku":"room-double","quantity":3}`, orderField, firstNumber, batch)
	body = append(body, bytes.Repeat([]byte(item), (size-len(body)-len(note+end))/len(item))...)
	body = append(body, note...)
	return append(append(body, bytes.Repeat([]byte("."), size-len(body)-len(end))...), end...)
}

// setKey rewrites the request in place for a key.
func (o *order) setKey(key int) {
	for _, at := range o.keyAt {
		strconv.AppendInt(o.request[at:at], int64(firstNumber+key), 10)
	}
	for _, at := range o.runAt {
		strconv.AppendInt(o.request[at:at], int64(firstNumber+key/effectsPerRun), 10)
	}
}

// keyOf reads the body, so that the count does not rest on how a proxy treats headers.
func keyOf(body []byte) (int, bool) {
	rest, ok := bytes.CutPrefix(body, []byte(orderField))
	if !ok || len(rest) < numberWidth {
		return 0, false
	}
	number, err := strconv.Atoi(string(rest[:numberWidth]))
	return number - firstNumber, err == nil
}
