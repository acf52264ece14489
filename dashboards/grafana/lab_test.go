//go:build linux

package grafana

import (
	"bufio"
	"context"
	"io"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/grafana/grafana-plugin-sdk-go/backend"

	"amberlab/lab/home"
	"amberlab/lab/labtest"
	"amberlab/monitor/clickhouse"
	"amberlab/monitor/index"
)

const amberlab = "../../bin/amberlab"

// Of the runs that testdata/record.sh recorded.
const (
	exfiltration = "20261225-175403-9612377"
	noisy        = "20261225-175413-826d72d"
	awkwardLabel = `note=it's \' OR 1 -- $__timeTo ’ a=b`
)

var recorded = backend.TimeRange{
	From: time.Date(2026, 12, 25, 17, 53, 30, 0, time.UTC),
	To:   time.Date(2026, 12, 25, 17, 55, 0, 0, time.UTC),
}

func untilNow() backend.TimeRange {
	return backend.TimeRange{From: recorded.From, To: time.Now().Add(time.Hour)}
}

// lab is a home, and the built command.
type lab struct {
	home        home.Home
	environment []string
}

func newLab(t *testing.T, environment ...string) *lab {
	h := labtest.Home(t)
	labtest.Loopback(t)
	t.Cleanup(func() { labtest.Check(t, index.Stop(context.Background(), index.Config{Dir: h.Index()})) })
	return &lab{h, append(environment, home.Variable+"="+string(h))}
}

func (l *lab) command(args ...string) *exec.Cmd {
	command := exec.Command(amberlab, args...)
	command.Env = append(os.Environ(), l.environment...)
	return command
}

func (l *lab) run(t *testing.T, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	command := l.command(args...)
	command.Stderr = &stderr
	out, err := command.Output()
	if err != nil {
		t.Fatalf("amberlab %s: %v: %s", args, err, &stderr)
	}
	return strings.TrimSpace(string(out))
}

// add imports recorded runs, and waits until they are indexed.
func (l *lab) add(t *testing.T, names ...string) {
	t.Helper()
	for _, name := range names {
		l.run(t, "import", "testdata/runs/"+name+".tar.zst", "--key", "testdata/runs/lab.pub")
	}
	l.run(t, "query", "SELECT 1")
}

// serve starts `amberlab serve`, and returns its address.
func (l *lab) serve(t *testing.T) string {
	command := l.command("serve", "--listen", "127.0.0.1:0")
	stderr, err := command.StderrPipe()
	labtest.Check(t, err)
	labtest.Check(t, command.Start())
	t.Cleanup(func() {
		labtest.Check(t, command.Process.Signal(syscall.SIGTERM))
		labtest.Check(t, command.Wait())
	})
	line, _ := bufio.NewReader(stderr).ReadString('\n')
	address, ok := strings.CutPrefix(strings.TrimSpace(line), "Listening at ")
	if !ok {
		t.Fatalf("amberlab serve: %s", line)
	}
	go func() { _, _ = io.Copy(io.Discard, stderr) }()
	return address
}

func throughServe(tb testing.TB, address, key string) settings {
	return provisioned(tb, map[string]string{"AMBERLAB_SOURCE": "serve", "AMBERLAB_ADDRESS": address, "AMBERLAB_KEY": key})
}

func throughServer(tb testing.TB, dsn clickhouse.DSN) settings {
	address, err := url.Parse(string(dsn))
	labtest.Check(tb, err)
	user := address.User
	password, _ := user.Password()
	address.User = nil
	return provisioned(tb, map[string]string{
		"AMBERLAB_SOURCE": "clickhouse", "AMBERLAB_ADDRESS": address.String(), "AMBERLAB_USER": user.Username(), "AMBERLAB_PASSWORD": password,
	})
}
