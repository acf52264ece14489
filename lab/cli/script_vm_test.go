package cli_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"amberlab/lab/cli"
	"amberlab/lab/home"
	"amberlab/lab/labtest"
	"amberlab/monitor/index"
)

type isolated struct{ m *testing.M }

func (i isolated) Run() int { return labtest.Main(i.m) }

func TestMain(m *testing.M) {
	testscript.Main(isolated{m}, map[string]func(){"amberlab": func() { os.Exit(cli.Main(os.Args[1:])) }})
}

// TestScripts needs no root and no VM.
func TestScripts(t *testing.T) {
	runScripts(t, "testdata/*.txtar", func(env *testscript.Env) home.Home { return home.Home(filepath.Join(env.WorkDir, "home")) })
}

func TestScriptsWithMachines(t *testing.T) {
	labtest.Dir(t)
	runScripts(t, "testdata/vm/*.txtar", func(*testscript.Env) home.Home { return newHome(t) })
}

// newHome has a path of over 200 bytes, which no Unix socket's may be.
func newHome(t *testing.T) home.Home {
	h := labtest.HomeAt(t, filepath.Join(labtest.Dir(t), strings.Repeat("long", 50)))
	t.Cleanup(func() { labtest.Check(t, index.Stop(context.Background(), index.Config{Dir: h.Index()})) })
	return h
}

func runScripts(t *testing.T, pattern string, homeFor func(*testscript.Env) home.Home) {
	files, err := filepath.Glob(pattern)
	labtest.Check(t, err)
	root, err := filepath.Abs("../..")
	labtest.Check(t, err)
	testscript.Run(t, testscript.Params{
		Files: files, RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Setenv(home.Variable, string(homeFor(env)))
			env.Setenv("AMBERLAB_CGROUP", os.Getenv("AMBERLAB_CGROUP"))
			env.Setenv("REPO", root)
			env.Setenv("VMM", labtest.VMM())
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits, "json": jsonIs, "keep": keep, "store": store, "agekey": ageKey, "forge": forge},
	})
}

// exits CODE COMMAND... runs a command that must end with that code.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	code := 0
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		code = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(code) != args[0] {
		ts.Fatalf("exit code %d, want %s", code, args[0])
	}
}

// pick returns a value from the JSON on stdout, by a path such as steps.0.exit
// or findings.length.
func pick(ts *testscript.TestScript, path string) string {
	var value any
	ts.Check(json.Unmarshal([]byte(ts.ReadFile("stdout")), &value))
	for key := range strings.SplitSeq(path, ".") {
		list, isList := value.([]any)
		object, _ := value.(map[string]any)
		at, err := strconv.Atoi(key)
		member, has := object[key]
		switch {
		case isList && key == "length":
			value = len(list)
		case isList && err == nil && at < len(list):
			value = list[at]
		case has:
			value = member
		default:
			ts.Fatalf("the JSON has no %s", path)
		}
	}
	return strings.TrimSpace(fmt.Sprint(value))
}

// json PATH VALUE checks a value.
func jsonIs(ts *testscript.TestScript, _ bool, args []string) {
	if got := pick(ts, args[0]); got != args[1] {
		ts.Fatalf("%s is %q, want %q", args[0], got, args[1])
	}
}

// keep NAME PATH puts a value in a variable.
func keep(ts *testscript.TestScript, _ bool, args []string) { ts.Setenv(args[0], pick(ts, args[1])) }
