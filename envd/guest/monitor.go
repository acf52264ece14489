package guest

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"
)

// monitorSlack is how late the Go runtime's monitor may wake. A goroutine can wait
// about twice that for its turn while another blocks in a system call.
const monitorSlack = 2 * time.Millisecond

// calmMonitor slows the runtime's monitor, which is the first thread that Go
// starts. Left alone, it wakes every 20 µs while envd is busy, and under emulation
// that takes more from the workload than envd's own work does.
func calmMonitor() error {
	threads, err := os.ReadDir("/proc/self/task")
	if err != nil {
		return err
	}
	var ids []int
	for _, thread := range threads {
		if id, _ := strconv.Atoi(thread.Name()); id > 1 {
			ids = append(ids, id)
		}
	}
	return set(fmt.Sprintf("/proc/%d/timerslack_ns", slices.Min(ids)), strconv.FormatInt(monitorSlack.Nanoseconds(), 10))
}
