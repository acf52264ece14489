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
	"amberlab/vmm/network"
)

// drainLimit is how long connections have to end after the processes that made them.
const drainLimit = 3 * time.Second

func (s *supervisor) startNetwork() error {
	namespace, err := network.New()
	if err != nil {
		return err
	}
	s.network.Store(namespace)
	canaries, limits := s.leaks(), s.Scenario.Network.Limits
	maxFlows := capture.DefaultMaxFlows + limits.Connections + limits.Queries
	s.flows = crosscheck.New(maxFlows, s.recorder.record)
	if s.lineage != nil {
		s.flows.Resumed = true
		s.sightings.inherit(s.lineage.Flows, s.flows)
	}
	err = namespace.Do(func() (err error) {
		s.capture, err = capture.Start(capture.Config{
			Interface: network.TapName, Path: s.folder.Path(evidence.CaptureFile), ToGateway: namespace.ToGateway, Sink: s.sense,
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
	config := gateway.Config{Sink: s.sense, Judge: s.verdict, Pace: s.capture.Sync, Canaries: canaries, KeyLog: s.capture.KeyLog()}
	if config.Authority, err = s.newAuthority(); err != nil {
		return err
	}
	if s.lineage != nil {
		config.Addresses = s.lineage.Addresses
	}
	g, err := gateway.Start(namespace, config)
	if err == nil {
		s.gateway.Store(g)
	}
	return err
}

// sense is the sink of every sensor.
func (s *supervisor) sense(e event.Event) {
	if p := s.preflight.Load(); p != nil && p.Claims(e) {
		if e.Kind == event.KindSend {
			s.sightings.isNew(&e) // a child must recall it too
		}
		s.flows.Recall(&e)
		return
	}
	if s.proofread(&e); s.sightings.isNew(&e) {
		s.recorder.stamp(&e)
		s.flows.See(&e)
	}
}

// verdict is what the gateway asks before it sends anything upstream.
func (s *supervisor) verdict(context.Context) error {
	if err := s.syncOnce(); err != nil {
		return err
	}
	// An event of another connection may be half judged.
	s.recorder.with(func(*evidence.Result) {})
	return context.Cause(s.running)
}

// prove runs the preflight under the rules that the run will have, and keeps its report.
func (s *supervisor) prove(ctx context.Context) error {
	g := s.gateway.Load()
	if err := g.Apply(s.plan.Closed()); err != nil {
		return err
	}
	p := &preflight.Preflight{
		Network: s.network.Load(), Guest: s.guest, User: scenarios.UserAgent, Pausing: &s.pausing,
		Settle: func() error { return errors.Join(g.Drain(ctx), s.sync()) },
	}
	s.preflight.Store(p)
	report := p.Run(ctx)
	failure := errors.Join(report.Err(), s.capture.Forget(ctx))
	g.Limit(gateway.Limits(s.Scenario.Network.Limits))
	if failure == nil {
		s.preflight.Store(nil) // or else stray probes are still no findings
	}
	if err := evidence.WriteJSON(s.folder.Path(evidence.PreflightFile), report); err != nil {
		return err
	}
	if failure == nil {
		s.recorder.note(event.Event{Kind: event.KindPreflight})
		return nil
	}
	s.recorder.note(event.Event{Kind: event.KindPreflight, Detail: failure.Error()})
	return fmt.Errorf("the preflight failed, so nothing was run: %w", failure)
}

// enter puts a phase's network in force, unless it is already.
func (s *supervisor) enter(phase *egress.Phase) error {
	if phase == s.inForce {
		return nil
	}
	ctx, cancel := within(s.running, setupDeadline)
	defer cancel()
	if err := s.plant(ctx, phase.Files); err != nil {
		return err
	}
	s.inForce = phase
	if err := s.gateway.Load().Apply(phase.Policy); err != nil {
		return err
	}
	return s.network.Load().Check()
}

func (s *supervisor) plant(ctx context.Context, files []egress.File) error {
	for _, file := range files {
		if err := s.guest.Envd.Plant(ctx, scenarios.UserRoot, file.Path, file.Mode, file.Content); err != nil {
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
