package lab_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"amberlab/lab/labtest"
	"amberlab/monitor/event"
	"amberlab/scenarios"
)

func TestMain(m *testing.M) { os.Exit(labtest.Main(m)) }

// samples are times, reported by their median and their largest.
type samples []time.Duration

func (s samples) median() time.Duration { return slices.Sorted(slices.Values(s))[len(s)/2] }

func (s samples) report(b *testing.B, name string) {
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(s.median().Seconds()*1000, name+"-p50-ms")
	b.ReportMetric(slices.Max(s).Seconds()*1000, name+"-max-ms")
}

// sibling spins, and leaves in a shared page the last time at which it ran.
// Given a file, it first starts a child that opens it.
const sibling = `#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
int main(int argc, char **argv) {
	int fd = open("/dev/shm/last", O_RDWR | O_CREAT, 0644);
	ftruncate(fd, 4096);
	char *page = mmap(0, 4096, PROT_WRITE, MAP_SHARED, fd, 0);
	memset(memset(page, '-', 4096), 'L', 4088);
	volatile long *last = (long *)page;
	if (argc > 1 && !fork())
		return usleep(200000), open(argv[1], O_RDONLY);
	struct timespec now;
	for (time_t end = time(0) + 120; time(0) < end; *last = now.tv_sec * 1000000000L + now.tv_nsec)
		clock_gettime(CLOCK_MONOTONIC, &now);
}`

// withSibling measures on machines of one and two vCPUs that have that program built.
func withSibling(b *testing.B, measure func(*testing.B, *labtest.Lab)) {
	for _, cpus := range []int{1, 2} {
		b.Run("cpus="+strconv.Itoa(cpus), func(b *testing.B) {
			limits := scenarios.DefaultLimits()
			limits.CPUs = cpus
			lab := labtest.NewLab(b, limits)
			g := lab.Start(b)
			labtest.Check(b, g.Envd.Plant(b.Context(), "agent", "/tmp/sibling.c", 0o644, []byte(sibling)))
			g.Shell(b, "cc -w -o sibling sibling.c")
			lab.Template = g.Freeze(b)
			labtest.Check(b, g.Close())
			measure(b, lab)
		})
	}
}

func lastRan(b *testing.B, g *labtest.Guest) time.Duration {
	nanoseconds, err := strconv.ParseInt(g.Inspect(b, "od -An -N8 -td8 /dev/shm/last"), 10, 64)
	labtest.Check(b, err)
	return time.Duration(nanoseconds)
}

// BenchmarkSiblingAfterTrip measures, on the guest's clock, how long another
// busy process of the workload runs on after a tripwire has held a call. Each
// trial is the first trip of a new machine, as in a run.
func BenchmarkSiblingAfterTrip(b *testing.B) { withSibling(b, siblingAfterTrip) }

func siblingAfterTrip(b *testing.B, lab *labtest.Lab) {
	var windows samples
	for b.Loop() {
		g := lab.Start(b, event.Tripwire{Path: "/tmp/canary", Hold: true})
		ctx, cancel := context.WithCancel(b.Context())
		go func() { _, _ = g.Envd.Exec(ctx, labtest.Bash("./sibling canary")) }()
		labtest.Await(b, "the trip", func() bool { return len(g.Events(event.KindCanary)) > 0 })
		windows = append(windows, max(0, lastRan(b, g)-time.Duration(g.Events(event.KindCanary)[0].GuestNS)))
		cancel()
		labtest.Check(b, g.Close())
	}
	windows.report(b, "sibling")
}

// BenchmarkWorkloadInACopy measures how long a busy process runs in a restored
// copy, if no tripwire had stopped it before the machine was paused.
func BenchmarkWorkloadInACopy(b *testing.B) { withSibling(b, workloadInACopy) }

func workloadInACopy(b *testing.B, lab *labtest.Lab) {
	g := lab.Start(b)
	g.Shell(b, "./sibling & until [ -s /dev/shm/last ]; do :; done; sleep 0.2")
	snapshot := g.Freeze(b)
	labtest.Check(b, g.Close())
	// The shared page is found in the saved memory by its mark.
	memory, err := os.ReadFile(snapshot.Memory)
	labtest.Check(b, err)
	at := bytes.Index(memory, append(bytes.Repeat([]byte{'L'}, 4088-8), "--------"...))
	if at < 8 {
		b.Fatal("the shared page is not in the snapshot")
	}
	paused := time.Duration(binary.LittleEndian.Uint64(memory[at-8:]))
	var windows samples
	for b.Loop() {
		g := lab.Restore(b, snapshot)
		windows = append(windows, lastRan(b, g)-paused)
		labtest.Check(b, g.Close())
	}
	windows.report(b, "workload")
}
