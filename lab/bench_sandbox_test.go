package lab_test

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	// A jail's keeper is a copy of this program, and should be as large as the command's.
	_ "amberlab/lab/cli"
	"amberlab/lab/image"
	"amberlab/lab/keys"
	"amberlab/lab/labtest"
	"amberlab/lab/sandbox"
	"amberlab/vmm/jail/keeper"
)

var crowd = flag.Int("sandboxes", 50, "how many sandboxes BenchmarkSpeed has at once")

const mib = 1 << 20

func (s *speed) host(b *testing.B, o sandbox.Options) *sandbox.Host {
	o.Home = s.home
	host, err := sandbox.Open(o)
	labtest.Check(b, err)
	b.Cleanup(host.Close)
	return host
}

// create returns a new sandbox once a first command has ended in it.
func create(b *testing.B, host *sandbox.Host, scenario string) *sandbox.Sandbox {
	box, err := host.Create(b.Context(), keys.Key{Name: "bench", Role: keys.Operator}, sandbox.Spec{Scenario: scenario, Lifetime: sandbox.Lifetime{TTL: 3600}})
	labtest.Check(b, err)
	command(b, box)
	return box
}

func command(b *testing.B, box *sandbox.Sandbox) {
	ctx := labtest.Context(b)
	_, out, err := box.Start(ctx, sandbox.Command{Args: shell("true").Args})
	labtest.Check(b, err)
	defer out.Close()
	for err == nil {
		_, err = out.Next(ctx)
	}
	if !errors.Is(err, io.EOF) || out.Exit().Status != 0 {
		b.Fatalf("a command ended with %+v: %v", out.Exit(), err)
	}
}

// failing makes each line of a log a failure.
type failing struct{ *testing.B }

func (f failing) Write(line []byte) (int, error) {
	f.Errorf("%s", line)
	return len(line), nil
}

// pool times a request for a sandbox to the end of its first command. The next spare
// is started meanwhile, as it would be for a client.
func (s *speed) pool(b *testing.B) {
	host := s.host(b, sandbox.Options{Warm: map[string]int{image.Base: 1}, Log: slog.New(slog.NewTextHandler(failing{b}, &slog.HandlerOptions{Level: slog.LevelWarn}))})
	full := func() {
		if labtest.Await(b, "a warm machine", func() bool { return b.Failed() || host.Spares(image.Base) == 1 }); host.Spares(image.Base) == 0 {
			b.FailNow()
		}
	}
	var warm, running samples
	others := rivals(b)
	full()
	for range *speedRounds {
		var box *sandbox.Sandbox
		warm.timed(func() { box = create(b, host, "") })
		full()
		for range 3 {
			command(b, box)
		}
		running.timed(func() { command(b, box) })
		labtest.Check(b, box.Delete(b.Context()))
		for _, r := range others {
			r.try(b)
		}
	}
	// Deferred, so that a missed target does not end the wait for a spare.
	var unrehearsed samples
	defer func() {
		const measure = "first command from the warm pool"
		s.compare(b, measure, warm, "a command in a running sandbox", running, 2)
		for _, r := range others {
			s.compare(b, measure, warm, r.name, r.took, 0)
		}
		if len(unrehearsed) > 1 {
			s.compare(b, "the same, with a canary", unrehearsed[1:], "a command in a running sandbox", running, 0)
		}
	}()

	// Only a plain spare has run a shell before. The first of these has the pool follow.
	const planted = "name: bench\ncanaries: [{path: /home/agent/.aws/credentials, kind: aws}]"
	for range 1 + (*speedRounds+3)/4 {
		var box *sandbox.Sandbox
		unrehearsed.timed(func() { box = create(b, host, planted) })
		labtest.Check(b, box.Delete(b.Context()))
		full()
	}
}

// burden is what sandboxes cost the host, apart from their VMMs' memory.
type burden struct {
	// memory is this process's anonymous memory after a collection, and keepers that of the jails' first processes.
	memory, keepers, disk, descriptors, goroutines float64
	// reserve is the room for one freeze, which they all share.
	reserve float64
}

func anonymous(process string) float64 {
	status, _ := os.ReadFile(process + "/status")
	_, rest, _ := strings.Cut(string(status), "RssAnon:")
	size, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
	kib, _ := strconv.ParseFloat(size, 64)
	return kib / 1024
}

// handles takes the least of several counts, since each sandbox's heartbeat comes and goes.
func handles(b *testing.B) (least burden) {
	for i := range 20 {
		open, err := os.ReadDir("/proc/self/fd")
		labtest.Check(b, err)
		now := burden{descriptors: float64(len(open)), goroutines: float64(runtime.NumGoroutine())}
		if i == 0 {
			least = now
		}
		least.descriptors, least.goroutines = min(least.descriptors, now.descriptors), min(least.goroutines, now.goroutines)
		time.Sleep(110 * time.Millisecond)
	}
	return least
}

func (s *speed) burden(b *testing.B) burden {
	// Counted first, since a finalizer would hide a leak.
	all := handles(b)
	runtime.GC() // a sync.Pool is emptied by the second
	debug.FreeOSMemory()
	all.memory = anonymous("/proc/self")
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		name, _ := os.ReadFile(process + "/cmdline")
		status, _ := os.ReadFile(process + "/status")
		if string(name) == keeper.Name+"\x00" && strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", os.Getpid())) {
			all.keepers += anonymous(process)
		}
	}
	for _, dir := range []string{"runs", "work", "sandboxes"} {
		_ = filepath.WalkDir(filepath.Join(string(s.home), dir), func(path string, _ fs.DirEntry, _ error) error {
			var stat syscall.Stat_t
			_ = syscall.Lstat(path, &stat) // a file that has gone takes nothing
			// Any other file with several names is a template's.
			if size := float64(stat.Blocks) * 512 / mib; strings.HasPrefix(filepath.Base(path), "reserve-") {
				all.reserve = size
			} else if stat.Nlink == 1 || stat.Mode&syscall.S_IFMT == syscall.S_IFDIR {
				all.disk += size
			}
			return nil
		})
	}
	return all
}

func (now burden) over(before burden, count int) burden {
	n := float64(count)
	return burden{
		(now.memory - before.memory) / n, (now.keepers - before.keepers) / n, (now.disk - before.disk) / n,
		(now.descriptors - before.descriptors) / n, (now.goroutines - before.goroutines) / n, now.reserve,
	}
}

// idle weighs sandboxes that have each run one command, and then what they leave behind.
func (s *speed) idle(b *testing.B) {
	const few, flat = 5, 1.5
	host := s.host(b, sandbox.Options{Most: max(few, *crowd), Memory: math.MaxInt64})
	labtest.Check(b, create(b, host, "").Delete(b.Context()))
	before := s.burden(b)
	var boxes []*sandbox.Sandbox
	var each []burden
	for _, count := range []int{few, max(few, *crowd)} {
		for len(boxes) < count {
			boxes = append(boxes, create(b, host, ""))
		}
		one, at := s.burden(b).over(before, count), fmt.Sprint(" per idle sandbox, at ", count)
		s.size(b, "MiB of supervisor memory"+at, one.memory+one.keepers, 5)
		s.size(b, "  of which in its jail's keeper", one.keepers, 0)
		s.size(b, "MiB of disk"+at, one.disk, 10)
		s.size(b, "descriptors"+at, one.descriptors, 0)
		s.size(b, "goroutines"+at, one.goroutines, 0)
		each = append(each, one)
	}
	s.size(b, "MiB of disk besides, held once for a freeze", each[1].reserve, 0)
	s.size(b, "memory for each, the larger number against the smaller", (each[1].memory+each[1].keepers)/(each[0].memory+each[0].keepers), flat)
	s.size(b, "descriptors, the same", each[1].descriptors/each[0].descriptors, flat)
	s.size(b, "goroutines, the same", each[1].goroutines/each[0].goroutines, flat)
	for _, box := range boxes {
		command(b, box)
		labtest.Check(b, box.Delete(b.Context()))
	}
	left := s.burden(b).over(before, len(boxes))
	// The runtime keeps the threads and stacks that it has grown to.
	s.size(b, "MiB of memory left by each that has ended", left.memory+left.keepers, 0.5)
	s.size(b, "descriptors, the same", left.descriptors, 0.01)
	s.size(b, "goroutines, the same", left.goroutines, 0.01)
}
