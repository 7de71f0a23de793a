package upstream

import (
	"sync"
	"syscall"
	"time"
)

const watchInterval = time.Second

// watch passes a caller's hang-up on. Without it, a long poll or a quiet stream that nobody waits
// for would hold two connections for good, and keep its upstream working. It polls, because a read
// would take bytes of the caller's next request.
type watch struct {
	mu           sync.Mutex
	timer        *time.Timer
	stopped, cut bool
}

func (x *exchange) watchCaller(caller syscall.Conn) *watch {
	w := &watch{}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer = time.AfterFunc(watchInterval, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		// A caller may send a request and leave at once, and that request must still arrive whole.
		written := x.written == nil || len(x.written) > 0
		switch {
		case w.stopped:
		case written && hasHungUp(caller):
			w.cut = true
			_ = x.conn.Close()
		default:
			w.timer.Reset(watchInterval)
		}
	})
	return w
}

// stop reports whether the watch has closed the upstream's connection. From now on it will not.
func (w *watch) stop() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopped = true
	w.timer.Stop()
	return w.cut
}
