// Package capture is the host's witness of a guest's network. It saves each
// frame on the guest's tap to a pcapng file, and only then reads it for events.
//
// A frame is the guest's if it came in through the tap, whatever addresses it
// carries, and all of it is hostile. The first frame of each flow becomes an
// event.KindFlow, however odd or broken it is, and each DNS question an
// event.KindDNS. Only the well-formed ARP and IPv6 housekeeping of an idle guest
// is saved without an event. Whatever is missed or exceeds a limit is reported
// as event.KindLoss.
//
// The file also takes the keys of TLS sessions, so that Wireshark decrypts them.
//
// The sink is called from the capture's one goroutine. It may block, but must
// not wait for Sync or Close.
package capture

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"sync"

	"amberlab/monitor/event"
)

// The default limits of one capture.
const (
	DefaultMaxBytes     = 256 << 20
	DefaultMaxFlows     = 20_000
	DefaultMaxQuestions = 20_000
)

// Config says what to capture and where to put it.
type Config struct {
	// Interface is the guest's tap. It must be up.
	Interface string
	// Path is the pcapng file, which must not exist yet. If it is empty, no frame is kept.
	Path string
	// Peers, unless nil, is given each frame for another machine of the range, once
	// that has been saved and the sink has judged its flow.
	Peers Peers
	// ToGateway reports whether the rules deliver a flow. Nil denies all.
	ToGateway func(proto string, dst netip.AddrPort) bool
	Sink      event.Sink
	// MaxBytes bounds the file; 0 means DefaultMaxBytes. Once it is full,
	// frames are no longer saved, but still give events.
	MaxBytes int64
	// MaxFlows and MaxQuestions bound the KindFlow and KindDNS events; 0 means
	// the default.
	MaxFlows, MaxQuestions int
	// Leak, if not nil, looks for a canary in each of the guest's frames that the
	// rules do not deliver: in its payload, or in all of it if it has none. It is
	// called as the sink is, and must not keep the payload. The first find of
	// each canary becomes an event.KindLeak.
	Leak func(payload []byte) (canary, how string, found bool)
}

// Capture is a running capture. Its methods are safe for concurrent use.
type Capture struct {
	// These belong to the goroutine.
	file                                 *file
	tracker                              *tracker
	dropped, cut, full, unsaved, keyless *event.Loss
	losses                               event.Losses
	outgoing                             []byte

	socket *socket
	keys   keyLog
	failed chan error
	done   chan struct{}

	mu    sync.Mutex
	asked request
	err   error
}

// request is what callers want done after the next round.
type request struct {
	synced        chan struct{} // if not nil, to be closed
	forget, close bool
}

// Start begins to capture. It opens its socket in the network namespace of the
// calling thread, and keeps that namespace alive until Close.
func Start(config Config) (*Capture, error) {
	if config.Sink == nil {
		return nil, errors.New("start capture: it needs a sink")
	}
	c := &Capture{failed: make(chan error, 1), done: make(chan struct{})}
	var err error
	if c.socket, err = openSocket(config.Interface); err != nil {
		return nil, fmt.Errorf("start capture: %w", err)
	}
	if c.file, err = createFile(config.Path, config.Interface, cmp.Or(config.MaxBytes, DefaultMaxBytes)); err != nil {
		return nil, errors.Join(fmt.Errorf("start capture: %w", err), c.socket.close())
	}
	// Frames are written in batches, but always ahead of their events.
	sink := config.Sink
	config.Sink = func(e event.Event) {
		c.flush()
		sink(e)
	}
	c.losses = event.Losses{Source: event.SourcePcap, Sink: sink}
	c.dropped = c.losses.Counter("frames dropped by the kernel before the capture read them")
	c.cut = c.losses.Counter("frames too long to save whole")
	c.full = c.losses.Counter("frames not saved: the capture file reached its size limit")
	c.unsaved = c.losses.Counter("frames not saved: the capture file could not be written")
	c.keyless = c.losses.Counter("TLS keys not saved: too many were waiting")
	c.tracker = newTracker(config, &c.losses)

	go func() {
		defer close(c.done)
		defer c.keys.close()
		if err := c.socket.serve(c.turn); err != nil {
			err = fmt.Errorf("the capture stopped: %w", err)
			c.fail(err)
			config.Sink(event.Event{Source: event.SourcePcap, Kind: event.KindLoss, Detail: err.Error()})
		}
		c.tracker.finish()
		c.losses.Flush()
		if err := errors.Join(c.file.close(), c.socket.close()); err != nil {
			c.fail(fmt.Errorf("close capture: %w", err))
		}
	}()
	return c, nil
}

// turn does a round, and then what was asked before it began.
func (c *Capture) turn() (last bool, err error) {
	c.mu.Lock()
	asked := c.asked
	c.asked = request{}
	c.mu.Unlock()

	if err := c.round(); err != nil {
		return true, err
	}
	if asked.forget {
		c.tracker.forget()
	}
	if asked.synced != nil {
		c.losses.Flush()
		close(asked.synced)
	}
	return asked.close, nil
}

// round handles exactly the frames that were waiting when it began, so that it
// ends under a flood too.
func (c *Capture) round() error {
	// Taken first, this error does not stand between us and the last frames.
	fault := c.socket.fault()
	waiting, dropped, err := c.socket.count()
	if err != nil {
		return err
	}
	// Taken after the count, these include every key that was logged before one
	// of the round's frames was sent.
	c.saveKeys()
	defer c.flush()
	for range waiting {
		f, err := c.socket.read(c.file.room())
		if err != nil {
			return err
		}
		saved, peers := c.save(f), c.tracker.peers
		switch {
		case f.fromGuest && c.tracker.observe(f.data) && saved:
			// The frame lies in the batch, which must stay as it is.
			c.outgoing = append(c.outgoing[:0], f.data...)
			peers.Forward(c.outgoing, f.unsummed)
		case !f.fromGuest && peers != nil:
			c.tracker.receive(f.data)
		}
	}
	c.dropped.Add(uint64(dropped))
	return fault
}

// save reports whether the file takes all of the frame.
func (c *Capture) save(f frame) (whole bool) {
	switch err := c.file.add(f); {
	case errors.Is(err, errFull):
		c.full.Add(1)
	case err != nil:
		c.unsaved.Add(1)
	case len(f.data) < f.length:
		c.cut.Add(1)
	default:
		whole = true
	}
	if c.file.due() {
		c.flush()
	}
	return whole
}

func (c *Capture) flush() {
	if lost, err := c.file.flush(); err != nil {
		c.fail(err)
		c.unsaved.Add(lost)
	}
}

func (c *Capture) saveKeys() {
	lines, dropped, inUse := c.keys.take()
	if !inUse {
		return
	}
	// A full file needs no more keys, since it takes no more frames.
	if err := c.file.writeKeys(lines); err != nil && !errors.Is(err, errFull) {
		c.fail(err)
	}
	c.keyless.Add(dropped)
}

// fail keeps the first error.
func (c *Capture) fail(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil {
		c.err = err
		c.failed <- err
	}
}

func (c *Capture) failure() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

// KeyLog returns a writer for tls.Config.KeyLogWriter, which puts the keys in
// the file. Each write must be of whole lines. It is safe for concurrent use,
// waits for neither the file nor the sink, and never fails. After Close it
// discards what it is given.
func (c *Capture) KeyLog() io.Writer {
	c.keys.open()
	return &c.keys
}

// Sync returns once every frame seen so far is in the file and its events have
// gone to the sink, as has every loss. After a failure it returns that error.
func (c *Capture) Sync(ctx context.Context) error { return c.sync(ctx, false) }

// Forget is Sync, after which every flow is new again and the counts of flows
// and questions start from 0. Without it, the guest could use the lab's own
// probes' flows again and raise no event.
func (c *Capture) Forget(ctx context.Context) error { return c.sync(ctx, true) }

func (c *Capture) sync(ctx context.Context, forget bool) error {
	c.mu.Lock()
	if c.asked.synced == nil {
		c.asked.synced = make(chan struct{})
	}
	c.asked.forget = c.asked.forget || forget
	synced := c.asked.synced
	c.mu.Unlock()
	c.socket.interrupt()
	select {
	case <-synced:
	case <-c.done:
	case <-ctx.Done():
		return fmt.Errorf("sync capture: %w", context.Cause(ctx))
	}
	return c.failure()
}

// Failed delivers one error if the capture can no longer read the tap or write
// its file, as on a full disk. The guest must then be stopped. The channel is
// never closed.
func (c *Capture) Failed() <-chan error { return c.failed }

// Close handles the frames that are still waiting, closes the file, and returns
// the failure if there was one. The sink is not called after it returns. It may
// be called more than once.
func (c *Capture) Close() error {
	c.mu.Lock()
	c.asked.close = true
	c.mu.Unlock()
	c.socket.interrupt()
	<-c.done
	return c.failure()
}
