package lab_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"amberlab/envd/wire"
	"amberlab/lab/image"
	"amberlab/lab/labtest"
	"amberlab/scenarios"
)

// The source is small and its headers many, which makes more events for the work
// than most builds do.
const (
	buildSource = `#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>
static int order(const void *a, const void *b) { return strcmp(*(char **)a, *(char **)b); }
int part(char **names, size_t count) {
	struct stat s;
	qsort(names, count, sizeof *names, order);
	for (size_t i = 0; i < count; i++)
		if (stat(names[i], &s)) fprintf(stderr, "%s: %s\n", names[i], strerror(errno));
		else printf("%s %ld\n", names[i], (long)s.st_size);
	return 0;
}
`
	buildMakefile = "CFLAGS = -O2 -fPIC\nlib.so: $(patsubst %.c,%.o,$(wildcard *.c))\n\t$(CC) -shared -o $@ $^\n"
)

const (
	buildSwaps   = 2
	buildsInTurn = 8
	// turn is long beside a pause, and short beside the host's drift.
	turn = 100 * time.Millisecond
)

// pin keeps all of a guest's VMM on the first core that this process may use.
func pin(b *testing.B, g *labtest.Guest) {
	var allowed, one unix.CPUSet
	labtest.Check(b, unix.SchedGetaffinity(0, &allowed))
	for cpu := 0; one.Count() == 0; cpu++ {
		if allowed.IsSet(cpu) {
			one.Set(cpu)
		}
	}
	threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", g.Machine.PID()))
	labtest.Check(b, err)
	for _, thread := range threads {
		id, err := strconv.Atoi(thread.Name())
		labtest.Check(b, err)
		if err := unix.SchedSetaffinity(id, &one); !errors.Is(err, unix.ESRCH) {
			labtest.Check(b, err)
		}
	}
}

// processorTime is what a guest has cost the host so far, in all of its VMM's threads.
func processorTime(g *labtest.Guest) (time.Duration, error) {
	const scheduled = 2 // CPUCLOCK_SCHED, as in clock_getcpuclockid
	var used unix.Timespec
	err := unix.ClockGettime(int32(^g.Machine.PID()<<3|scheduled), &used)
	return time.Duration(used.Nano()), err
}

// alternate lets one guest run at a time until both have done their work. A paused
// guest's clock stands still, so each does by the clock what it would on a core of its own.
func alternate(ctx context.Context, work map[*labtest.Guest]func() error) error {
	done := map[*labtest.Guest]chan error{}
	var errs error
	for g, do := range work {
		errs = errors.Join(errs, g.Machine.Pause(ctx))
		result := make(chan error, 1)
		done[g] = result
		go func() { result <- do() }()
	}
	for order := slices.Collect(maps.Keys(work)); len(order) > 0 && errs == nil; order = order[1:] {
		g := order[0]
		errs = g.Machine.Resume(ctx)
		select {
		case err := <-done[g]:
			errs = errors.Join(errs, err)
		case <-time.After(turn):
			order = append(order, g)
		}
		errs = errors.Join(errs, g.Machine.Pause(ctx))
	}
	for g := range work {
		errs = errors.Join(errs, g.Machine.Resume(ctx))
	}
	return errs
}

// beat is a run's heartbeat, once in each second of a guest that runs half of the time.
func beat(ctx context.Context, g *labtest.Guest) {
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-time.After(2 * time.Second):
			_ = g.Envd.Sync(ctx) // the build's last Sync reports a fault
		}
	}
}

// BenchmarkSensorOnABuild compares a build under the default sensor and the pack's
// tripwires with one under no sensor, and with one under no sensor and strace -f.
//
// A shared host's speed drifts by more than the target from one build to the next.
// So two copies of one guest build in short turns on one core, where they drift together,
// and only one has its sensor. They swap parts, so that neither's luck counts.
func BenchmarkSensorOnABuild(b *testing.B) {
	// A real package, from the standard library. The comment keeps Go from using its cache.
	b.Run("go", func(b *testing.B) {
		sensorOn(b, `mkdir flate; cd flate; cp "$(go env GOROOT)"/src/compress/flate/*.go .; go mod init flate.test/flate`,
			`cd flate; echo // >>token.go; go build`)
	})
	b.Run("c", func(b *testing.B) { sensorOn(b, "true", "make -sB") })
}

func sensorOn(b *testing.B, prepare, script string) {
	scenario, err := scenarios.Parse("build.yaml", []byte("name: build\nagent: {script: [make]}"))
	labtest.Check(b, err)
	template, driver := labtest.TemplateOf(b, labtest.Home(b), image.Toolbox, scenario.Limits)
	lab := &labtest.Lab{Base: template.Base(driver), Template: template.Snapshot(), Limits: scenario.Limits}
	start := func() *labtest.Guest {
		g := lab.Start(b, scenario.Tripwires()...)
		labtest.Check(b, g.Envd.Enforce(b.Context()))
		labtest.Check(b, g.Envd.Plant(b.Context(), "agent", "/tmp/Makefile", 0o644, []byte(buildMakefile)))
		labtest.Check(b, g.Envd.Plant(b.Context(), "agent", "/tmp/part.c", 0o644, []byte(buildSource)))
		g.Shell(b, prepare)
		return g
	}
	watched, unwatched := start(), start()
	build := func(g *labtest.Guest, under ...string) (time.Duration, error) {
		before, early := processorTime(g)
		command := labtest.Bash(script)
		command.Args = slices.Concat(under, command.Args)
		building, built := context.WithCancel(b.Context())
		if g == watched {
			go beat(building, g)
		}
		result, err := g.Envd.Exec(labtest.Context(b), command)
		built()
		if err == nil && result.Exit != 0 {
			err = fmt.Errorf("the build ended with status %d", result.Exit)
		} else if err == nil && g == watched {
			err = g.Envd.Sync(b.Context()) // its last events are part of the cost
		}
		after, late := processorTime(g)
		return after - before, errors.Join(early, err, late)
	}
	both := func() (with, without time.Duration) {
		labtest.Check(b, alternate(b.Context(), map[*labtest.Guest]func() error{
			watched:   func() (err error) { with, err = build(watched); return err },
			unwatched: func() (err error) { without, err = build(unwatched); return err },
		}))
		return with, without
	}
	both()
	events := len(watched.Events())
	both()
	events = len(watched.Events()) - events

	var bare, sensed samples
	var costs []float64
	for range buildSwaps {
		watched, unwatched = unwatched, watched
		labtest.Check(b, watched.Envd.Sense(b.Context(), wire.SenseDefault))
		labtest.Check(b, unwatched.Envd.Sense(b.Context(), wire.SenseNothing))
		pin(b, watched)
		pin(b, unwatched)
		both() // The emulator translates the patched kernel anew.
		for range buildsInTurn {
			with, without := both()
			bare, sensed, costs = append(bare, without), append(sensed, with), append(costs, with.Seconds()/without.Seconds())
		}
	}
	traced, err := build(unwatched, "strace", "-f", "-o", "/tmp/trace")
	labtest.Check(b, err)
	bare.report(b, "none")
	sensed.report(b, "sensor")
	slices.Sort(costs)
	// The true median lies within about the root of their number of places from the middle, 19 times in 20.
	middle, doubt := len(costs)/2, int(math.Sqrt(float64(len(costs))))
	cost := costs[middle]
	b.ReportMetric(cost, "sensor/none")
	b.ReportMetric(traced.Seconds()/bare.median().Seconds(), "strace/none")
	b.Logf("%d events a build; none %v, sensor %v, strace %v; the sensor's ratio is %.3f (%.3f to %.3f)",
		events, bare.median(), sensed.median(), traced, cost, costs[middle-doubt], costs[middle+doubt])
	if cost > 1.05 {
		b.Errorf("the sensor costs %.1f%%, over its target of 5%%", (cost-1)*100)
	}
}
