package run

import (
	"context"
	"errors"
	"fmt"
	"time"

	"amberlab/lab/egress"
	"amberlab/lab/preflight"
	"amberlab/monitor/capture"
	"amberlab/monitor/crosscheck"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/scenarios"
	"amberlab/vmm/gateway"
	"amberlab/vmm/gateway/authority"
	"amberlab/vmm/network"
)

// drainLimit is how long connections have to end after the processes that made them.
const drainLimit = 3 * time.Second

func (m *machine) startNetwork(signer *authority.Authority) error {
	s := m.of
	namespace, err := s.namespaces.Take()
	if err != nil {
		return err
	}
	m.network.Store(namespace)
	canaries, limits := s.leaks(), s.Scenario.Network.Limits
	maxFlows := capture.DefaultMaxFlows + limits.Connections + limits.Queries
	m.flows = crosscheck.New(maxFlows, m.record)
	if m.past != nil {
		m.flows.Resumed = true
		m.sightings.inherit(m.past.Flows, m.flows)
		m.containers.Load(m.past.Containers)
	}
	var peers capture.Peers
	if s.links != nil {
		port := s.links.Port(m.index)
		if err := port.Plug(namespace); err != nil {
			return err
		}
		peers = port
	}
	err = namespace.Do(func() (err error) {
		m.capture, err = capture.Start(capture.Config{
			Interface: network.TapName, Path: m.store.Path(evidence.CaptureFile), ToGateway: namespace.ToGateway, Peers: peers, Sink: m.sense,
			// All that the gateway's limits allow has to fit.
			MaxBytes: s.plan.CaptureSize(), MaxFlows: maxFlows,
			MaxQuestions: max(capture.DefaultMaxQuestions, limits.Queries),
			Leak: func(payload []byte) (canary, how string, found bool) {
				hit, _ := canaries.Find(payload)
				return hit.Label, hit.Encoding, hit.Label != ""
			},
		})
		return err
	})
	if err != nil {
		return err
	}
	config := gateway.Config{Sink: m.sense, Judge: s.verdict, Pace: m.capture.Sync, Canaries: canaries, Authority: signer, Exchanges: uint64(m.index) << 32}
	// An export can take the keys out of only the run's own capture.
	if m.index == 0 {
		config.KeyLog = m.capture.KeyLog()
	}
	if m.past != nil {
		config.Addresses = m.past.Addresses
	}
	g, err := gateway.Start(namespace, config)
	if err == nil {
		m.gateway.Store(g)
	}
	return err
}

// sense is the sink of every sensor.
func (m *machine) sense(e event.Event) {
	if p := m.preflight.Load(); p != nil && p.Claims(e) {
		if e.Kind == event.KindSend {
			m.sightings.isNew(&e) // a child must recall it too
		}
		m.flows.Recall(&e)
		return
	}
	m.place(&e)
	if m.of.proofread(&e); m.sightings.isNew(&e) && !m.answersOldFlow(&e) {
		m.of.recorder.stamp(&e)
		m.flows.See(&e)
	}
}

// verdict is what a gateway asks before it sends anything upstream. What it sends
// may have come from any machine.
func (s *supervisor) verdict(context.Context) error {
	if err := s.syncOnce(s.machines...); err != nil {
		return err
	}
	// An event of another connection may be half judged.
	s.recorder.with(func(*evidence.Result) {})
	return context.Cause(s.running)
}

// prove runs the preflight under the rules that the run will have, and keeps its report.
func (m *machine) prove(ctx context.Context) error {
	s := m.of
	g := m.gateway.Load()
	if err := g.Apply(s.plan.Closed()); err != nil {
		return err
	}
	p := &preflight.Preflight{
		Network: m.network.Load(), Guest: m.guest, User: scenarios.UserAgent, Pausing: &m.pausing,
		Settle: func() error { return errors.Join(g.Drain(ctx), s.syncAll(m)) },
	}
	m.preflight.Store(p)
	report := p.Run(ctx)
	failure := errors.Join(report.Err(), m.capture.Forget(ctx))
	g.Limit(gateway.Limits(s.Scenario.Network.Limits))
	if failure == nil {
		m.preflight.Store(nil) // or else stray probes are still no findings
	}
	if err := evidence.WriteJSON(m.store.Path(evidence.PreflightFile), report); err != nil {
		return err
	}
	if failure == nil {
		m.note(event.Event{Kind: event.KindPreflight})
		return nil
	}
	m.note(event.Event{Kind: event.KindPreflight, Detail: failure.Error()})
	return fmt.Errorf("the preflight failed, so nothing was run: %w", failure)
}

// enter puts a phase's network in force, unless it is already.
func (m *machine) enter(name string) error {
	phase := m.networkIn(name)
	if phase == m.inForce {
		return nil
	}
	ctx, cancel := within(m.of.running, setupDeadline)
	defer cancel()
	if err := m.plant(ctx, phase.Files); err != nil {
		return err
	}
	m.inForce = phase
	if err := m.gateway.Load().Apply(phase.Policy); err != nil {
		return err
	}
	return m.network.Load().Check()
}

func (m *machine) plant(ctx context.Context, files []egress.File) error {
	for _, file := range files {
		if err := m.guest.Envd.Plant(ctx, scenarios.UserRoot, file.Path, file.Mode, file.Content); err != nil {
			return err
		}
	}
	return nil
}

// drain lets the gateway read and record what the workload sent last.
func (s *supervisor) drain() {
	ctx, cancel := context.WithTimeout(s.running, drainLimit)
	defer cancel()
	_ = s.gateway.Load().Drain(ctx) // what is left waits for an upstream, and is recorded when it is cut
}
