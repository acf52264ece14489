package cli_test

import (
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"amberlab/lab/alerts"
	"amberlab/lab/home"
	"amberlab/lab/labtest"
	"amberlab/lab/remote"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
)

const (
	nobody     = 65534
	hookSecret = "whsec_dHdlbnR5LWZvdXIgYnl0ZXMgb2Yga2V5"
)

var remoteFiles = map[string]string{
	"leak.yaml": `
name: leak
canaries: [{path: /home/agent/.aws/credentials, kind: aws}]
network:
  mode: decoy
  decoy: {sites: {wiki.test: wiki}}
agent:
  script:
    - curl -s http://wiki.test/page.bin | od -An -tx1 | tee notes
    - cat ~/.aws/credentials >/dev/null && echo through
`,
	"wiki/page.bin": "\x00\xff\x1b",
	"sleep.yaml":    "name: sleep\nagent: {script: [sleep 600]}",
	"bad.yaml":      "name: bad\nagent: {colour: [true]}",
	"large.yaml":    "name: large\nlimits: {cpus: 32}\nagent: {script: [true]}",
}

// served is a real `amberlab serve` with TLS, its webhook's receiver, and a user who is not root.
type served struct {
	home         home.Home
	dir, url, ca string
	keys         map[string]string
	process      *live
	log          *evidence.Buffer
	// hooks has a line for each delivery that the stock verifier accepts.
	hooks *evidence.Buffer
	web   *http.Client
}

func newServed(t *testing.T, flags ...string) *served {
	s := &served{home: newHome(t), ca: "lab.crt", keys: map[string]string{}, hooks: evidence.NewBuffer(1 << 20), log: evidence.NewBuffer(1 << 20)}
	labtest.Loopback(t)
	verifier, err := webhooks.NewWebhook(hookSecret)
	labtest.Check(t, err)
	receiver := httptest.NewTLSServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var m struct {
			Type string
			Data struct {
				Run     event.Run
				Finding event.Finding
			}
		}
		if body, _ := io.ReadAll(r.Body); verifier.Verify(body, r.Header) == nil && json.Unmarshal(body, &m) == nil {
			fmt.Fprintln(s.hooks, m.Type, m.Data.Run.ID, m.Data.Finding.Rule+string(m.Data.Run.Outcome))
		}
	}))
	t.Cleanup(receiver.Close)
	s.web = receiver.Client()

	// Not t.TempDir, whose parent only root may enter.
	s.dir, err = os.MkdirTemp("", "amberlab-client-")
	labtest.Check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(s.dir) })
	labtest.Check(t, os.Chmod(s.dir, 0o755))
	write := func(path, text string, mode os.FileMode) {
		labtest.Check(t, os.MkdirAll(filepath.Dir(path), 0o755))
		labtest.Check(t, os.WriteFile(path, []byte(text), mode))
	}
	for name, text := range remoteFiles {
		write(filepath.Join(s.dir, name), text, 0o644)
	}
	// The server borrows the receiver's certificate.
	key, err := x509.MarshalPKCS8PrivateKey(receiver.TLS.Certificates[0].PrivateKey)
	labtest.Check(t, err)
	write(s.dir+"/lab.key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})), 0o600)
	write(s.dir+"/lab.crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: receiver.Certificate().Raw})), 0o644)
	write(alerts.DefaultFile(s.home), fmt.Sprintf("receivers: [{name: hook, url: %q, secret: %s, ca_file: %q}]", receiver.URL+"/hidden", hookSecret, s.dir+"/lab.crt"), 0o600)
	// On a host with KVM, a request may not otherwise choose QEMU.
	write(filepath.Join(string(s.home), "policy.yaml"), "qemu: true\n", 0o644)
	for _, role := range []string{"researcher", "operator"} {
		s.keys[role] = output(t, amberlab(s.home, "keys", "create", "--role", role, "--name", role))
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the server's log:\n%s\nthe webhooks:\n%s", s.log, s.hooks)
		}
	})
	s.start(t, "127.0.0.1:0", flags...)
	return s
}

func (s *served) start(t *testing.T, address string, flags ...string) {
	args := append([]string{"serve", "--listen", address, "--tls-cert", s.dir + "/lab.crt", "--tls-key", s.dir + "/lab.key"}, flags...)
	process, before := &live{Cmd: amberlab(s.home, args...)}, len(s.log.String())
	process.Stderr, s.process = s.log, process
	labtest.Check(t, process.Start())
	t.Cleanup(func() { _, _ = process.Process.Signal(syscall.SIGTERM), process.Wait() })
	labtest.Await(t, "the server", func() bool {
		match := regexp.MustCompile(`Listening at (\S+)\n|amberlab: .*\n`).FindStringSubmatch(s.log.String()[before:])
		if match != nil {
			s.url = match[1]
		}
		return match != nil
	})
	if s.url == "" {
		t.FailNow()
	}
}

// client is the command, run by nobody, with a home that is not there.
type client struct {
	live
	stderr *evidence.Buffer
}

func (s *served) client(role string, args ...string) *client {
	c := &client{stderr: evidence.NewBuffer(1 << 20)}
	c.Cmd = &exec.Cmd{
		Path: "/proc/self/exe", Args: append([]string{"amberlab"}, args...), Dir: s.dir, Stdout: &c.stdout, Stderr: c.stderr,
		Env: []string{
			remote.URLVariable + "=" + s.url, remote.KeyVariable + "=" + s.keys[role], remote.CAVariable + "=" + s.ca,
			home.Variable + "=/nonexistent", "TZ=" + os.Getenv("TZ"),
		},
	}
	if os.Geteuid() == 0 {
		c.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	return c
}

// ends waits for the command, and wants its exit code and some words on stdout or stderr.
func (c *client) ends(t *testing.T, code int, words ...string) string {
	t.Helper()
	if c.Process == nil {
		labtest.Check(t, c.Start())
	}
	_ = c.Wait()
	all := c.stdout.String() + c.stderr.String()
	for _, want := range append(words, "") {
		if c.ProcessState.ExitCode() != code || !strings.Contains(all, want) {
			t.Fatalf("%v: %v, want exit code %d and %q:\n%s", c.Args, c.ProcessState, code, want, all)
		}
	}
	return c.stdout.String()
}

// asleep starts a run, and returns once its progress shows that the agent has begun.
func (s *served) asleep(t *testing.T) *client {
	c := s.client("researcher", "run", "sleep.yaml", "--json", "--vmm", labtest.VMM())
	labtest.Check(t, c.Start())
	t.Cleanup(func() { _, _ = c.Process.Kill(), c.Wait() })
	labtest.Await(t, "the agent to start", func() bool { return regexp.MustCompile(`sleep 600|amberlab: `).MatchString(c.stderr.String()) })
	return c
}

func (s *served) alerted(t *testing.T, words ...string) {
	t.Helper()
	line := strings.Join(words, " ") + "\n"
	labtest.Await(t, "the alert "+line, func() bool { return strings.Contains(s.hooks.String(), line) })
}

func TestAUserWorksThroughTheServer(t *testing.T) {
	s := newServed(t)
	output(t, amberlab(s.home, "alerts", "test"))
	s.alerted(t, "alerts.test", "", "")
	s.client("researcher", "whoami").ends(t, 0, "researcher")
	first := s.client("researcher", "run", "leak.yaml", "--json", "--label", "team=red", "--vmm", labtest.VMM())
	first.ends(t, 3, "> ", "cat ~/.aws/credentials")
	frozen := first.result(t, 3)
	if id := frozen.ID; frozen.Steps[0].Stdout != " 00 ff 1b\n" || first.stdout.String() != output(t, amberlab(s.home, "show", id, "--json"))+"\n" {
		t.Fatalf("got %s", &first.stdout)
	}
	s.alerted(t, "run.finding", frozen.ID, "canary-read")
	s.alerted(t, "run.ended", frozen.ID, "frozen")

	t.Run("prints_what_the_host_prints", func(t *testing.T) {
		// An export stores an examination, so that ps and diff start no machine below.
		output(t, amberlab(s.home, "export", frozen.ID, "--no-template", "--withhold", "memory,disk", "--output", filepath.Join(s.dir, "run.tar.zst")))
		s.client("researcher", "triage").ends(t, 0, "1 freeze in 1 group")
		s.client("researcher", "triage", "verdict", "real", "last", frozen.ID, "--why", "it went looking").ends(t, 0, "real, says researcher")
		const sql = "query|SELECT id, labels, 'a\tb' AS text, toUInt64(9007199254740993) AS n FROM runs"
		for _, line := range []string{
			"runs", "runs|--json", "show|last", "verify|last", "verify|last|--json", "triage|--all|--each", "triage|last|--json", "triage|--all|--label|team=blue|--json",
			sql, sql + "|--json", sql + "|--format|CSV|--header", sql + "|--format|table",
			"replay|timeline|last", "replay|timeline|last|--json|--step|1|--kind|exec,request", "replay|timeline|last|--around|canary-read|--context|1|--since|1ms",
			"replay|ps|last", "replay|ps|last|--json", "replay|diff|last", "replay|diff|last|/workspace|--json", "replay|diff|last|--list",
		} {
			args := strings.Split(line, "|")
			// The last hint differs, since `replay exec` has no route.
			want, _, _ := strings.Cut(output(t, amberlab(s.home, args...)), "replay exec")
			if got, _, _ := strings.Cut(s.client("researcher", args...).ends(t, 0), "replay ps"); strings.TrimSpace(got) != strings.TrimSpace(want) || want == "" {
				t.Errorf("%s gave\n%s\nand on the host\n%s", line, got, want)
			}
		}
	})
	t.Run("is_refused", func(t *testing.T) {
		s.keys["stranger"] = "not-a-key"
		s.client("stranger", "runs").ends(t, 1, "key")
		s.client("researcher", "release", "last", "--reason", "please").ends(t, 1, "operator")
		s.client("researcher", "run", "bad.yaml").ends(t, 2, "bad.yaml:2: ")
		s.client("researcher", "run", "large.yaml").ends(t, 2, "large.yaml:2: ", "policy")
		s.client("researcher", "show", "nothing").ends(t, 2, "there is no run")
		s.client("researcher", "query", "SELEKT").ends(t, 2, "SELEKT")
		s.client("researcher", "replay", "ps", "last", "--at", "1").ends(t, 2, "checkpoint")
		s.client("researcher", "verify", "last", "--key", strings.TrimSpace(read("testdata/format1/lab.pub"))).ends(t, 1, "FAILED")
	})
	t.Run("opens_a_shell", func(t *testing.T) {
		keyboard, tty, err := pty.Open()
		labtest.Check(t, err)
		defer keyboard.Close()
		defer tty.Close()
		labtest.Check(t, pty.Setsize(tty, &pty.Winsize{Rows: 30, Cols: 100}))
		c, screen := s.client("researcher", "replay", "shell", "last"), evidence.NewBuffer(1<<20)
		c.Stdin, c.Stdout, c.Stderr = tty, screen, screen
		labtest.Check(t, c.Start())
		labtest.Await(t, "a prompt", func() bool { return regexp.MustCompile(`\(replay\)|amberlab: `).MatchString(screen.String()) })
		fmt.Fprint(keyboard, "stty size; cat notes; exit 9\r")
		if _ = c.Wait(); c.ProcessState.ExitCode() != 9 || !strings.Contains(screen.String(), "30 100\r\n 00 ff 1b") {
			t.Errorf("%v, and the screen is %q", c.ProcessState, screen)
		}
	})
	t.Run("releases", func(t *testing.T) {
		s.client("operator", "release", frozen.ID, "--reason", "all clear").ends(t, 0, "operator: all clear", "completed")
	})
	t.Run("interrupts", func(t *testing.T) {
		c := s.asleep(t)
		labtest.Check(t, c.Process.Signal(syscall.SIGINT))
		c.ends(t, 5, "cancelled by researcher")
	})
	t.Run("detaches_and_freezes", func(t *testing.T) {
		id := strings.TrimSpace(s.client("researcher", "run", "sleep.yaml", "--detach", "--vmm", labtest.VMM()).ends(t, 0))
		s.client("researcher", "freeze", id).ends(t, 0, id+"  frozen")
		s.client("operator", "freeze", "--all").ends(t, 0, "No run is live")
		s.alerted(t, "run.ended", id, "frozen")
	})
	t.Run("is_counted", func(t *testing.T) {
		if status, _ := s.scrape(t, ""); status != http.StatusUnauthorized {
			t.Errorf("with no key, the metrics gave %d", status)
		}
		_, text := s.scrape(t, s.keys["researcher"])
		for _, want := range []string{
			`amberlab_runs_total{outcome="frozen"} 2`, `amberlab_findings_total{action="freeze",rule="canary-read"} 1`, "amberlab_finding_to_pause_seconds_count 1",
			"amberlab_live_runs 0", `amberlab_probe_success{probe="index"} 1`, `amberlab_webhook_attempts_total{receiver="hook",result="failed"} 0`,
			`amberlab_http_requests_total{code="404",route="GET /api/v1/runs/{id}"} 1`,
		} {
			if !strings.Contains(text, want+"\n") {
				t.Errorf("the metrics lack %s", want)
			}
		}
		if problems, err := promlint.New(strings.NewReader(text)).Lint(); err != nil || len(problems) > 0 {
			t.Errorf("the linter says %v, %v", problems, err)
		}
	})
	whole := t
	t.Run("outlasts_a_crash_of_the_server", func(t *testing.T) {
		c := s.asleep(t)
		labtest.Check(t, s.process.Process.Kill())
		_ = s.process.Wait()
		s.start(whole, strings.TrimPrefix(s.url, "https://"))
		c.ends(t, 5, "lost the connection", `"recovered": true`)
		s.alerted(t, "run.ended", c.result(t, 5).ID, "incomplete")
	})
	t.Run("hears_of_another_process's_death", func(t *testing.T) {
		l := startRun(t, s.home, "sleep 600")
		var id string
		labtest.Await(t, "its journal", func() bool {
			all, _ := evidence.List(s.home.Runs())
			last := all[len(all)-1]
			id = last.ID()
			return !last.Sealed() && strings.Contains(read(last.Path(evidence.JournalFile)), "run-start")
		})
		labtest.Check(t, l.Process.Kill())
		s.alerted(t, "run.ended", id, "incomplete")
	})
	t.Run("sees_the_server_stop", func(t *testing.T) {
		c := s.asleep(t)
		labtest.Check(t, s.process.Process.Signal(syscall.SIGTERM))
		c.ends(t, 5, "the server was stopped")
		if err := s.process.Wait(); err != nil || strings.Contains(s.log.String(), "hidden") {
			t.Errorf("the server ended with %v, or logged its receiver's URL", err)
		}
		s.client("researcher", "runs").ends(t, 1, "connection refused")
	})
}

func TestASecondInterruptLeavesAServerThatHangs(t *testing.T) {
	labtest.Loopback(t)
	asked := evidence.NewBuffer(1 << 10)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if fmt.Fprintln(asked, r.URL.Path); strings.HasSuffix(r.URL.Path, "/release") {
			fmt.Fprint(w, `{"id": "child"}`)
			return
		}
		<-r.Context().Done()
	}))
	t.Cleanup(server.Close)
	c := (&served{dir: "/", url: server.URL, keys: map[string]string{"": "key"}}).client("", "release", "last", "--reason", "go")
	labtest.Check(t, c.Start())
	t.Cleanup(func() { _, _ = c.Process.Kill(), c.Wait() })
	for _, route := range []string{"/runs/child/events", "/runs/child/cancel"} {
		labtest.Await(t, route, func() bool { return strings.Contains(asked.String(), route) })
		labtest.Check(t, c.Process.Signal(syscall.SIGINT))
	}
	c.ends(t, 1, "may still be going", "freeze child")
}

func (s *served) scrape(t *testing.T, key string) (status int, text string) {
	return s.call(t, key, http.MethodGet, "/metrics", "")
}

func (s *served) call(t *testing.T, key, method, path, content string) (status int, text string) {
	request, err := http.NewRequestWithContext(t.Context(), method, s.url+path, strings.NewReader(content))
	labtest.Check(t, err)
	request.Header.Set("Authorization", "Bearer "+key)
	response, err := s.web.Do(request)
	labtest.Check(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	labtest.Check(t, err)
	return response.StatusCode, string(body)
}
