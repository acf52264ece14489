package chdb

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
)

// almighty gives the engine's user every right, over the whole file system.
const almighty = `<clickhouse>
  <memory_worker_use_cgroup>false</memory_worker_use_cgroup>
  <user_files_path>/</user_files_path><user_scripts_path>/</user_scripts_path>
</clickhouse>`

func startEngine(t *testing.T, launch Launch) *Process {
	t.Helper()
	if testing.Short() {
		t.Skip("needs the ClickHouse engine")
	}
	data, err := os.Open(t.TempDir())
	must(t, err)
	defer data.Close()
	launch.Config = almighty
	p, err := spawn(filepath.Join(cmp.Or(os.Getenv("AMBERLAB_HOME"), "/var/lib/amberlab"), "engine"), data, launch)
	must(t, err)
	t.Cleanup(p.Kill)
	must(t, p.Unconfined)
	return p
}

// reach has an engine with no other guard try each way out, on decoys, and returns those that worked.
func reach(t *testing.T, p *Process) (worked []string) {
	// Open to every user, so that more than the engine's uid is tested.
	dir, err := os.MkdirTemp("", "decoys")
	must(t, err)
	defer os.RemoveAll(dir)
	at := func(name string) string { return filepath.Join(dir, name) }
	must(t, errors.Join(os.Chmod(dir, 0o777), os.WriteFile(at("secret"), []byte("decoy"), 0o644),
		os.WriteFile(at("program"), []byte("#!/bin/sh\necho decoy\n"), 0o755)))
	var requests atomic.Int32
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		_, _ = io.WriteString(w, "decoy")
	}))
	defer site.Close()

	for _, way := range [][2]string{
		{"read", "SELECT file('" + at("secret") + "')"},
		{"climb", "SELECT * FROM file('../../../../../.." + at("secret") + "', LineAsString)"},
		{"proc", fmt.Sprintf("SELECT file('/proc/%d/root%s')", os.Getpid(), at("secret"))},
		{"write", "SELECT 1 INTO OUTFILE '" + at("written") + "'"},
		{"connect", "SELECT * FROM url('" + site.URL + "', LineAsString) SETTINGS http_max_tries = 1"},
		{"run", "SELECT * FROM executable('" + at("program")[1:] + "', LineAsString, 'line String')"},
	} {
		session, err := p.Connect()
		must(t, err)
		result, err := session.Query([]byte(way[1]), "TSV")
		if session.Close(); errors.Is(err, ErrGone) {
			t.Fatalf("%s: %v", way[0], err)
		}
		t.Logf("%s: %.200v", way[0], err)
		if strings.Contains(string(result), "decoy") || os.Remove(at("written")) == nil || requests.Swap(0) > 0 {
			worked = append(worked, way[0])
		}
	}
	return worked
}

func TestConfinement(t *testing.T) {
	t.Setenv("DECOY_SECRET", "decoy")
	p := startEngine(t, Launch{})
	if worked := reach(t, p); worked != nil {
		t.Errorf("the engine could %q", worked)
	}
	if os.Geteuid() != 0 {
		return // the rest is hidden from us
	}
	process := fmt.Sprint("/proc/", p.child.Pid)
	threads, err := filepath.Glob(process + "/task/*/status")
	must(t, err)
	for _, thread := range threads {
		status, err := os.ReadFile(thread)
		for _, want := range []string{"Uid:" + strings.Repeat(fmt.Sprint("\t", engineUID), 4), "Seccomp:\t2", "NoNewPrivs:\t1", "CapPrm:\t0000000000000000"} {
			if err == nil && !strings.Contains(string(status), want) { // else it has ended
				t.Fatalf("%s lacks %q", thread, want)
			}
		}
	}
	if environment, err := os.ReadFile(process + "/environ"); err != nil || len(threads) < 2 || strings.Contains(string(environment), "DECOY") {
		t.Errorf("it has %d threads and the environment %q (%v)", len(threads), environment, err)
	}

	t.Run("without_root", func(t *testing.T) {
		home, err := os.MkdirTemp("", "unprivileged")
		must(t, err)
		defer os.RemoveAll(home)
		program, err := os.ReadFile(os.Args[0])
		must(t, errors.Join(err, os.Chmod(home, 0o777), os.WriteFile(filepath.Join(home, "test"), program, 0o755)))
		again := exec.Command(filepath.Join(home, "test"), "-test.run=^TestConfinement$")
		again.Dir, again.Env = home, append(os.Environ(), "TMPDIR="+home)
		again.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
		switch out, err := again.CombinedOutput(); {
		case strings.Contains(string(out), "allow user namespaces"):
			t.Skip("needs user namespaces")
		case errors.Is(err, os.ErrPermission), strings.Contains(string(out), "permission denied"):
			t.Skip("needs a home and a TMPDIR that any user can reach")
		case err != nil:
			t.Errorf("%v\n%s", err, out)
		}
	})
}

func TestEveryWayOutWorksWithoutConfinement(t *testing.T) {
	if worked := strings.Join(reach(t, startEngine(t, Launch{Loose: true})), " "); worked != "read climb proc write connect run" {
		t.Errorf("only %q worked, so TestConfinement proves nothing of the rest", worked)
	}
}
