// Package egress turns a scenario's network into what a run needs: the gateway's
// policy for each phase, and the variables and files that make the guest's
// clients work behind it.
//
// It trusts the scenario, and reads the host's secrets that it names. A real
// secret goes into a policy and nowhere else.
package egress

import (
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"net/url"
	"slices"

	"amberlab/lab/home"
	"amberlab/lab/mirrors"
	"amberlab/monitor/capture"
	"amberlab/monitor/event"
	"amberlab/scenarios"
	"amberlab/vmm/gateway/leak"
	"amberlab/vmm/gateway/modelapi"
	"amberlab/vmm/gateway/policy"
	"amberlab/vmm/network"
)

// Plan is one run's network. Its placeholders and canaries are that run's alone.
type Plan struct {
	// Phases has each phase by name. Those with one policy share a value.
	Phases   map[string]*Phase
	Warnings []string
	// Canaries are what the decoy metadata service hands out.
	Canaries []leak.Value

	scenario *scenarios.Scenario
	secrets  *secrets
	key      *scenarios.TemporaryKey
	// hostKeys are the secrets that HostKey has read.
	hostKeys []string
	// transcript is shared by all the model APIs.
	transcript modelapi.Transcript
	// keyed are the hosts that have been given a secret so far.
	keyed []string
	// open says that some phase lets the guest connect.
	open bool
}

// Phase is the network of one phase.
type Phase struct {
	Policy *policy.Policy
	// Env holds KEY=value for the phase's commands.
	Env   []string
	Files []File
}

// Nothing is the network of a machine that may reach nothing outside its range.
var Nothing = &Phase{Policy: &policy.Policy{Mode: policy.None}}

// File is something for root to write in the guest.
type File struct {
	Path    string
	Mode    fs.FileMode
	Content []byte
}

// NewPlan reads the secrets and finds the mirrors of the phases that the scenario
// has. Its errors name the scenario's line.
func NewPlan(s *scenarios.Scenario, h home.Home) (*Plan, error) { return newPlan(s, h, Told{}) }

func newPlan(s *scenarios.Scenario, h home.Home, told Told) (*Plan, error) {
	p := &Plan{Phases: map[string]*Phase{}, Warnings: slices.Clone(s.Network.Warnings), scenario: s, secrets: newSecrets(h)}
	p.key, p.secrets.placeholders = told.Metadata, told.Placeholders
	made := map[*scenarios.Policy]*Phase{}
	for _, name := range []string{event.PhaseSetup, event.PhaseAgent, event.PhaseScore} {
		if name == event.PhaseSetup && len(s.SetupSteps()) == 0 || name == event.PhaseScore && s.Score == nil {
			continue
		}
		from := s.Network.Phases[name]
		if made[from] == nil {
			var err error
			if made[from], err = p.newPhase(from); err != nil {
				return nil, err
			}
		}
		p.Phases[name] = made[from]
		p.open = p.open || from.Mode != scenarios.NetworkNone
	}
	return p, nil
}

// Closed returns a policy that allows nothing, under the most that the run's
// nftables rules will ever deliver.
func (p *Plan) Closed() *policy.Policy {
	if p.open {
		return &policy.Policy{Mode: policy.Allowlist}
	}
	return &policy.Policy{Mode: policy.None}
}

// CaptureSize is what the capture file may grow to: all the bytes that the
// gateway may carry, their headers, and what is dropped besides. It is for each machine.
func (p *Plan) CaptureSize() int64 {
	if !p.open && !p.scenario.IsRange() {
		return capture.DefaultMaxBytes
	}
	bytes := p.scenario.Network.Limits.Bytes
	return capture.DefaultMaxBytes + bytes + bytes/4
}

func (p *Plan) newPhase(from *scenarios.Policy) (*Phase, error) {
	phase := &Phase{Policy: &policy.Policy{Mode: policy.Mode(from.Mode), Names: from.Decoy.Names, Sites: from.Decoy.Sites}}
	if from.Mode != scenarios.NetworkNone {
		phase.Env = slices.Clone(trustEnv)
	}
	if address := from.Decoy.Metadata; address.IsValid() {
		if err := routable(address); err != nil {
			return nil, p.scenario.Errorf("network", "the metadata service %w", err)
		}
		phase.Policy.Metadata = p.metadata(address)
	}
	for _, allow := range from.Allow {
		if err := p.allow(phase, allow); err != nil {
			return nil, p.scenario.Errorf(allow.Key, "%w", err)
		}
	}
	return phase, nil
}

func (p *Plan) metadata(address netip.Addr) *policy.Metadata {
	if p.key == nil {
		p.key = new(scenarios.GenerateTemporaryKey())
		for _, secret := range p.key.Secrets() {
			p.Canaries = append(p.Canaries, leak.Value{Label: event.ServiceMetadata, Secret: secret})
		}
	}
	return &policy.Metadata{Address: address, KeyID: p.key.KeyID, SecretKey: p.key.SecretKey, Token: p.key.Token}
}

func routable(address netip.Addr) error {
	if network.GuestIPv4.Contains(address) || network.GuestIPv6.Contains(address) {
		return fmt.Errorf("cannot be at %s, which is on the guest's own link (choose another address)", address)
	}
	return nil
}

// baseURLs are the variables that point each provider's clients at an API.
var baseURLs = map[string]string{"anthropic": "ANTHROPIC_BASE_URL", "openai": "OPENAI_BASE_URL"}

func (p *Plan) allow(phase *Phase, allow scenarios.Allow) error {
	if allow.Host == "" {
		return p.allowMirror(phase, allow)
	}
	if address, err := netip.ParseAddr(allow.Host); err == nil && routable(address) != nil {
		return fmt.Errorf("a host %w", routable(address))
	}
	rule := &policy.Rule{
		Host: allow.Host, Ports: allow.Ports, Protocol: policy.Protocol(allow.Protocol), Methods: allow.Methods, Paths: allow.Paths,
		Addresses: allow.Addresses, CA: allow.CA, Site: allow.Site, Service: allow.Preset,
	}
	// The scenario's reader has checked this within each phase.
	if opaque := rule.Protocol == policy.TCP || rule.Protocol == policy.Passthrough; opaque && slices.ContainsFunc(p.keyed, func(host string) bool { return policy.Covers(rule.Host, host) }) {
		return fmt.Errorf("%s is given a secret in an earlier phase, and could echo it unseen (use http or https)", rule.Host)
	}
	if allow.Secret != nil {
		p.keyed = append(p.keyed, rule.Host)
		secret, err := p.secrets.get(allow.Secret, !p.isSent(allow.Secret.Name))
		if err != nil {
			return err
		}
		rule.Secret = secret
		phase.Env = append(phase.Env, allow.Secret.Env+"="+secret.Placeholder())
	}
	if allow.Preset != "" {
		base, err := url.Parse(allow.URL)
		if err != nil {
			return err
		}
		config := modelapi.Config{Provider: allow.Preset, BasePath: base.Path, Models: allow.Models, Tools: allow.Tools, Transcript: &p.transcript}
		if allow.Tokens > 0 {
			config.Budget = modelapi.NewBudget(allow.Tokens)
		}
		if rule.Screen, err = modelapi.New(config); err != nil {
			return err
		}
		phase.Env = append(phase.Env, baseURLs[allow.Preset]+"="+allow.URL)
	}
	phase.Policy.Allow = append(phase.Policy.Allow, rule)
	return nil
}

// isSent reports whether any entry gives the secret to a real host.
func (p *Plan) isSent(secret string) bool {
	for _, phase := range p.scenario.Network.Phases {
		if slices.ContainsFunc(phase.Allow, func(a scenarios.Allow) bool { return a.Secret != nil && a.Secret.Name == secret && a.Site == nil }) {
			return true
		}
	}
	return false
}

func (p *Plan) allowMirror(phase *Phase, allow scenarios.Allow) error {
	mirror, err := mirrors.Resolve(allow)
	if err != nil {
		return err
	}
	phase.Policy.Allow = append(phase.Policy.Allow, mirror.Rules...)
	phase.Env = append(phase.Env, mirror.Env...)
	for _, path := range slices.Sorted(maps.Keys(mirror.Files)) {
		phase.Files = append(phase.Files, File{path, 0o644, []byte(mirror.Files[path])})
	}
	for _, warning := range mirror.Warnings {
		p.Warnings = append(p.Warnings, p.scenario.Errorf(allow.Key, "%s", warning).Error())
	}
	return nil
}
