// Package fleettest gives tests a real Temporal server and a real S3 server.
//
// Both listen on loopback in the namespace of labtest.Main, which has no route
// out, and end with the test. `make test` installs them under bin/fleet.
package fleettest

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/history/v1"
	"go.temporal.io/sdk/client"

	"amberlab/lab/campaign/fleet"
	"amberlab/lab/campaign/store"
	"amberlab/lab/labtest"
)

// The S3 server takes only these keys.
const (
	AccessKey = "fleettest-access-key"
	SecretKey = "fleettest-secret-key"
)

// Servers are the two services of a fleet.
type Servers struct {
	// Address is Temporal's.
	Address  string
	Temporal client.Client
	Bucket   *store.Bucket
}

// Start returns once both answer.
func Start(tb testing.TB) *Servers {
	dir := labtest.Dir(tb)
	labtest.Loopback(tb)
	users := fmt.Sprintf(`{"identities": [{"name": "lab", "credentials": [{"accessKey": %q, "secretKey": %q}], "actions": ["Admin"]}]}`, AccessKey, SecretKey)
	labtest.Check(tb, os.WriteFile(filepath.Join(dir, "users.json"), []byte(users), 0o600))
	// The namespace is the test's own, so the usual port is free.
	s := &Servers{Address: "127.0.0.1:7233"}
	temporal := serve(tb, dir, "temporal", "server start-dev --headless --ip 127.0.0.1 --port 7233 --log-level error")
	// SeaweedFS also makes a socket in /tmp for each port, so its ports are this process's own.
	port := 10_000 + os.Getpid()%2000*4
	tb.Cleanup(func() {
		for i, part := range []string{"master", "volume", "filer", "s3"} {
			_ = os.Remove(fmt.Sprintf("/tmp/seaweedfs-%s-grpc-%d.sock", part, 10_000+port+i))
		}
	})
	weed := serve(tb, dir, "weed", fmt.Sprintf("server -ip=127.0.0.1 -master.port=%d -volume.port=%d -filer.port=%d -s3.port=%d", port, port+1, port+2, port+3)+
		" -dir=. -master.telemetry=false -master.peers=none -master.volumeSizeLimitMB=1024 -volume.max=20 -volume.minFreeSpace=64MiB"+
		" -filer.localSocket=filer.sock -s3 -s3.port.iceberg=0 -s3.localSocket=s3.sock -s3.config=users.json")
	var err error
	s.Bucket, err = store.Config{URL: fmt.Sprintf("http://127.0.0.1:%d/lab/fleet", port+3), AccessKey: AccessKey, SecretKey: SecretKey}.Open()
	labtest.Check(tb, err)
	temporal.await(tb, func(ctx context.Context) (err error) {
		if s.Temporal == nil {
			s.Temporal, err = fleet.Dial(ctx, s.Address, io.Discard)
		}
		if err == nil {
			_, err = s.Temporal.DescribeTaskQueue(ctx, "any", enums.TASK_QUEUE_TYPE_WORKFLOW)
		}
		return err
	})
	tb.Cleanup(s.Temporal.Close)
	weed.await(tb, s.Bucket.Prepare)
	return s
}

type server struct {
	log   string
	ended chan struct{}
}

func serve(tb testing.TB, dir, name, args string) *server {
	root, err := os.Getwd()
	for ; err == nil && root != "/"; root = filepath.Dir(root) {
		if _, err := os.Stat(filepath.Join(root, "go.mod")); err == nil {
			break
		}
	}
	s := &server{filepath.Join(dir, name+".log"), make(chan struct{})}
	log, err := os.Create(s.log)
	labtest.Check(tb, err)
	defer log.Close()
	command := exec.Command(filepath.Join(root, "bin/fleet/bin", name), strings.Fields(args)...)
	command.Dir, command.Stdout, command.Stderr = dir, log, log
	command.Env = []string{"HOME=" + dir, "TMPDIR=" + dir, "TEMPORAL_VERSION_CHECK_DISABLED=1"}
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := command.Start(); err != nil {
		tb.Fatalf("start %s: %v (run `make bin/fleet`, as `make test` does)", name, err)
	}
	go func() {
		_ = command.Wait()
		close(s.ended)
	}()
	tb.Cleanup(func() {
		_ = command.Process.Kill()
		<-s.ended
	})
	return s
}

func (s *server) await(tb testing.TB, ready func(context.Context) error) {
	ctx, cancel := context.WithTimeout(tb.Context(), 2*time.Minute)
	defer cancel()
	for err := ready(ctx); err != nil; err = ready(ctx) {
		select {
		case <-time.After(100 * time.Millisecond):
			continue
		case <-s.ended:
		case <-ctx.Done():
		}
		log, _ := os.ReadFile(s.log)
		tb.Fatalf("%v\n%s", err, log[max(0, len(log)-4000):])
	}
}

// Histories returns those of a campaign's last workflow and of all that came of it.
func (s *Servers) Histories(tb testing.TB, name string) (all []*history.History) {
	for next := [][2]string{{fleet.WorkflowID(name), ""}}; len(next) > 0; next = next[1:] {
		h := &history.History{}
		for events := s.Temporal.GetWorkflowHistory(tb.Context(), next[0][0], next[0][1], false, enums.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); events.HasNext(); {
			e, err := events.Next()
			labtest.Check(tb, err)
			if h.Events = append(h.Events, e); e.GetChildWorkflowExecutionStartedEventAttributes() != nil {
				child := e.GetChildWorkflowExecutionStartedEventAttributes().GetWorkflowExecution()
				next = append(next, [2]string{child.GetWorkflowId(), child.GetRunId()})
			} else if again := e.GetWorkflowExecutionContinuedAsNewEventAttributes(); again != nil {
				next = append(next, [2]string{next[0][0], again.GetNewExecutionRunId()})
			}
		}
		all = append(all, h)
	}
	return all
}

// NeverHeard fails if a campaign's histories hold one of the texts.
func (s *Servers) NeverHeard(tb testing.TB, name string, texts ...string) {
	var all []byte
	for _, h := range s.Histories(tb, name) {
		data, err := h.Marshal()
		labtest.Check(tb, err)
		all = append(all, data...)
	}
	if !strings.Contains(string(all), `"Index":0`) {
		tb.Error("the histories' payloads cannot be read, so a secret in one would not be found")
	}
	for _, text := range append(texts, AccessKey, SecretKey) {
		if strings.Contains(string(all), text) {
			tb.Errorf("the history of %s holds %q", name, text)
		}
	}
}

// Wire leads to a server, and can go dead without closing anything, as a network does.
type Wire struct {
	Address string
	Dead    atomic.Bool
}

// NewWire returns one to an address on loopback.
func NewWire(tb testing.TB, to string) *Wire {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	labtest.Check(tb, err)
	tb.Cleanup(func() { _ = listener.Close() })
	w := &Wire{Address: listener.Addr().String()}
	carry := func(to, from net.Conn) {
		defer to.Close()
		for buffer := make([]byte, 32<<10); ; {
			n, err := from.Read(buffer)
			for w.Dead.Load() && tb.Context().Err() == nil {
				time.Sleep(10 * time.Millisecond)
			}
			if _, unsent := to.Write(buffer[:n]); err != nil || unsent != nil {
				return
			}
		}
	}
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			if far, err := net.Dial("tcp", to); err != nil {
				_ = near.Close()
			} else {
				go carry(near, far)
				go carry(far, near)
			}
		}
	}()
	return w
}
