package firecracker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"

	"amberlab/vmm"
	"amberlab/vmm/jail"
	"amberlab/vmm/pager"
)

const (
	retryInterval = 2 * time.Millisecond
	// exitGrace is how long a VMM whose socket has failed is given to finish dying.
	exitGrace = 2 * time.Second
)

type machine struct {
	spec         vmm.Spec
	jail         *jail.Jail
	process      *jail.Process
	api          *api
	log, metrics *pipe
	totals       totals
	diskSize     int64
	// pager is nil for a machine that maps its memory from a file.
	pager      *pager.Pager
	workingSet string
	// runningSince is nil while the vCPUs are stopped.
	runningSince atomic.Pointer[time.Time]
}

var (
	_ vmm.Metered   = (*machine)(nil)
	_ vmm.Paged     = (*machine)(nil)
	_ vmm.Ballooned = (*machine)(nil)
)

func newMachine(spec vmm.Spec, cell *jail.Jail) *machine {
	m := &machine{spec: spec, jail: cell}
	m.api = newAPI(func(ctx context.Context) (net.Conn, error) { return connect(ctx, cell, apiSocket) })
	return m
}

func (m *machine) Pause(ctx context.Context) error {
	if err := m.api.setState(ctx, models.VMStatePaused); err != nil {
		return fmt.Errorf("pause the machine: %w", m.explain(ctx, err))
	}
	m.setRunning(false)
	return nil
}

func (m *machine) Resume(ctx context.Context) error {
	if err := m.api.setState(ctx, models.VMStateResumed); err != nil {
		return fmt.Errorf("resume the machine: %w", m.explain(ctx, err))
	}
	m.setRunning(true)
	return nil
}

func (m *machine) setRunning(running bool) {
	if running {
		m.runningSince.CompareAndSwap(nil, new(time.Now()))
	} else {
		m.runningSince.Store(nil)
	}
}

func (m *machine) PID() int { return m.process.PID() }

func (m *machine) Done() <-chan struct{} { return m.process.Done() }

func (m *machine) Err() error {
	if m.process.Err() == nil {
		return nil
	}
	// Its last words may still be in the pipe.
	m.log.drain()
	return m.process.Err()
}

func (m *machine) Close() error {
	return errors.Join(m.jail.Close(), m.closePager(), m.log.close(), m.metrics.close())
}

// explain returns the end of the context or of the VMM in place of err, if that
// is its cause.
func (m *machine) explain(ctx context.Context, err error) error {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err // the URL is the same for every machine
	}
	if _, refused := errors.AsType[refusal](err); err == nil || refused {
		return err
	}
	select {
	case <-m.Done():
		return m.Err()
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(exitGrace):
		return err
	}
}

// rest waits between two attempts, and fails if there is no point in another.
func (m *machine) rest(ctx context.Context) error {
	select {
	case <-m.Done():
		return m.Err()
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(retryInterval):
		return nil
	}
}
