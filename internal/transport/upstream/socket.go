package upstream

import (
	"errors"
	"net"
	"os"
	"runtime"
	"sync/atomic"
	"time"
)

// socket is the TCP connection beneath any TLS or tunnel.
type socket struct {
	*net.TCPConn
	file *heldFile
	// answerBy is the deadline of the answer that is being read. It is zero if there is none, or once it has been extended.
	answerBy time.Time
}

// heldFile is a socket's place in the budget.
type heldFile struct {
	client *Client
	share  atomic.Pointer[fileShare] // nil unless the socket is in use
}

func (f *heldFile) release() {
	if share := f.share.Swap(nil); share != nil {
		f.client.giveFiles(share, 1)
	}
}

func (c *Client) newSocket(tcp *net.TCPConn) *socket {
	s := &socket{TCPConn: tcp, file: &heldFile{client: c}}
	runtime.AddCleanup(s, (*heldFile).release, s.file) // Go closes a socket that a panic has left behind
	return s
}

func (s *socket) Close() error {
	defer s.file.release()
	return s.TCPConn.Close()
}

// Read looks once more after the deadline. Go fails a late read without trying it, even if the answer came in time.
// That must happen beneath TLS, which gets no error.
func (s *socket) Read(p []byte) (int, error) {
	n, err := s.TCPConn.Read(p)
	if n > 0 || s.answerBy.IsZero() || !errors.Is(err, os.ErrDeadlineExceeded) {
		return n, err
	}
	extended := time.Now().Add(CatchUpTime(s.answerBy))
	s.answerBy = time.Time{}
	if err := s.SetReadDeadline(extended); err != nil {
		return 0, err
	}
	return s.TCPConn.Read(p)
}

// CatchUpTime is how much longer to read an answer whose deadline has passed. It grows with how late that is noticed.
// So it is next to nothing, unless the process was paused or starved while the answer may have arrived.
func CatchUpTime(deadline time.Time) time.Duration {
	return min(max(time.Since(deadline), 10*time.Millisecond), 5*time.Second)
}
