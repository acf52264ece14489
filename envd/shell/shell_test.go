//go:build linux

package shell_test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"amberlab/envd/shell"
	"amberlab/scenarios"
)

func TestMain(m *testing.M) {
	if os.Args[0] == "sh" {
		os.Exit(shell.Main(os.Args))
	}
	os.Exit(m.Run())
}

// run has no PATH to speak of, as in an image with no programs.
func run(t *testing.T, dir, input string, args ...string) string {
	t.Helper()
	command := &exec.Cmd{Path: "/proc/self/exe", Args: append([]string{"sh"}, args...), Dir: dir, Env: []string{"PATH=" + dir, "A=1"}, Stdin: strings.NewReader(input)}
	// A background job would hold a pipe open.
	file, err := os.CreateTemp(dir, "")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	command.Stdout = file
	if err := command.Run(); command.ProcessState == nil {
		t.Fatal(err)
	}
	out, _ := os.ReadFile(file.Name())
	return fmt.Sprint(strings.Fields(string(out)), " ", command.ProcessState.ExitCode())
}

func TestItTakesAShellsArguments(t *testing.T) {
	dir := t.TempDir()
	for _, c := range []struct {
		args        []string
		input, want string
	}{
		{[]string{"-c", `echo $0 $1 $A; exit 3`, "name", "first"}, "", "[name first 1] 3"},
		{[]string{"--login", "-c", "echo 'echo $1' >script; sleep 0.01 && echo slept"}, "", "[slept] 0"},
		{[]string{"script", "given"}, "", "[given] 0"},
		{[]string{"-lec", "false; echo on"}, "", "[] 1"},
		{[]string{"-c", "absent"}, "", "[] 127"},
		{[]string{"-c", "if"}, "", "[] 2"},
		{[]string{"-l"}, "if true\nthen echo typed; fi\nexit 4\necho on\n", "[typed] 4"},
	} {
		if got := run(t, dir, c.input, c.args...); got != c.want {
			t.Errorf("%q: got %s, want %s", c.args, got, c.want)
		}
	}
}

func TestAServiceOutlivesItsStep(t *testing.T) {
	dir := t.TempDir()
	const service = `for try in {1..600}; do [ -e go ] && echo "it's up" && exit; sleep 0.1; done`
	if got := run(t, dir, "", "-c", scenarios.Background(service, "log")); got != "[] 0" {
		t.Fatal(got)
	}
	run(t, dir, "", "-c", ": >go")
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		if log, _ := os.ReadFile(dir + "/log"); string(log) == "it's up\n" {
			return
		} else if time.Now().After(deadline) {
			t.Fatalf("the log holds %q", log)
		}
	}
}
