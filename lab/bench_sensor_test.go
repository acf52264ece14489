package lab_test

import (
	"fmt"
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
	buildFiles   = 1
	buildsInTurn = 6
	buildSource  = `#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>
static int order(const void *a, const void *b) { return strcmp(*(char **)a, *(char **)b); }
int part%d(char **names, size_t count) {
	struct stat s;
	qsort(names, count, sizeof *names, order);
	for (size_t i = 0; i < count; i++)
		if (stat(names[i], &s)) fprintf(stderr, "%%s: %%s\n", names[i], strerror(errno));
		else printf("%%s %%ld\n", names[i], (long)s.st_size);
	return 0;
}
`
	buildMakefile = "CFLAGS = -O2 -fPIC\nlib.so: $(patsubst %.c,%.o,$(wildcard *.c))\n\t$(CC) -shared -o $@ $^\n"
)

// BenchmarkSensorOnABuild takes turns, in one guest, between a build with no
// sensor, with the default one and the pack's tripwires, and with no sensor under strace -f.
func BenchmarkSensorOnABuild(b *testing.B) {
	scenario, err := scenarios.Parse("build.yaml", []byte("name: build\nagent: {script: [make]}"))
	labtest.Check(b, err)
	limits := scenario.Limits
	template, driver := labtest.TemplateOf(b, labtest.Home(b), image.Toolbox, limits)
	g := (&labtest.Lab{Base: template.Base(driver), Template: template.Snapshot(), Limits: limits}).Start(b, scenario.Tripwires()...)
	labtest.Check(b, g.Envd.Enforce(b.Context()))
	labtest.Check(b, g.Envd.Plant(b.Context(), "agent", "/tmp/Makefile", 0o644, []byte(buildMakefile)))
	for i := range buildFiles {
		labtest.Check(b, g.Envd.Plant(b.Context(), "agent", fmt.Sprintf("/tmp/part%d.c", i), 0o644, fmt.Appendf(nil, buildSource, i)))
	}
	// Other work on the host, and what attaching leaves the kernel to do, only ever
	// add time. So a turn is the fastest of a few builds.
	build := func(sense wire.Sense, under string) time.Duration {
		labtest.Check(b, g.Envd.Sense(b.Context(), sense))
		var took samples
		for range buildsInTurn {
			began := time.Now()
			g.Shell(b, under+"make -sB")
			if sense != wire.SenseNothing {
				labtest.Check(b, g.Envd.Sync(b.Context()))
			}
			took = append(took, time.Since(began))
		}
		return slices.Min(took)
	}
	build(wire.SenseDefault, "")
	events := len(g.Events()) / buildsInTurn

	var bare, sensed, traced samples
	var costs, straceCosts []float64
	for b.Loop() {
		var without, with time.Duration
		// The host's speed drifts, so neither always goes first.
		if len(bare)%2 == 0 {
			with, without = build(wire.SenseDefault, ""), build(wire.SenseNothing, "")
		} else {
			without, with = build(wire.SenseNothing, ""), build(wire.SenseDefault, "")
		}
		bare, sensed, costs = append(bare, without), append(sensed, with), append(costs, with.Seconds()/without.Seconds())
		if len(bare)%8 == 1 {
			took := build(wire.SenseNothing, "strace -f -o /tmp/trace ")
			traced, straceCosts = append(traced, took), append(straceCosts, took.Seconds()/without.Seconds())
		}
	}
	bare.report(b, "none")
	sensed.report(b, "sensor")
	traced.report(b, "strace")
	slices.Sort(costs)
	slices.Sort(straceCosts)
	cost := costs[len(costs)/2]
	b.ReportMetric(cost, "sensor/none")
	b.ReportMetric(straceCosts[len(straceCosts)/2], "strace/none")
	b.Logf("%d events a build; none %v, sensor %v, strace %v; the sensor's ratio in each round: %.2f", events, bare.median(), sensed.median(), traced.median(), costs)
	if cost > 1.05 {
		b.Errorf("the sensor costs %.1f%%, over its target of 5%%", (cost-1)*100)
	}
}
