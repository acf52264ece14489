//go:build linux

package python_test

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"amberlab/lab/admission"
	"amberlab/lab/api"
	"amberlab/lab/api/apitest"
	"amberlab/lab/keys"
	"amberlab/lab/labtest"
)

func TestMain(m *testing.M) { os.Exit(labtest.Main(m)) }

// TestPython runs all of pytest in one process, since importing Inspect takes
// seconds. $PYTEST_ADDOPTS picks among its tests.
func TestPython(t *testing.T) {
	scratch := labtest.Dir(t)
	venv, err := filepath.Abs("../../bin/python")
	labtest.Check(t, err)
	if _, err := os.Stat(filepath.Join(venv, "installed")); err != nil {
		t.Fatalf("%v (run `make python`, as `make test` does)", err)
	}
	server := apitest.Start(t, api.Options{Home: labtest.Home(t), Policy: policy(t, scratch)})

	pytest := exec.CommandContext(t.Context(), filepath.Join(venv, "bin/pytest"), "--basetemp", filepath.Join(scratch, "tmp"), "--durations", "8")
	pytest.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	pytest.Stdout, pytest.Stderr = t.Output(), t.Output()
	pytest.Env = []string{
		"AMBERLAB_URL=" + server.URL, "AMBERLAB_KEY=" + server.Keys[keys.Researcher],
		"PATH=" + venv + "/bin:" + os.Getenv("PATH"), "HOME=" + scratch, "LANG=C.UTF-8",
		"HARBOR_TELEMETRY=0", "LITELLM_LOCAL_MODEL_COST_MAP=True",
		"PYTEST_ADDOPTS=" + os.Getenv("PYTEST_ADDOPTS"),
		// The tests run as root, and must leave none of root's files in the repository.
		"PYTHONPYCACHEPREFIX=" + cmp.Or(os.Getenv("PYTHONPYCACHEPREFIX"), filepath.Join(scratch, "compiled")),
	}
	labtest.Check(t, pytest.Run())
}

// policy grants two hosts, which the tests only look up.
func policy(t *testing.T, dir string) *admission.Policy {
	t.Helper()
	path := filepath.Join(dir, "policy.yaml")
	labtest.Check(t, os.WriteFile(path, []byte("allow: [files.test, git.test]"), 0o644))
	p, err := admission.Load(path)
	labtest.Check(t, err)
	return p
}
