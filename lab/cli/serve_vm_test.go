package cli_test

import (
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
