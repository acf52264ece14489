package lab_test

import (
	"fmt"
	"strings"
	"testing"

	"amberlab/lab/labtest"
	"amberlab/lab/run"
	"amberlab/monitor/event"
	"amberlab/monitor/index"
	"amberlab/monitor/index/indextest"
	"amberlab/scenarios"
)

const builds = `
name: builds
limits: {time: 20m}
files:
  /workspace/Makefile: |
    parts := $(patsubst %.c,%.o,$(wildcard part*.c))
    app: main.o libparts.a ; cc -o $@ $^
    libparts.a: $(parts) ; ar rcs $@ $^
  /workspace/main.c: "int part1(void); int main(void) { return !part1(); }"
agent:
  script:
    - |
      n=0
      for header in stdio stdlib string math time signal unistd fcntl pthread dirent netdb regex; do
        n=$((n + 1)); printf '#include <%s.h>\nint part%d(void) { return %d; }\n' $header $n $n >part$n.c
      done
      make -sj2 && ./app
    - cp -r /usr/lib/python3*/{json,email,logging} . && python3 -m compileall -q .
    - git init -q && git add . && git -c user.name=a -c user.email=a@git.test commit -qm built && tar czf /tmp/built.tgz .
`

// BenchmarkStoredSize records builds in a guest, and weighs all that ClickHouse keeps of that run.
func BenchmarkStoredSize(b *testing.B) {
	h := labtest.Home(b)
	scenario, err := scenarios.Parse("builds.yaml", []byte(builds))
	labtest.Check(b, err)
	result, err := run.Run(b.Context(), run.Options{Home: h, Scenario: scenario, VMM: labtest.VMM()})
	labtest.Check(b, err)
	if result.Outcome != event.OutcomeCompleted {
		b.Fatalf("the run is %s: %s", result.Outcome, result.Reason)
	}
	var out strings.Builder
	labtest.Check(b, index.Query(b.Context(), indextest.Config(b, string(h)), `
		SELECT (SELECT count() FROM events), (SELECT countIf(exit != 0) FROM events WHERE kind = 'step-end'), sum(bytes_on_disk)
		FROM system.parts WHERE active AND table IN ('events', 'findings', '_progress')`, index.FormatTSV, &out))
	var events, failed, size float64
	if _, err := fmt.Sscan(out.String(), &events, &failed, &size); err != nil || failed > 0 {
		b.Fatalf("%v steps failed (%v)", failed, err)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(events, "events")
	b.ReportMetric(size/events, "bytes/event")
	if size/events > 40 {
		b.Errorf("an event takes %.1f bytes, and the target is 40", size/events)
	}
}
