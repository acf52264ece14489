package fleet

import (
	"fmt"
	"runtime"
	"sync"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"amberlab/lab/template"
	"amberlab/scenarios"
)

// overhead is allowed for each machine's VMM, gateway and recorder.
const overhead = 128 << 20

func memoryOf(limits scenarios.Limits) int64 { return template.ShapeFor(limits).Memory + overhead }

// DefaultMemory is nine tenths of the host's.
func DefaultMemory() int64 {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info) // fails only for a bad address
	return int64(info.Totalram) * int64(info.Unit) / 10 * 9
}

// DefaultSlots is a run for each CPU, or as many of the default size as fit in memory.
func DefaultSlots(memory int64) int {
	return max(1, min(runtime.NumCPU(), int(memory/memoryOf(scenarios.Limits{CPUs: 1, Memory: 512 << 20}))))
}

// room counts on every guest to use all of its memory, since a hostile one can.
type room struct {
	mu          sync.Mutex
	total, used int64
}

// take returns an error that names only sizes.
func (r *room) take(s *scenarios.Scenario) (free func(), err error) {
	var need int64
	for _, m := range s.AllMachines() {
		need += memoryOf(m.Limits)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if need > r.total {
		return nil, fmt.Errorf("has %s of memory in all, and the run needs %s", humanize.IBytes(uint64(r.total)), humanize.IBytes(uint64(need)))
	} else if r.used+need > r.total {
		return nil, fmt.Errorf("does not have %s of memory free for now", humanize.IBytes(uint64(need)))
	}
	r.used += need
	return sync.OnceFunc(func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.used -= need
	}), nil
}
