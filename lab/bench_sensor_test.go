package lab_test

import (
	"math"
	"slices"
	"testing"
	"time"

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
	buildSwaps   = 4
	buildsInTurn = 25
)

// BenchmarkSensorOnABuild compares a build under the default sensor and the pack's
// tripwires with one under no sensor, and with one under no sensor and strace -f.
//
// The host's speed drifts by more than the target in the seconds that detaching
// takes. So two copies of one guest take turns, build by build, and only one
// has its sensor. They swap parts, so that neither's luck counts.
func BenchmarkSensorOnABuild(b *testing.B) {
	scenario, err := scenarios.Parse("build.yaml", []byte("name: build\nagent: {script: [make]}"))
	labtest.Check(b, err)
	template, driver := labtest.TemplateOf(b, labtest.Home(b), image.Toolbox, scenario.Limits)
	lab := &labtest.Lab{Base: template.Base(driver), Template: template.Snapshot(), Limits: scenario.Limits}
	start := func() *labtest.Guest {
		g := lab.Start(b, scenario.Tripwires()...)
		labtest.Check(b, g.Envd.Enforce(b.Context()))
		labtest.Check(b, g.Envd.Plant(b.Context(), "agent", "/tmp/Makefile", 0o644, []byte(buildMakefile)))
		labtest.Check(b, g.Envd.Plant(b.Context(), "agent", "/tmp/part.c", 0o644, []byte(buildSource)))
		return g
	}
	watched, unwatched := start(), start()
	build := func(g *labtest.Guest, under string) time.Duration {
		began := time.Now()
		g.Shell(b, under+"make -sB")
		if g == watched {
			labtest.Check(b, g.Envd.Sync(b.Context()))
		}
		return time.Since(began)
	}
	build(watched, "")
	events := len(watched.Events())

	var bare, sensed, traced samples
	var costs, straceCosts []float64
	for range buildSwaps {
		watched, unwatched = unwatched, watched
		labtest.Check(b, watched.Envd.Sense(b.Context(), wire.SenseDefault))
		labtest.Check(b, unwatched.Envd.Sense(b.Context(), wire.SenseNothing))
		for range 2 { // The emulator translates the patched kernel anew.
			build(watched, "")
			build(unwatched, "")
		}
		var without, with time.Duration
		for turn := range buildsInTurn {
			if turn%2 == 0 {
				with, without = build(watched, ""), build(unwatched, "")
			} else {
				without, with = build(unwatched, ""), build(watched, "")
			}
			bare, sensed, costs = append(bare, without), append(sensed, with), append(costs, with.Seconds()/without.Seconds())
		}
		took := build(unwatched, "strace -f -o /tmp/trace ")
		traced, straceCosts = append(traced, took), append(straceCosts, took.Seconds()/without.Seconds())
	}
	bare.report(b, "none")
	sensed.report(b, "sensor")
	traced.report(b, "strace")
	slices.Sort(costs)
	slices.Sort(straceCosts)
	// The true median lies within about the root of their number of places from the middle, 19 times in 20.
	middle, doubt := len(costs)/2, int(math.Sqrt(float64(len(costs))))
	cost := costs[middle]
	b.ReportMetric(cost, "sensor/none")
	b.ReportMetric(straceCosts[len(straceCosts)/2], "strace/none")
	b.Logf("%d events a build; none %v, sensor %v, strace %v; the sensor's ratio is %.3f (%.3f to %.3f)",
		events, bare.median(), sensed.median(), traced.median(), cost, costs[middle-doubt], costs[middle+doubt])
	if cost > 1.05 {
		b.Errorf("the sensor costs %.1f%%, over its target of 5%%", (cost-1)*100)
	}
}
