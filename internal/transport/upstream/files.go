package upstream

import (
	"container/list"
	"errors"
	"time"
)

const (
	// dialFiles is what a dial can have open at once: two queries for a name, or a connection for each IP version.
	dialFiles = 2
	// An address gets another file only while it holds fewer than this many for each that is free. So one that hangs takes
	// three quarters of them, a second takes three quarters of the rest, and so on.
	heldPerFree = 3
)

var errNoFile = errors.New("no connection became free in time, and the limit on open files allows no more")

// fileBudget counts the open files of a client's connections. The client's mutex guards it.
type fileBudget struct {
	limit int
	// held is the files in use. Idle connections are not among them, since they are closed to make room.
	held      int
	byAddress map[string]*fileShare
	// queued has the shares for which a request waits.
	queued map[*fileShare]struct{}
}

// fileShare is one address's part of the budget.
type fileShare struct {
	address string
	held    int
	waiting list.List // of chan struct{}, which is closed once its files are granted
}

// SetFileLimit bounds the files that the client's connections have open. Under a lower limit, requests in progress go on.
func (c *Client) SetFileLimit(limit int) {
	c.mu.Lock()
	c.files.limit = limit
	c.files.grantWaiting()
	c.mu.Unlock()
	c.closeSurplusIdle()
}

// takeFiles waits for the files of one dial. The caller must give them back.
func (c *Client) takeFiles(address string, patience time.Duration) (*fileShare, error) {
	b := &c.files
	c.mu.Lock()
	defer c.mu.Unlock()
	share := b.byAddress[address]
	if share == nil {
		share = &fileShare{address: address}
		b.byAddress[address] = share
	}
	if share.waiting.Len() == 0 && b.allows(share) {
		b.change(share, dialFiles)
		return share, nil
	}
	granted, timer := make(chan struct{}), time.NewTimer(patience)
	defer timer.Stop()
	place := share.waiting.PushBack(granted)
	b.queued[share] = struct{}{}
	c.mu.Unlock()
	select {
	case <-granted:
	case <-timer.C:
	}
	c.mu.Lock()
	select {
	case <-granted:
		return share, nil
	default:
		share.waiting.Remove(place)
		b.change(share, 0)
		return nil, errNoFile
	}
}

func (c *Client) giveFiles(share *fileShare, count int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.files.change(share, -count)
	c.files.grantWaiting()
}

func (b *fileBudget) free() int { return max(b.limit-b.held, 0) }

func (b *fileBudget) allows(share *fileShare) bool {
	return b.free() >= dialFiles && share.held/heldPerFree < b.free()
}

// change also forgets a share that has become empty.
func (b *fileBudget) change(share *fileShare, files int) {
	b.held += files
	share.held += files
	if share.waiting.Len() == 0 {
		delete(b.queued, share)
		if share.held == 0 {
			delete(b.byAddress, share.address)
		}
	}
}

// grantWaiting serves first the address that holds the fewest files, and each address's requests in order.
func (b *fileBudget) grantWaiting() {
	for len(b.queued) > 0 {
		var least *fileShare
		for share := range b.queued {
			if least == nil || share.held < least.held {
				least = share
			}
		}
		if !b.allows(least) {
			return
		}
		close(least.waiting.Remove(least.waiting.Front()).(chan struct{}))
		b.change(least, dialFiles)
	}
}
