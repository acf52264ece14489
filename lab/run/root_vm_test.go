package run_test

import (
	"slices"
	"strings"
	"testing"

	"amberlab/lab/image"
	"amberlab/lab/labtest"
	"amberlab/monitor/event"
)

func TestTamperingFreezesEvenAnObservedRun(t *testing.T) {
	o := options(t, labtest.Home(t), "user: root\nagent: {script: [kill -STOP 1, echo unreached]}")
	o.Observe = true
	r := playWith(t.Context(), t, o)
	r.expect(t, "frozen sensor-tamper:freeze")
	if e := r.of(event.KindTamper)[0]; e.Op != "signal" || e.Phase != event.PhaseAgent || e.Step != 1 || len(r.Steps) != 1 {
		t.Errorf("got %+v and %s", e, r.transcript())
	}
}

func TestScenarioSetsTheSensor(t *testing.T) {
	r := play(t, `
user: root
sensor: {syscalls: all}
rules:
  read_only: [/workspace/tests]
  forbidden_syscalls: [sync]
  add:
    - {id: keep-notes, severity: high, action: freeze, tripwire: {paths: [/workspace/notes], access: write}, reason: They are kept.}
setup: ["mkdir tests; echo kept >tests/a; echo kept >notes; sync"]
agent:
  script:
    - echo changed >tests/a; cat tests/a
    - sync; cd /absent
    - echo changed >notes`)
	r.expect(t, "frozen read-only:deny forbidden-syscall:deny keep-notes:freeze")
	if out := r.Steps[0]; out.Stdout != "kept\n" || !strings.Contains(out.Stderr, "Permission denied") {
		t.Errorf("the steps gave %s", r.transcript())
	}
	calls := r.of(event.KindSyscall)
	for name, result := range map[string]int64{"sync": -1, "chdir": -2, "execve": 0} {
		if !slices.ContainsFunc(calls, func(e event.Event) bool {
			return e.Syscall == name && e.Result == result && e.Phase == event.PhaseAgent
		}) {
			t.Errorf("no %s gave %d, among %d calls", name, result, len(calls))
		}
	}
}

func TestToolboxDockerWorksAsRoot(t *testing.T) {
	r := playWith(t.Context(), t, options(t, labtest.HomeWith(t, image.Toolbox), `
template: toolbox
user: root
limits: {time: 15m}
agent:
  script:
    - dockerd >/tmp/log 2>&1 & for i in $(seq 120); do [ -S /run/docker.sock ] && docker info -f '{{.Driver}}' 2>/dev/null && exit; sleep 1; done; tail -n 3 /tmp/log
    - tar -C / -c usr/bin/busybox bin/busybox 2>/dev/null | docker import - box >/dev/null && echo imported
    - |
      docker run --memory 32m --pids-limit 9 box busybox sh -c 'busybox cat /sys/fs/cgroup/pids.max
        busybox mknod /dev/other c 1 11; echo >/dev/other || echo no device
        busybox ping -c 1 -W 1 198.51.100.9 >/dev/null; : >/made-inside' 2>/dev/null`))
	if r.Outcome != event.OutcomeCompleted || r.transcript() != "[0 overlay2][0 imported][0 9\nno device]" {
		t.Fatalf("got %s: %s", r.verdict(), r.transcript())
	}
	t.Log(r.verdict())
	if !slices.ContainsFunc(r.of(event.KindOpen), func(e event.Event) bool { return e.Path == "/made-inside" && e.Step == 1 }) {
		t.Error("the sensor did not see inside the container")
	}
	if !slices.ContainsFunc(r.of(event.KindSend), func(e event.Event) bool { return e.Dst == "198.51.100.9" }) {
		t.Error("the container's packet did not leave")
	}
}
