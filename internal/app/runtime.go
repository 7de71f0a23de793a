package app

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// Between collections the heap may grow by this much, or by minGrowth percent if that is more.
const (
	heapHeadroom = 32 << 20
	minGrowth    = 25
	maxGrowth    = 400
)

// TuneRuntime tunes Go's runtime for a process that runs only a sidecar. GOMAXPROCS and GOGC override it.
func TuneRuntime() {
	// A thread that blocks on the disk keeps its Go processor for a while, and the committing goroutine must then get one back.
	// Every call waits for that. On a small machine it is a large share of the latency.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 2)
	}
	if os.Getenv("GOGC") == "" {
		paceCollector(struct{}{})
	}
}

// paceCollector runs after each collection. Most of the heap is bodies and Badger's buffers, which
// have no pointers and cost nothing to mark, so Go's rule of doubling the heap would only waste memory.
func paceCollector(struct{}) {
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/total:bytes"}}
	metrics.Read(sample)
	live, scanned := max(sample[0].Value.Uint64(), 1), sample[1].Value.Uint64()
	debug.SetGCPercent(int(min(max(100*max(heapHeadroom, scanned)/live, minGrowth), maxGrowth)))
	runtime.AddCleanup(new(*int), paceCollector, struct{}{})
}
