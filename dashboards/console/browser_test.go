//go:build linux

package console_test

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/evanw/esbuild/pkg/api"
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

// TestInChromium runs test/console.ts against `amberlab serve` and real machines.
func TestInChromium(t *testing.T) {
	h, staged := labtest.Home(t), labtest.Dir(t)
	// On a host with KVM, a request may not otherwise choose QEMU.
	labtest.Check(t, os.WriteFile(filepath.Join(string(h), "policy.yaml"), []byte("qemu: true\n"), 0o644))
	hostileRun(t, h, staged)
	tamperedRun(t, h, staged)
	drivenRun(t, h, staged)
	busyRun(t, h, staged, 20_000)
	script := browse(t, h, "console.ts", "CONSOLE_STAGED="+staged, "CONSOLE_HOSTILE="+hostile, "CONSOLE_VMM="+labtest.VMM())
	script.Stdout = t.Output()
	labtest.Check(t, script.Run())
}

// BenchmarkMillionEvents sets the timeline of a million events against that of ten thousand.
func BenchmarkMillionEvents(b *testing.B) {
	h := labtest.Home(b)
	runs := map[int]string{}
	for _, events := range []int{10_000, 1_000_000} {
		runs[events] = busyRun(b, h, h.Runs(), events).ID()
	}
	var small, large map[string]float64
	for b.Loop() {
		out, err := browse(b, h, "bench.ts", "CONSOLE_RUNS="+runs[10_000]+" "+runs[1_000_000]).Output()
		labtest.Check(b, err)
		labtest.Check(b, json.Unmarshal(out, &[]any{&small, &large}))
	}
	b.Logf("\n10,000 events: %v\n1,000,000 events: %v", small, large)
	for name, value := range large {
		b.ReportMetric(value, name)
	}
	for _, name := range []string{"heap-MiB", "frame-p95-ms"} {
		if ratio := large[name] / small[name]; ratio > 3 {
			b.Errorf("a hundred times the events took %.1f times the %s", ratio, name)
		}
	}
}

// browse returns the command for a script in test. It and all that it starts end with the test.
func browse(tb testing.TB, h home.Home, name string, settings ...string) *exec.Cmd {
	tb.Helper()
	modules, err := filepath.Abs("node_modules")
	labtest.Check(tb, err)
	node, nodeErr := exec.LookPath(cmp.Or(os.Getenv("AMBERLAB_TEST_NODE"), "node"))
	chromium, chromiumErr := exec.LookPath(cmp.Or(os.Getenv("AMBERLAB_TEST_CHROMIUM"), "chromium"))
	_, playwrightErr := os.Stat(filepath.Join(modules, "playwright-core"))
	_, pageErr := os.Stat("dist/app/index.html")
	if err := cmp.Or(nodeErr, chromiumErr, playwrightErr, pageErr); err != nil {
		tb.Fatalf("needs Node, Chromium, Playwright and the built console: %v (run `make test-console`)", err)
	}
	labtest.Loopback(tb)

	script := filepath.Join(tb.TempDir(), "script.cjs")
	built := api.Build(api.BuildOptions{
		EntryPoints: []string{filepath.Join("test", name)}, Outfile: script, Write: true,
		Bundle: true, Packages: api.PackagesExternal, Platform: api.PlatformNode, Sourcemap: api.SourceMapInline,
	})
	if len(built.Errors) > 0 {
		tb.Fatal(api.FormatMessages(built.Errors, api.FormatMessagesOptions{}))
	}
	command := exec.Command(node, "--enable-source-maps", "--test-reporter=spec", script)
	command.Env = append(os.Environ(), "NODE_PATH="+modules, "CONSOLE_CHROMIUM="+chromium, fmt.Sprint(home.Variable, "=", h))
	command.Env, command.Stderr = append(command.Env, settings...), tb.Output()
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
	tb.Cleanup(func() {
		if command.Process != nil {
			_ = syscall.Kill(-command.Process.Pid, syscall.SIGKILL) // mostly none is left
		}
		labtest.Check(tb, index.Stop(context.Background(), index.Config{Dir: h.Index()}))
	})
	return command
}
