package cli_test

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"amberlab/lab/labtest"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
)

func TestServeFreezesAnothersRunAndSealsItsOwnOnSIGTERM(t *testing.T) {
	h := newHome(t)
	labtest.Loopback(t)
	local, _, _ := sleeper(t, h)
	policy, log := filepath.Join(string(h), "policy.yaml"), filepath.Join(t.TempDir(), "log")
	labtest.Check(t, os.WriteFile(policy, []byte("qemu: true\n"), 0o644))
	file, err := os.Create(log)
	labtest.Check(t, err)
	defer file.Close()
	server := amberlab(h, "serve", "--listen", "127.0.0.1:0")
	server.Stderr = file
	labtest.Check(t, server.Start())
	t.Cleanup(func() { _, _ = server.Process.Kill(), server.Wait() })
	var url string
	labtest.Await(t, "the server to listen", func() bool {
		url = regexp.MustCompile(`http://\S+\n`).FindString(read(log))
		return url != ""
	})

	// The key is made while the server runs.
	key := output(t, amberlab(h, "keys", "create", "--role", "operator", "--name", "on-call"))
	post := func(path, body string, want int) {
		t.Helper()
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, strings.TrimSpace(url)+"/api/v1"+path, strings.NewReader(body))
		labtest.Check(t, err)
		request.Header.Set("Authorization", "Bearer "+key)
		response, err := http.DefaultClient.Do(request)
		labtest.Check(t, err)
		defer response.Body.Close()
		if text, _ := io.ReadAll(response.Body); response.StatusCode != want {
			t.Fatalf("%s: %s: %s", path, response.Status, text)
		}
	}
	post("/runs/last/cancel", "", http.StatusConflict)
	post("/freeze", `{"reason": "a drill"}`, http.StatusOK)
	if by := local.result(t, 3).FrozenBy; by == nil || by.Operator != "on-call" {
		t.Errorf("it was frozen by %+v", by)
	}

	post("/runs", `{"scenario": "{name: served, agent: {script: sleep 600}}", "vmm": "`+labtest.VMM()+`"}`, http.StatusCreated)
	labtest.Check(t, errors.Join(server.Process.Signal(syscall.SIGTERM), server.Wait()))
	// No other command has run, which would have sealed it as recovered.
	runs, err := evidence.List(h.Runs())
	labtest.Check(t, errors.Join(err, runs[1].Verify()))
	if result, err := runs[1].Result(); err != nil || result.Outcome != event.OutcomeIncomplete || result.Recovered || result.Owner != "on-call" {
		t.Errorf("the server's run is %+v, %v", result, err)
	}
	if strings.Contains(read(log), key) {
		t.Error("the log holds the key")
	}
}

func TestAKilledServerLeavesNoSpareSandboxOrRange(t *testing.T) {
	s := newServed(t, "--warm", "base=1")
	var box struct{ ID, Outcome string }
	ask := func(method, path, body string) []byte {
		t.Helper()
		status, text := s.call(t, s.keys["researcher"], method, "/api/v1/sandboxes"+path, body)
		if status/100 != 2 {
			t.Fatalf("%s %s: %d: %s", method, path, status, text)
		}
		return []byte(text)
	}
	labtest.Check(t, json.Unmarshal(ask(http.MethodPost, "", `{"scenario": "{name: pair, machines: {target: {}}}"}`), &box))
	ask(http.MethodPost, "/"+box.ID+"/exec", `{"args": ["touch", "/tmp/answered"]}`)
	var vmms map[string][]string
	labtest.Await(t, "a spare beside the two machines", func() bool {
		vmms = map[string][]string{}
		lists, _ := filepath.Glob(filepath.Join(string(s.home), "work/*/vm*/cgroups"))
		for _, list := range lists {
			cgroups := strings.Split(read(list), "\n")
			if pid := read(filepath.Join(cgroups[0], "cgroup.procs")); pid != "" {
				vmms[pid] = cgroups
			}
		}
		return len(vmms) == 3
	})

	labtest.Check(t, s.process.Process.Kill())
	_ = s.process.Wait()
	for pid := range vmms {
		labtest.Await(t, "each VMM to die", func() bool { return state(pid) == "gone" })
	}

	s.start(t, "127.0.0.1:0")
	labtest.Check(t, json.Unmarshal(ask(http.MethodGet, "/"+box.ID, ""), &box))
	runs, err := evidence.List(s.home.Runs())
	if labtest.Check(t, err); len(runs) != 1 || box.Outcome != string(event.OutcomeIncomplete) {
		t.Fatalf("the sandbox is %q, and the runs are %v", box.Outcome, runs)
	}
	if labtest.Check(t, runs[0].Verify()); !strings.Contains(read(runs[0].Path(evidence.JournalFile)), `"path":"/tmp/answered"`) {
		t.Error("the journal lacks an act of a command that had been answered")
	}
	for pid, cgroups := range vmms {
		nothingIsLeft(t, s.home, pid, cgroups)
	}
}
