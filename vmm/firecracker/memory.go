package firecracker

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"amberlab/vmm"
	"amberlab/vmm/pager"
)

// MemoryVariable chooses how a restored guest gets its memory: MemoryFile has the
// kernel map the snapshot's file, and MemoryPaged has this process serve it.
const (
	MemoryVariable = "AMBERLAB_FIRECRACKER_MEMORY"
	MemoryFile     = "file"
	MemoryPaged    = "userfaultfd"
)

const pagerSocket = "pager.sock"

func wantsPager() (bool, error) {
	switch choice := os.Getenv(MemoryVariable); choice {
	case "", MemoryFile:
		return false, nil
	case MemoryPaged:
		return true, nil
	default:
		return false, fmt.Errorf("%s is %q (set it to %s or %s)", MemoryVariable, choice, MemoryFile, MemoryPaged)
	}
}

func (m *machine) load(ctx context.Context, backend, path string) error {
	// The guest's clock is left behind, for envd to set: clock_realtime ends
	// the process on hosts whose own clock does not suit it.
	return m.api.put(ctx, "/snapshot/load", map[string]any{
		"snapshot_path": stateFile,
		"mem_backend":   map[string]string{"backend_type": backend, "backend_path": path},
		"resume_vm":     false,
	})
}

// loadPaged is load with a pager. No guest has run yet, so the chroot is as the
// jailer left it, and the socket is gone before one does.
func (m *machine) loadPaged(ctx context.Context, from vmm.Snapshot) error {
	path := m.jail.ShortPath(filepath.Join(chroot, pagerSocket))
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		return err
	}
	defer listener.Close()
	if err := os.Lchown(path, m.jail.UID, m.jail.UID); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	accepted := make(chan error, 1)
	go func() {
		err := m.startPager(ctx, listener, from)
		if accepted <- err; err != nil {
			cancel(err) // or the load would wait for its pages
		}
	}()
	if err = m.load(ctx, "Uffd", pagerSocket); err != nil {
		if strings.Contains(strings.ToLower(err.Error()), "uffd") {
			err = fmt.Errorf("%w (use Linux 6.1 or later, which has /dev/userfaultfd, or unset %s)", err, MemoryVariable)
		}
		cancel(err)
	}
	if failure := <-accepted; err != nil || failure != nil {
		<-ctx.Done()
		return refusal(context.Cause(ctx).Error())
	}
	return nil
}

func (m *machine) startPager(ctx context.Context, listener *net.UnixListener, from vmm.Snapshot) error {
	memory, err := os.Open(from.Memory)
	if err != nil {
		return err
	}
	defer memory.Close()
	set := pager.WorkingSet{}
	if m.workingSet = from.WorkingSet; m.workingSet != "" {
		set = pager.ReadSet(m.workingSet, m.spec.Memory)
	}
	conn, err := listener.AcceptUnix()
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	p, err := pager.Start(conn, memory, set)
	if err != nil {
		return err
	}
	m.pager = p
	go func() {
		if <-p.Done(); p.Err() != nil {
			fmt.Fprintln(m.process.Log(), p.Err())
			_ = m.jail.Close() // Close reports how that went
		}
	}()
	return nil
}

// KeepWorkingSet implements vmm.Paged.
func (m *machine) KeepWorkingSet() error {
	if m.pager != nil {
		if set := m.pager.Recorded(); set != nil {
			return set.Write(m.workingSet)
		}
	}
	return nil
}

func (m *machine) closePager() error {
	if m.pager == nil {
		return nil
	}
	return m.pager.Close()
}
