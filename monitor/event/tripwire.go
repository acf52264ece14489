package event

// Tripwire is a check that the guest's kernel makes before an act has effect.
//
// Without a Rule it is a canary's: every opening of the file at Path for reading
// is a KindCanary event. It follows the inode, whatever name or link leads there.
//
// With a Rule, it has either a Path and an Access, or a Syscall, and makes
// KindTrip events. The Path need not exist, and covers all beneath it.
type Tripwire struct {
	Rule string `json:"rule,omitempty"`
	Path string `json:"path,omitempty"`
	// Access is "r" for opening to read or execute, "w" for any change, or "rw".
	Access  string `json:"access,omitempty"`
	Syscall string `json:"syscall,omitempty"`
	// Hold makes the kernel hold the call and stop the task. Deny makes it fail
	// the call. With neither, the call is only reported.
	Hold bool `json:"hold"`
	Deny bool `json:"deny,omitempty"`
}

// The bounds of a run's tripwires: their number, and a Path's depth and names.
const (
	MaxTripwires     = 1024
	MaxTripwireDepth = 15
	MaxTripwireName  = 62
)

// RuntimeSyscalls can have no Tripwire. Go's runtime makes them on the thread of
// envd that carries the workload's filter, and could then not answer for them.
var RuntimeSyscalls = []string{
	"clock_gettime", "futex", "getpid", "gettid", "madvise", "mmap", "munmap", "nanosleep", "rt_sigreturn", "sched_yield", "tgkill", "write",
}
