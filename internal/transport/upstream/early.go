package upstream

import (
	"errors"
	"os"
	"slices"
	"time"
)

// earlyDial is a connection that is made for a request which is about to be sent.
type earlyDial struct {
	// The other fields are set once done is closed.
	done  chan struct{}
	conn  *conn
	err   error
	ended time.Time
}

// earlyLasts is how long an early connection waits for its request.
const earlyLasts = time.Second

// Prepare begins to connect for a request, unless an idle connection will do. It does not block, and sends nothing of
// the request. The next Send to the same place takes the connection.
func (c *Client) Prepare(req Request) {
	if c.usesHTTP2(req) { // one connection serves many calls
		return
	}
	key := connKeyOf(req)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed || c.MayDial != nil && !c.MayDial(req.Origin) || c.hasIdle(key) {
		return
	}
	d := &earlyDial{done: make(chan struct{})}
	c.early[key] = append(c.early[key], d)
	go func() {
		d.conn, d.err = c.reuseOrDial(key, req, req.deadline())
		d.ended = time.Now()
		close(d.done)
		time.AfterFunc(earlyLasts, func() {
			if c.removeEarly(key, func(other *earlyDial) bool { return other == d }) != nil {
				d.discard()
			}
		})
	}()
}

// removeEarly takes the oldest dial that matches off the list, or returns nil.
func (c *Client) removeEarly(key connKey, matches func(*earlyDial) bool) *earlyDial {
	c.mu.Lock()
	defer c.mu.Unlock()
	dials := c.early[key]
	i := slices.IndexFunc(dials, matches)
	if i < 0 {
		return nil
	}
	d := dials[i]
	c.early[key] = slices.Delete(dials, i, i+1)
	if len(dials) == 1 {
		delete(c.early, key)
	}
	return d
}

// takeEarly waits for an early dial. It returns nothing if there is none, or if its result is out of date.
func (c *Client) takeEarly(key connKey, deadline time.Time) (*conn, error) {
	asked := time.Now()
	d := c.removeEarly(key, func(*earlyDial) bool { return true })
	if d == nil {
		return nil, nil
	}
	var late <-chan time.Time
	if !deadline.IsZero() {
		late = time.After(time.Until(deadline))
	}
	select {
	case <-d.done:
	case <-late:
		go d.discard()
		return nil, os.ErrDeadlineExceeded
	}
	if d.err != nil && d.ended.After(asked) || errors.Is(d.err, errOnlyHTTP2) {
		return nil, d.err
	}
	if d.err != nil || time.Since(d.ended) > earlyLasts || HasHungUp(d.conn.socket) || d.conn.SetDeadline(deadline) != nil {
		d.discard()
		return nil, nil
	}
	return d.conn, nil
}

func (d *earlyDial) discard() {
	<-d.done
	if d.err == nil {
		_ = d.conn.Close()
	}
}
