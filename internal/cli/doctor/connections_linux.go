package doctor

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
)

const samplePeriod = 20 * time.Millisecond

// watchConnections samples the TCP connections of a process and its descendants, until stop is
// called. It misses one that opens and closes between two samples, and any that /proc hides.
func watchConnections(pid int, found func(peer netip.AddrPort)) (stop func()) {
	w := watcher{root: pid, seen: map[uint64]bool{}, found: found}
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for {
			w.sample()
			select {
			case <-stopping:
				return
			case <-time.After(samplePeriod):
			}
		}
	}()
	return func() {
		close(stopping)
		<-stopped
	}
}

type watcher struct {
	root  int
	seen  map[uint64]bool // sockets whose peer is known, by inode
	found func(netip.AddrPort)
}

// sample ignores errors, since processes and sockets come and go under it.
func (w watcher) sample() {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return
	}
	sockets := w.newSockets(proc)
	if len(sockets) == 0 {
		return
	}
	v4, _ := proc.NetTCP()  //nolint:staticcheck // its replacement uses netlink, which many containers block
	v6, _ := proc.NetTCP6() //nolint:staticcheck // as above
	for _, line := range slices.Concat(v4, v6) {
		if address, ok := netip.AddrFromSlice(line.RemAddr); ok && sockets[line.Inode] && line.RemPort != 0 {
			w.seen[line.Inode] = true
			w.found(netip.AddrPortFrom(address.Unmap(), uint16(line.RemPort)))
		}
	}
}

func (w watcher) newSockets(proc procfs.FS) map[uint64]bool {
	all, _ := proc.AllProcs()
	children := map[int][]int{}
	for _, p := range all {
		if stat, err := p.Stat(); err == nil {
			children[stat.PPID] = append(children[stat.PPID], p.PID)
		}
	}
	sockets := map[uint64]bool{}
	for queue := []int{w.root}; len(queue) > 0; queue = queue[1:] {
		pid := queue[0]
		queue = append(queue, children[pid]...)
		delete(children, pid)
		p, err := proc.Proc(pid)
		if err != nil {
			continue
		}
		targets, _ := p.FileDescriptorTargets()
		for _, target := range targets {
			number, isSocket := strings.CutPrefix(strings.TrimSuffix(target, "]"), "socket:[")
			if inode, err := strconv.ParseUint(number, 10, 64); isSocket && err == nil && !w.seen[inode] {
				sockets[inode] = true
			}
		}
	}
	return sockets
}
