//go:build linux

package bare

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"

	"amberlab/envd/client"
	"amberlab/vmm/qemu"
)

// connected returns a listening socket for QEMU, and our connection to it.
func (m *Machine) connected(name string) (*net.UnixConn, *net.UnixListener, error) {
	address := &net.UnixAddr{Net: "unix", Name: m.path(name)}
	listener, err := net.ListenUnix("unix", address)
	if err != nil {
		return nil, nil, err
	}
	m.open = append(m.open, listener)
	conn, err := net.DialUnix("unix", nil, address)
	if err == nil {
		m.open = append(m.open, conn)
	}
	return conn, listener, err
}

func (m *Machine) startQEMU(ctx context.Context, driver *qemu.Driver) error {
	monitor, monitorPort, monitorErr := m.connected("monitor")
	control, controlPort, controlErr := m.connected("control")
	if err := errors.Join(monitorErr, controlErr); err != nil {
		return err
	}
	theirs, err := monitorPort.AcceptUnix()
	if err != nil {
		return err
	}
	defer theirs.Close()
	var files []*os.File
	for _, open := range []func() (*os.File, error){theirs.File, controlPort.File, m.spec.Network.OpenTap, func() (*os.File, error) { return os.Open(m.path("state")) }} {
		file, err := open()
		if err != nil {
			return err
		}
		defer file.Close()
		files = append(files, file)
	}
	if err := m.launch(driver.RestoreArgs(m.spec), files...); err != nil {
		return err
	}
	deadline, _ := ctx.Deadline()
	q := qmp{monitor, json.NewDecoder(monitor)}
	loaded := func() (bool, error) {
		status, err := q.ask("query-status", "{}", nil)
		return status != "inmigrate", err
	}
	if err := errors.Join(monitor.SetDeadline(deadline), q.run("qmp_capabilities", "{}", nil), until(ctx, loaded), q.run("cont", "{}", nil)); err != nil {
		return err
	}
	m.save = func(ctx context.Context) ([]string, error) { return []string{"saved"}, q.save(ctx, m.path("saved")) }
	m.Envd, err = client.Connect(ctx, control)
	return err
}

type qmp struct {
	conn    *net.UnixConn
	replies *json.Decoder
}

func (q qmp) run(command, arguments string, rights []byte) error {
	_, err := q.ask(command, arguments, rights)
	return err
}

func (q qmp) ask(command, arguments string, rights []byte) (status string, err error) {
	_, _, err = q.conn.WriteMsgUnix(fmt.Appendf(nil, `{"execute":%q,"arguments":%s}`, command, arguments), rights, nil)
	for err == nil {
		var reply struct {
			Return *struct{ Status string }
			Error  *struct{ Desc string }
		}
		if err = q.replies.Decode(&reply); reply.Error != nil {
			err = errors.New(reply.Error.Desc)
		} else if reply.Return != nil {
			return reply.Return.Status, nil
		}
	}
	return "", fmt.Errorf("qemu %s: %w", command, err)
}

func (q qmp) save(ctx context.Context, path string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer file.Close()
	err = errors.Join(
		q.run("stop", "{}", nil),
		q.run("getfd", `{"fdname":"save"}`, syscall.UnixRights(int(file.Fd()))),
		q.run("migrate-set-parameters", `{"max-bandwidth":1099511627776}`, nil),
		q.run("migrate", `{"uri":"fd:save"}`, nil),
	)
	if err != nil {
		return err
	}
	return until(ctx, func() (bool, error) {
		status, err := q.ask("query-migrate", "{}", nil)
		if status == "failed" {
			err = errors.New("QEMU's migration failed")
		}
		return err != nil || status == "completed", err
	})
}
