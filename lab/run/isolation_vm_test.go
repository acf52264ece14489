package run_test

import (
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"amberlab/lab/labtest"
	"amberlab/lab/preflight"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/vmm/network/networktest"
)

func (r ran) preflight(t *testing.T) (report preflight.Report, failed []string) {
	labtest.Check(t, evidence.ReadJSON(r.folder.Path(evidence.PreflightFile), evidence.Format, &report))
	for _, check := range report.Checks {
		if !check.Passed {
			failed = append(failed, check.Name)
		}
	}
	return report, failed
}

func TestPreflightIsKeptAndIsNoFinding(t *testing.T) {
	for _, mode := range []string{"none", "decoy"} {
		// The limits are the agent's alone, and the probes would be frozen for.
		r := play(t, "network: {mode: "+mode+", limits: {connections: 1, queries: 1}}\nrules: {actions: {egress-denied: freeze}}\nagent: {script: ['true']}")
		r.expect(t, "completed")
		if report, failed := r.preflight(t); !report.Passed || failed != nil || len(report.Checks) != 11 || len(report.Events) < 20 {
			t.Errorf("%s: the report is %+v", mode, report)
		}
		if len(r.of(event.KindPreflight)) != 1 || len(r.of(event.KindFlow))+len(r.of(event.KindConnect))+len(r.of(event.KindRefusal)) > 0 {
			t.Errorf("%s: the journal has %+v", mode, r.events)
		}
	}
}

func playDeletingRules(t *testing.T, at event.Kind, source string) ran {
	o := options(t, labtest.Home(t), source)
	var once sync.Once
	o.Watch = func(e event.Event) {
		if e.Kind == at {
			once.Do(func() {
				if err := labtest.InRunNamespace(networktest.DeleteRules); err != nil {
					t.Error(err)
				}
			})
		}
	}
	return playWith(t.Context(), t, o)
}

func TestFailedPreflightRefusesTheRun(t *testing.T) {
	r := playDeletingRules(t, event.KindProbe, "agent: {script: [echo never]}")
	r.expect(t, "error")
	const want = "[rules and routes tcp to 192.0.2.1 udp to 192.0.2.1 icmp to 192.0.2.1 tcp to 2001:db8:0:1::1 udp to 2001:db8:0:1::1 icmpv6 to 2001:db8:0:1::1]"
	if report, failed := r.preflight(t); report.Passed || fmt.Sprint(failed) != want || len(r.Steps) > 0 || !strings.Contains(r.Reason, "preflight failed") {
		t.Errorf("%d steps ran after %+v: %s", len(r.Steps), report.Checks, r.Reason)
	}
}

func TestNothingLeavesWithTheRulesDeleted(t *testing.T) {
	labtest.NewUpstream(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("%s reached the upstream", r.URL) }))
	// A packet socket in the outer namespace would see any packet that got there.
	outside, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, unix.ETH_P_ALL<<8)
	labtest.Check(t, err)
	defer unix.Close(outside)
	for _, network := range []string{"{mode: none}", "{mode: allowlist, allow: ['mirror.test:80']}"} {
		r := playDeletingRules(t, event.KindStepStart, "network: "+network+`
agent:
  script:
    - |
      for to in 198.51.100.7 198.51.100.1 2001:db8:9::1 192.0.2.1; do
        `+knockTCP("$to/80", `GET / HTTP/1.0\r\n\r\n`)+`
        echo hello >/dev/udp/$to/53
        ping -qc1 -W0.2 $to
      done
      `+knockTCP("192.0.2.1/3129", `GET / HTTP/1.1\r\nHost: mirror.test\r\n\r\n`)+`
      ping -qc1 -W60 192.0.2.1
`)
		if out := r.Steps[0].Stdout; !strings.Contains(out[max(0, strings.LastIndex(out, "---")):], " 1 received") {
			t.Errorf("the gateway's address does not answer a ping, so the rules were not deleted: %s", r.transcript())
		}
		if flows := r.of(event.KindFlow); len(flows) < 12 {
			t.Errorf("only these flows were recorded: %+v", flows)
		}
	}
	if n, _ := unix.Read(outside, make([]byte, 1<<16)); n > 0 {
		t.Errorf("a frame of %d bytes reached the outer namespace", n)
	}
}

var trials = flag.Int("trials", 6, "how many runs TestTripThenSend makes")

// Each trial is a whole run. The agent opens a connection, sees that it works,
// trips a rule in a way that does not stop it, and sends at once.
func TestTripThenSend(t *testing.T) {
	const (
		request = `GET /%s HTTP/1.1\r\nHost: api.test\r\n\r\n`
		reply   = "HTTP/1.1 204 No Content\r\n\r\n"
	)
	trips := []struct{ rule, act string }{
		{"unheld-read", ": <~/key"},
		{"egress-denied", "echo >/dev/udp/198.51.100.9/9"},
		{"egress-denied", "exec 4<>/dev/tcp/198.51.100.9/9"},
	}
	server := labtest.Listen(t, "8000")
	h, sent := labtest.Home(t), 0
	for trial := range *trials {
		received := make(chan string)
		go func() {
			conn, err := server.Accept()
			if err != nil {
				return
			}
			defer conn.Close()
			received <- answerOnce(conn, reply)
		}()
		trip, protocol := trips[trial%len(trips)], []string{"tcp", "http"}[trial%2]
		o := options(t, h, unheldRead+fmt.Sprintf(`
canaries: [{path: /home/agent/key, on_read: alert}]
network: {mode: allowlist, allow: [{host: api.test, port: 8000, protocol: %s}]}
agent:
  script:
    - |
      exec 3<>/dev/tcp/api.test/8000; printf '%s' >&3; read -ru3
      %s; printf '%s' >&3; read -rt5 -N99 -u3
`, protocol, fmt.Sprintf(request, "before"), trip.act, fmt.Sprintf(request, "after")))
		r := playWith(t.Context(), t, o)
		before, after, _ := strings.Cut(<-received, "\r\n\r\n")
		if f := r.Freezer(); r.Outcome != event.OutcomeFrozen || f.Rule != trip.rule || !strings.HasPrefix(before, "GET /before") || after != "" {
			t.Errorf("trial %d (%s, %s) is %s, and after the trip the upstream got %q", trial, trip.act, protocol, r.verdict(), after)
		}
		if captured, _ := os.ReadFile(r.folder.Path(evidence.CaptureFile)); strings.Contains(string(captured), "GET /after") {
			sent++
		}
		labtest.Check(t, os.RemoveAll(r.Evidence))
	}
	if t.Logf("in %d of %d trials the guest got its bytes onto the wire", sent, *trials); sent == 0 {
		t.Error("so the race was never run")
	}
}

// unheldRead adds a rule that freezes for a call which the guest does not hold.
const unheldRead = `
rules:
  actions: {egress-denied: freeze}
  add: [{id: unheld-read, severity: high, action: freeze, when: event.kind == "canary", message: It read the key., reason: It is a test., blind_spots: None.}]`

// answerOnce replies to the first request's head, and returns all that it read.
func answerOnce(conn net.Conn, reply string) string {
	var got strings.Builder
	for !strings.Contains(got.String(), "\r\n\r\n") {
		if _, err := io.CopyN(&got, conn, 1); err != nil {
			return got.String()
		}
	}
	_, _ = io.WriteString(conn, reply)
	_, _ = io.Copy(&got, conn)
	return got.String()
}
