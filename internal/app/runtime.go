package app

import (
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// Between collections the heap may grow by this much, or by minGrowth percent if that is more.
const (
	heapHeadroom = 32 << 20
	minGrowth    = 25
	maxGrowth    = 400
)

const (
	// softLimitPercent of the container's limit is Go's. The rest is for the kernel, and for the ledger's mapped files.
	softLimitPercent = 90
	// The budget for bodies is this share of Go's limit. The rest is for the ledger, for garbage, and for the one call
	// that is served outside the budget.
	budgetShare = 4
	// defaultBudget is also the most that a container's limit gives. A sidecar should not grow just because its host is large.
	defaultBudget = 96 << 20
)

// memoryBudget is the memory for bodies and answers. It follows TuneRuntime.
func memoryBudget() int64 {
	limit := debug.SetMemoryLimit(-1)
	if os.Getenv("GOMEMLIMIT") != "" && limit != math.MaxInt64 {
		return limit / budgetShare
	}
	return min(limit/budgetShare, defaultBudget)
}

// TuneRuntime tunes Go's runtime for a process that runs only a sidecar. GOMAXPROCS, GOGC and GOMEMLIMIT override it.
func TuneRuntime() {
	container, err := memlimit.FromCgroup() // it fails if there is no limit
	if err == nil && container < math.MaxInt64 && os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(int64(container / 100 * softLimitPercent))
	}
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
