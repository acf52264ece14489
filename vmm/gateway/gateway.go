// Package gateway is all that a guest can reach over its network. It answers
// DNS itself, takes every TCP connection, and by its policy refuses it, answers
// as a decoy, or dials upstream from this process's own network namespace.
//
// Everything received is hostile. Nothing is looked up, dialled or sent before
// Config.Judge has passed all that the guest did until then. A flood costs
// bounded memory and events, and what goes unrecorded is event.KindLoss.
//
// The sink is called from many goroutines, each before its reply is sent. It
// may block and may call Shut, but must not wait for any other method.
package gateway

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"sync"
	"sync/atomic"

	"amberlab/monitor/event"
	"amberlab/vmm/gateway/authority"
	"amberlab/vmm/gateway/leak"
	"amberlab/vmm/gateway/policy"
	"amberlab/vmm/network"
)

// Config says whom a gateway reports to and asks.
type Config struct {
	Sink event.Sink
	// Judge returns nil once every event of the guest so far has been judged,
	// and the run may go on. Calls do not overlap.
	Judge func(context.Context) error
	// Pace, if not nil, is called after every few MiB. It holds the traffic up
	// until a capture has caught up.
	Pace func(context.Context) error
	// Canaries, KeyLog and Resolver may be nil. The last is the host's by default.
	Canaries *leak.Set
	KeyLog   io.Writer
	Resolver *net.Resolver
	// Authority and Addresses, unless nil, are those of an earlier gateway whose
	// guest this one serves.
	Authority *authority.Authority
	Addresses []string
	// Exchanges are numbered from after this, so that a run's gateways can keep apart.
	Exchanges uint64
}

// Gateway serves one namespace. Its methods are safe for concurrent use.
type Gateway struct {
	config    Config
	ns        *network.Namespace
	authority *authority.Authority
	record    *recorder
	barrier   *barrier
	loop      *loop
	web       *webServer
	addresses addressBook
	quota     atomic.Pointer[quota]
	exchanges atomic.Uint64
	// busy counts the connections and requests that may yet call the sink.
	busy activity

	mu    sync.Mutex // held to change phase
	phase atomic.Pointer[phase]
	shut  bool
}

// Start listens in ns, with a policy that allows nothing. The sockets keep the
// namespace alive until Close. It silences the standard logger.
func Start(ns *network.Namespace, config Config) (_ *Gateway, err error) {
	if ns == nil || config.Sink == nil || config.Judge == nil {
		return nil, errors.New("start gateway: it needs a namespace, a sink and a judge")
	}
	// net/http logs what an upstream sends unasked, which may echo a secret.
	log.SetOutput(io.Discard)
	g := newGateway(config)
	g.ns = ns
	g.addresses.load(config.Addresses)
	if g.authority = config.Authority; g.authority == nil {
		if g.authority, err = authority.New(); err != nil {
			return nil, fmt.Errorf("start gateway: %w", err)
		}
	}
	g.web = newWebServer()
	if g.loop, err = newLoop(g); err != nil {
		return nil, errors.Join(fmt.Errorf("start gateway: %w", err), g.web.Close())
	}
	g.web.start()
	go g.loop.run()
	return g, nil
}

func newGateway(config Config) *Gateway {
	g := &Gateway{config: config, record: newRecorder(config.Sink)}
	g.barrier = &barrier{judge: func(ctx context.Context) error {
		if err := config.Judge(ctx); err != nil {
			return err
		}
		return g.Sync(ctx)
	}}
	g.exchanges.Store(config.Exchanges)
	g.Limit(StartLimits)
	g.phase.Store(g.newPhase(&policy.Policy{}))
	return g
}

// Authority returns the PEM certificate that the guest has to trust.
func (g *Gateway) Authority() []byte { return g.authority.PEM() }

// Addresses returns what each address that has been given out stands for.
func (g *Gateway) Addresses() []string { return g.addresses.save() }

// Limit sets the limits, and starts counting afresh.
func (g *Gateway) Limit(limits Limits) { g.quota.Store(newQuota(limits, g.record)) }

// Apply puts a policy in force, and resets every connection of the last one.
// The policy must not change afterwards. After Shut, Apply does nothing.
func (g *Gateway) Apply(p *policy.Policy) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.shut {
		return nil
	}
	if err := g.addresses.reserve(p); err != nil {
		return err
	}
	g.phase.Swap(g.newPhase(p)).end()
	return g.ns.Steer(p.Mode == policy.Decoy || p.Mode == policy.Allowlist)
}

// Shut resets every connection, for good. Once it returns no further byte goes
// upstream, not even one that was waiting in the kernel. It waits for nothing.
func (g *Gateway) Shut() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.shut = true
	g.phase.Load().end()
}

// Sync returns once every DNS query that had reached the gateway's sockets has
// gone to the sink or been reported to it as lost, and every connection has
// been accepted. A flood cannot hold it up for longer than the sockets' buffers
// take to read.
func (g *Gateway) Sync(ctx context.Context) error { return g.loop.sync(ctx) }

// Drain waits until every connection has ended and been recorded, as they do
// soon after the guest's processes have.
func (g *Gateway) Drain(ctx context.Context) error {
	if err := g.Sync(ctx); err != nil {
		return err
	}
	select {
	case <-g.busy.idle():
		return nil
	case <-ctx.Done():
		return fmt.Errorf("drain gateway: %w", context.Cause(ctx))
	}
}

// Close shuts the gateway, records what is still waiting and closes the sockets.
// The sink is not called after it returns. It may be called more than once.
func (g *Gateway) Close() error {
	g.Shut()
	err := errors.Join(g.loop.close(), g.web.Close())
	<-g.busy.close()
	g.barrier.wait()
	g.record.flush()
	return err
}
