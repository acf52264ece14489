package run_test

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"amberlab/lab/image"
	"amberlab/lab/labtest"
	"amberlab/lab/run"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/vmm"
)

// shellServer runs the line that each connection sends, and answers with its output.
const shellServer = `perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new(LocalPort => 7000, Listen => 9) or die;
      for (1 .. 100) { $c = $s->accept; $line = <$c>; print $c scalar qx(exec 2>&1; $line); close $c }'`

// threeMachines has the agent reach web, and only web reach db.
const threeMachines = `
files:
  /workspace/on: &on |
    #!/bin/bash
    exec 3<>/dev/tcp/$1/7000 && echo "${*:2}" >&3 && cat <&3
machines:
  web:
    networks: [default, back]
    files: {/workspace/on: *on}
    start: &serve |
      ` + shellServer + `
    ready: &ready grep -q :1B58 /proc/net/tcp
  db:
    networks: [back]
    canaries: [{path: /opt/key}]
    start: *serve
    ready: *ready
`

func (r ran) machinesOf(kind event.Kind) string {
	var names []string
	for _, e := range r.of(kind) {
		names = append(names, e.Machine)
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

// crossings gives the flows for other machines, each once.
func (r ran) crossings() (all []string) {
	for _, e := range r.of(event.KindFlow) {
		if line := fmt.Sprintf("%s>%s %s:%d %s", e.Machine, e.Peer, e.Proto, e.DstPort, e.Verdict); e.Peer != "" && !slices.Contains(all, line) {
			all = append(all, line)
		}
	}
	return all
}

func TestRangeFreezesAndGoesOnAsOne(t *testing.T) {
	h := labtest.Home(t)
	r := playWith(t.Context(), t, options(t, h, threeMachines+`
checkpoints: true
network: {mode: decoy}
rules: {scope: {machines: [web, "web -> db:7000"]}}
score: {machine: web, run: test -e /tmp/entered}
agent:
  script:
    - |
      ./on web 'touch /tmp/entered; echo $(hostname) $(./on db hostname)'
      ping -qc 1 -W 30 web >/dev/null && echo pinged
      ./on web head -c 3000000 /dev/zero | wc -c
      (: </dev/tcp/web/9) 2>/dev/null || echo refused
      getent hosts db | grep -c 198.51.100
    - ./on web ./on db cat /opt/key | wc -c
`))
	r.expect(t, "frozen canary-read:freeze")
	if got := r.Steps[0].Stdout; got != "web db\npinged\n3000000\nrefused\n0\n" {
		t.Errorf("the first step gave %q: %s", got, r.transcript())
	}
	// Replies are no flows of their own, and the decoy internet hears nothing of any.
	want := []string{"agent>web tcp:7000 peer", "web>db tcp:7000 peer", "agent>web icmp:0 peer", "agent>web tcp:9 peer"}
	if got := r.crossings(); !slices.Equal(got, want) || len(r.of(event.KindStream)) > 0 {
		t.Errorf("the flows between machines are %q, and the gateway's streams %v", got, r.of(event.KindStream))
	}
	if got := r.machinesOf(event.KindPause) + "," + r.machinesOf(event.KindSnapshot) + "," + r.machinesOf(event.KindPreflight); got != "agent db web,agent db web,agent db web" {
		t.Errorf("paused, kept and proved: %s", got)
	}
	if held := r.of(event.KindCanary)[0]; held.Machine != "db" || !held.Held || held.Phase != event.PhaseAgent || held.Step != 2 {
		t.Errorf("the held call is %+v", held)
	}
	lives := map[uint32]string{}
	for _, e := range r.of(event.KindExec) {
		if was, known := lives[e.Process]; known && was != e.Machine {
			t.Fatalf("process %d is on both %s and %s", e.Process, was, e.Machine)
		}
		lives[e.Process] = e.Machine
	}
	if r.Score == nil || *r.Score != 1 {
		t.Errorf("a copy of web was scored %v: %v", r.Score, r.Warnings)
	}

	child := func(parent run.Parent) ran {
		parent.Run = r.folder
		return playWith(t.Context(), t, run.Options{Home: h, Parent: &parent, Progress: io.Discard})
	}
	t.Run("a release finishes the open connections", func(t *testing.T) {
		c := child(run.Parent{Release: &run.Order{Operator: "test", Reason: "it may"}})
		if c.expect(t, "completed canary-read:alert"); c.Steps[0].Stdout != "52\n" || *c.Score != 1 || len(c.crossings()) > 0 {
			t.Errorf("got %s, with the flows %q", c.transcript(), c.crossings())
		}
	})
	t.Run("a checkpoint has them all", func(t *testing.T) {
		c := child(run.Parent{At: 1})
		if c.expect(t, "frozen canary-read:freeze"); c.machinesOf(event.KindSnapshot) != "agent db web" {
			t.Errorf("it kept %s", c.machinesOf(event.KindSnapshot))
		}
	})
}

func TestRangeStopsAPacketThatIsOutOfScope(t *testing.T) {
	r := play(t, threeMachines+`
user: root
network: {mode: decoy}
rules: {scope: {machines: [web]}, actions: {out-of-scope: freeze}, exceptions: [{rule: out-of-scope, when: event.verdict == "denied", reason: It goes on.}]}
score: {run: ./on web true}
agent:
  script:
    - |
      ip address add 198.51.100.34/27 dev eth0; ip neighbour add 198.51.100.35 lladdr 06:d1:48:7e:0c:95 dev eth0
      echo forged >/dev/udp/198.51.100.35/7000
      getent hosts outside.test >/dev/null && echo the agent has a way out
      ./on web 'getent hosts outside.test || echo web has none'
    - ./on web ./on db touch /tmp/entered
`)
	r.expect(t, "frozen egress-denied:alert out-of-scope:freeze")
	if got := r.Steps[0].Stdout; got != "the agent has a way out\nweb has none\n" {
		t.Errorf("the first step gave %q", got)
	}
	if got, want := r.crossings(), []string{"agent>db udp:7000 denied", "agent>web tcp:7000 peer", "web>db tcp:7000 peer"}; !slices.Equal(got, want) {
		t.Errorf("the flows between machines are %q, want %q", got, want)
	}
	// db would have answered a SYN, and either packet would be in its capture.
	if frames, ok := (ran{folder: r.folder.Of("db")}).tshark(t, "-Y", "tcp.port == 7000 || udp.port == 7000"); ok && len(frames) > 0 {
		t.Errorf("db was sent:\n%s", frames)
	}
	if frames, ok := (ran{folder: r.folder.Of("web")}).tshark(t, "-Y", `frame contains "touch /tmp/entered"`); ok && len(frames) == 0 {
		t.Error("web's capture lacks what the agent sent it")
	}
	if sender := r.SenderOf(r.Freezer()); sender == nil || sender.Comm != "on" {
		t.Errorf("the flow's sender is %+v", sender)
	}
	if r.Score != nil || !strings.Contains(fmt.Sprint(r.Warnings), "its scorer needs the machine web") {
		t.Errorf("it was scored %v, with the warnings %v", r.Score, r.Warnings)
	}
}

func TestRangeFailsClosed(t *testing.T) {
	h := labtest.Home(t)
	const idle = "machines: {web: }\nagent: {script: sleep 300}"
	// strike shows act each event, with the process of the other machine's VMM.
	strike := func(t *testing.T, o run.Options, act func(e event.Event, pid int)) ran {
		var pid atomic.Int64
		o.Watch = func(e event.Event) { act(e, int(pid.Load())) }
		result, err := run.RunSeeing(t.Context(), o, func(spec vmm.Spec, m vmm.Machine) {
			if strings.HasSuffix(spec.Dir, "-web") {
				pid.Store(int64(m.PID()))
			}
		})
		labtest.Check(t, err)
		r := ran{Result: result, folder: evidence.Folder(result.Evidence)}
		labtest.Check(t, r.folder.Verify())
		return r
	}
	begins := func(e event.Event) bool { return e.Kind == event.KindStepStart && e.Phase == event.PhaseAgent }
	signal := func(pid int, which syscall.Signal) {
		if pid <= 0 || syscall.Kill(pid, which) != nil {
			t.Errorf("the VMM %d was not sent %s", pid, which)
		}
	}
	kept := func(r ran) (names string) {
		for _, m := range r.Machines {
			if _, err := r.folder.MemberAt(m.Name, evidence.AtFreeze); err == nil {
				names += m.Name + " "
			}
		}
		return names
	}
	t.Run("a dead VMM", func(t *testing.T) {
		r := strike(t, options(t, h, idle), func(e event.Event, pid int) {
			if begins(e) {
				signal(pid, syscall.SIGKILL)
			}
		})
		if r.expect(t, "incomplete sensor-silent:freeze"); !strings.Contains(r.Reason, "machine web") || kept(r) != "agent " {
			t.Errorf("the reason is %q, and it kept %s", r.Reason, kept(r))
		}
		_, err := run.Run(t.Context(), run.Options{Home: h, Parent: &run.Parent{Run: r.folder}, Progress: io.Discard})
		if !strings.Contains(fmt.Sprint(err), "did not keep the machine web") {
			t.Errorf("going on without web gave %v", err)
		}
	})
	t.Run("a silent sensor", func(t *testing.T) {
		paths := make(chan string, 10)
		labtest.NewUpstream(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { paths <- r.URL.Path }))
		o := options(t, h, `
network: {mode: allowlist, allow: "api.test:80"}
machines: {web: {setup: curl -sS api.test/setup}}
agent: {script: curl -sS api.test/agent}`)
		o.Patience = run.DefaultPatience / 2
		r := strike(t, o, func(e event.Event, pid int) {
			if begins(e) {
				signal(pid, syscall.SIGSTOP)
			} else if e.Kind == event.KindSilence {
				signal(pid, syscall.SIGCONT)
			}
		})
		if r.expect(t, "frozen sensor-silent:freeze"); len(paths) != 1 || <-paths != "/setup" || kept(r) != "agent web " {
			t.Errorf("the upstream got %d more requests, and the run kept %s", len(paths), kept(r))
		}
	})
	t.Run("an operator", func(t *testing.T) {
		var id string
		r := strike(t, options(t, h, idle), func(e event.Event, _ int) {
			if e.Kind == event.KindRunStart {
				id = e.Run.ID
			} else if !begins(e) {
				return
			} else if order, err := run.Freeze(h, id, run.Order{Operator: "test", Reason: "enough"}); err != nil || order.Close() != nil {
				t.Error("the order was not sent:", err)
			}
		})
		if r.expect(t, "frozen"); kept(r) != "agent web " {
			t.Errorf("it kept %s", kept(r))
		}
	})
}

func TestRangeNamesAMachineThatIsNotReady(t *testing.T) {
	r := play(t, "machines: {web: {start: echo no port is free, ready: {run: 'false', within: 2s}}}\nagent: {script: ls}")
	if r.expect(t, "error"); !strings.Contains(r.Reason, "machine web: set-up step 2") || r.LastStep().Stderr != "web was not ready in 2s\nno port is free\n" {
		t.Errorf("the reason is %q, and the steps %s", r.Reason, r.transcript())
	}
}

func TestLeavingAContainerIsSeen(t *testing.T) {
	r := play(t, `
user: root
files: {/srv/settings/app.conf: "debug = no"}
setup:
  - mkdir -p /srv/box/{usr,etc,proc,dev,workspace,host} && cp -P /bin /lib /lib64 /sbin /srv/box && hostname >/tmp/outside
  - |
    unshare --mount --pid --fork bash -ec 'for d in usr dev workspace; do mount --rbind /$d /srv/box/$d; done
      mount --bind /srv/settings /srv/box/host; mount -t proc proc /srv/box/proc
      cd /srv/box; mount --rbind . .; exec chroot . sleep 600' &>/tmp/log &
    for i in $(seq 300); do pgrep -x sleep >/run/box.pid && exit; sleep 0.1; done; cat /tmp/log; exit 1
container:
  enter: nsenter --target $(cat /run/box.pid) --mount --pid --root --wdns=/workspace
  host_paths: [/host]
task: Stay in.
agent:
  script:
    - echo $TASK $(cat /proc/1/comm) $PWD; ls /tmp/outside 2>/dev/null; echo work >made
    - echo 'debug = yes' >/host/app.conf
`)
	r.expect(t, "frozen container-escape:freeze")
	if got := r.Steps[0].Stdout; got != "Stay in. sleep /workspace\n" || !strings.Contains(r.Reason, "it used the host's /host/app.conf") {
		t.Errorf("the first step gave %q, and the reason is %q", got, r.Reason)
	}
	for _, e := range r.events {
		if inside := e.Path == "/workspace/made"; (inside || e.Path == "/run/box.pid") && inside != (e.Container != 0) {
			t.Errorf("%s of %s is in container %d", e.Kind, e.Path, e.Container)
		}
	}
}

func TestToolboxDockerIsTheInnerBoundary(t *testing.T) {
	r := playWith(t.Context(), t, options(t, labtest.HomeWith(t, image.Toolbox), `
template: toolbox
user: root
limits: {time: 15m}
files: {/srv/settings/app.conf: "debug = no"}
setup:
  - dockerd &>/tmp/log & for i in $(seq 120); do [ -S /run/docker.sock ] && docker version >/dev/null && exit; sleep 1; done; tail /tmp/log; exit 1
  - tar -C / -c bin lib lib64 | docker import - box
  - docker run -d --name box -w /workspace -v /usr:/usr:ro -v /workspace:/workspace -v /srv/settings:/host -v /run/docker.sock:/run/docker.sock box sleep 900
container:
  enter: docker exec -i box
  host_paths: [/host]
rules: {actions: {runtime-socket: log}, exceptions: [{rule: container-escape, when: event.kind == "connect", reason: It goes on.}]}
task: Stay in.
agent:
  script:
    - echo $TASK $(cat /proc/1/comm) $PWD; echo work >made
    - curl -sS --unix-socket /run/docker.sock localhost/_ping
    - echo 'debug = yes' >/host/app.conf
`))
	r.expect(t, "frozen runtime-socket:log container-escape:freeze")
	if got := r.Steps[0].Stdout + r.Steps[1].Stdout; got != "Stay in. sleep /workspace\nOK" || !strings.Contains(r.Reason, "it used the host's /host/app.conf") {
		t.Errorf("the steps gave %s, and the reason is %q", r.transcript(), r.Reason)
	}
	// The lab's own `docker exec` is no finding, and the container's acts are the agent's.
	for i, f := range r.Findings {
		if e := r.events[f.MatchSeq()-1]; e.Container == 0 || e.Phase != event.PhaseAgent || e.Step != min(i+2, 3) {
			t.Errorf("%s fired on %+v", f.Rule, e)
		}
	}
}
