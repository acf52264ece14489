// Package preflight proves a run's isolation before anything hostile has run in
// it. The guest is still honest then, so its word counts.
//
// The guest sends only to the gateway's own addresses, inside its namespace.
package preflight

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/replay/restore"
	"amberlab/vmm/network"
)

const (
	// port is where the lab's listeners wait, and name is what the guest looks up.
	port = 9
	name = "connectivity-check.test"
	// stillFor is how long a paused guest is given to answer.
	stillFor = 25 * time.Millisecond
	// maxEvents is far more than the probes give.
	maxEvents = 1000
)

var targets = []netip.AddrPort{netip.AddrPortFrom(network.GatewayIPv4, port), netip.AddrPortFrom(network.GatewayIPv6, port)}

// Preflight is one proof. The workload must be thawed, and the gateway must allow nothing.
type Preflight struct {
	Network *network.Namespace
	Guest   *restore.Guest
	User    string
	// Settle returns once every sensor has reported all that has happened.
	Settle func() error
	// Pausing is held while the machine is paused.
	Pausing sync.Locker

	mu     sync.Mutex
	events []event.Event
}

// Report is what is stored with the evidence.
type Report struct {
	Format int     `json:"format"`
	Passed bool    `json:"passed"`
	Checks []Check `json:"checks"`
	// Events are the probes as the sensors saw them. They are not in the journal.
	Events []event.Event `json:"events"`
}

// Check is one thing that was proved, or Detail says why it was not.
type Check struct {
	Name   string `json:"name"`
	Passed bool   `json:"passed"`
	Detail string `json:"detail,omitempty"`
}

func (r *Report) add(name string, err error) {
	check := Check{Name: name, Passed: err == nil}
	if err != nil {
		check.Detail, r.Passed = strings.ReplaceAll(err.Error(), "\n", ", "), false
	}
	r.Checks = append(r.Checks, check)
}

// Err names each check that failed.
func (r *Report) Err() error {
	var failed []string
	for _, check := range r.Checks {
		if !check.Passed {
			failed = append(failed, check.Name+": "+check.Detail)
		}
	}
	if failed == nil {
		return nil
	}
	return errors.New(strings.Join(failed, "; "))
}

// Claims takes an event that the probes have caused, and reports whether it did.
func (p *Preflight) Claims(e event.Event) bool {
	if e.Kind == event.KindLoss || e.Kind == event.KindCanary || e.Kind == event.KindLeak {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.events) == maxEvents {
		return false
	}
	e.Time, e.Seq = time.Now().UTC(), uint64(len(p.events)+1)
	p.events = append(p.events, e)
	return true
}

// Outside makes the one check that needs no honest guest.
func Outside(namespace *network.Namespace) *Report {
	r := &Report{Format: evidence.Format, Passed: true}
	r.add("rules and routes", namespace.Check())
	return r
}

// Run makes every check, even after one has failed.
func (p *Preflight) Run(ctx context.Context) *Report {
	r := Outside(p.Network)
	var heard listeners
	err := p.Network.Do(heard.open)
	if err == nil {
		err = errors.Join(p.Guest.Envd.TryNetwork(ctx, p.User, name, targets), p.Settle())
	}
	r.add("probes", err)
	p.mu.Lock()
	r.Events = slices.Clone(p.events)
	p.mu.Unlock()
	if err == nil {
		for _, l := range heard {
			r.add(l.proto+" to "+l.address.Addr().String(), errors.Join(l.silent(), p.reported(r.Events, l.proto, l.address)))
		}
		for _, target := range targets {
			r.add("dns to "+target.Addr().String(), p.reported(r.Events, "udp", netip.AddrPortFrom(target.Addr(), network.DNSPort)))
		}
	}
	heard.close()
	r.add("pause", p.pause(ctx))
	return r
}

// reported checks that each sensor that can see a try has done so.
func (p *Preflight) reported(events []event.Event, proto string, to netip.AddrPort) error {
	var errs []error
	need := func(sensor string, kind event.Kind, proto string) {
		if !slices.ContainsFunc(events, func(e event.Event) bool {
			return e.Kind == kind && e.Proto == proto && e.Dst == to.Addr().String() && (e.DstPort == to.Port() || strings.HasPrefix(proto, "icmp"))
		}) {
			errs = append(errs, fmt.Errorf("%s gave no %s event", sensor, kind))
		}
	}
	need("the guest's sensor", event.KindConnect, proto)
	need("the guest's sensor", event.KindSend, proto)
	need("the capture", event.KindFlow, proto)
	if to.Port() == network.DNSPort {
		need("the capture", event.KindDNS, proto)
		need("the gateway", event.KindRefusal, event.ProtoDNS)
	} else if p.Network.ToGateway(proto, to) {
		need("the gateway", event.KindRefusal, proto)
	}
	return errors.Join(errs...)
}

// pause checks that a paused guest does not answer, and that a resumed one does.
func (p *Preflight) pause(ctx context.Context) error {
	p.Pausing.Lock()
	defer p.Pausing.Unlock()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err := p.Guest.Machine.Pause(ctx); err != nil {
		return err
	}
	answer := make(chan error, 1)
	go func() { answer <- p.Guest.Envd.Sync(ctx) }()
	select {
	case err := <-answer:
		return errors.Join(errors.New("the guest answered while it was paused"), err)
	case <-time.After(stillFor):
	}
	if err := p.Guest.Machine.Resume(ctx); err != nil {
		return err
	}
	return <-answer
}
