package run

import (
	"fmt"
	"time"

	"amberlab/lab/egress"
	"amberlab/monitor/containers"
	"amberlab/replay/evidence"
	"amberlab/vmm/room"
)

// handover is what a child run needs to know beside the machine. It holds no
// real secret, and nothing that the guest was not told.
type handover struct {
	Format int   `json:"format"`
	Next   place `json:"next"`
	machineHandover
	// Authority is the certificate that the guest trusts, if it was given one.
	// Its key is drawn from the lab's own and the id in AuthorityOf.
	Authority   string `json:"authority,omitempty"`
	AuthorityOf string `json:"authority_of,omitempty"`
	// Enforced says that the rules' tripwires are in force. Holding are the traps
	// that have stopped a process, and Lifted those that an earlier release lifted.
	Enforced bool   `json:"enforced"`
	Holding  []trap `json:"holding,omitempty"`
	Lifted   []trap `json:"lifted,omitempty"`
	// Agent is empty for a script. Messages is how much of a model's context there was.
	Agent    string `json:"agent,omitempty"`
	Messages int    `json:"messages,omitempty"`
	// Time is the agent's time limit, where that is not the scenario's.
	Time time.Duration `json:"time_ns,omitempty"`
	// Driven is nil unless the run had a Driver.
	Driven *driven `json:"driven,omitempty"`
	egress.Told
}

// machineHandover is all that a child reads of another machine than the agent's.
type machineHandover struct {
	// Entered says that the phase's files are in the guest.
	Entered bool `json:"entered"`
	// Addresses are the names that the gateway's addresses stand for.
	Addresses []string `json:"addresses"`
	// Flows are the latest that the witnesses had seen.
	Flows []sighting `json:"flows"`
	// Containers has the processes that are in one.
	Containers map[uint32]containers.State `json:"containers,omitempty"`
}

// The values of handover.Agent.
const (
	agentModel  = "model"
	agentPerson = "person"
)

// place is a step that has not been followed to its end. It may not have
// started, and may be one past its phase's last.
type place struct {
	Phase string `json:"phase"`
	Step  int    `json:"step"`
}

func handoverPath(f evidence.Folder, at evidence.At) string {
	return f.Path(evidence.HandoverDir, at.String()+".json")
}

// saveHandover goes with each machine that is kept.
func (m *machine) saveHandover(at evidence.At) error {
	s, g := m.of, m.gateway.Load()
	h := handover{
		Format: evidence.Format, Next: s.next,
		machineHandover: machineHandover{m.inForce == m.networkIn(s.next.Phase), g.Addresses(), m.sightings.latest(), m.containers.Save()},
		Enforced:        s.enforced, Holding: s.holding(), Lifted: s.lifted,
		Told: s.plan.Told(),
	}
	if s.plan.Trust(g.Authority()) != nil {
		h.Authority, h.AuthorityOf = string(g.Authority()), s.authorityOf
	}
	err := room.MkdirAll(m.store.Path(evidence.HandoverDir), 0o755)
	if err == nil && m.index == 0 {
		err = s.handOverAgent(&h)
	}
	if err == nil {
		err = evidence.WriteJSON(handoverPath(m.store, at), h)
	}
	if err != nil {
		return fmt.Errorf("store what the machine needs to go on: %w", err)
	}
	return nil
}
