//go:build linux

package bare

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"

	"amberlab/envd/client"
	"amberlab/replay/restore"
	"amberlab/vmm/firecracker"
)

func (m *Machine) dial(ctx context.Context, name string) (conn net.Conn, err error) {
	err = until(ctx, func() (bool, error) {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", m.path(name))
		return err == nil, err
	})
	return conn, err
}

func (m *Machine) call(ctx context.Context, method, path, body string) error {
	request, err := http.NewRequestWithContext(ctx, method, "http://localhost"+path, strings.NewReader(body))
	if err != nil {
		return err
	}
	transport := http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) { return m.dial(ctx, "api.sock") }}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if text, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusNoContent {
		return fmt.Errorf("%s %s: %s", method, path, text)
	}
	return nil
}

func (m *Machine) startFirecracker(ctx context.Context) error {
	if err := m.launch([]string{firecracker.Program, "--api-sock", "api.sock", "--level", "Warning"}); err != nil {
		return err
	}
	m.save = func(ctx context.Context) ([]string, error) {
		return []string{"saved-state", "saved-memory"}, errors.Join(
			m.call(ctx, http.MethodPatch, "/vm", `{"state":"Paused"}`),
			m.call(ctx, http.MethodPut, "/snapshot/create", `{"snapshot_path":"saved-state","mem_file_path":"saved-memory"}`))
	}
	err := m.call(ctx, http.MethodPut, "/snapshot/load", `{"snapshot_path":"state","mem_backend":{"backend_type":"File","backend_path":"memory"},"resume_vm":true}`)
	if err != nil {
		return err
	}
	for range restore.ConnectTries {
		if err = m.connect(ctx); err == nil {
			break
		}
	}
	return err
}

func (m *Machine) connect(ctx context.Context) error {
	conn, err := m.dial(ctx, "vsock.sock")
	if err != nil {
		return err
	}
	m.open = append(m.open, conn)
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_, err = fmt.Fprintf(conn, "CONNECT %d\n", m.spec.Control.VsockPort)
	// What follows the greeting's line is the guest's.
	for next := []byte{0}; err == nil && next[0] != '\n'; {
		_, err = conn.Read(next)
	}
	if err == nil {
		m.Envd, err = client.Connect(ctx, conn)
	}
	return err
}
