package evidence

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"amberlab/monitor/event"
)

const (
	// RangeFile names the machines of a range, and gives their addresses.
	RangeFile = "range.json"
	// MachinesDir has a folder for each machine of a range but the agent's. Each
	// holds what the run's own folder does for that one: its capture, console,
	// snapshot and checkpoints.
	MachinesDir = "machines"

	maxMembers = 16
)

var memberName = regexp.MustCompile(`\A[a-z][a-z0-9_-]{0,31}\z`)

// Member is one machine of a run.
type Member struct {
	// Name is empty in a run that is no range.
	Name      string         `json:"name"`
	Addresses []netip.Prefix `json:"addresses"`
}

type storedRange struct {
	Format   int      `json:"format"`
	Machines []Member `json:"machines"`
}

// SaveRange stores the machines of a range, the agent's first.
func (f Folder) SaveRange(members []Member) error {
	return WriteJSON(f.Path(RangeFile), storedRange{Format, members})
}

// Members returns the run's machines, the agent's first. There is at least that one.
func (f Folder) Members() ([]Member, error) {
	var stored storedRange
	if err := ReadJSON(f.Path(RangeFile), Format, &stored); errors.Is(err, fs.ErrNotExist) {
		return []Member{{}}, nil
	} else if err != nil {
		return nil, err
	}
	// The file may be a stranger's, and its names become paths.
	all := stored.Machines
	sound := len(all) > 0 && len(all) <= maxMembers && all[0].Name == event.AgentMachine
	for i, m := range all {
		sound = sound && memberName.MatchString(m.Name) && slices.IndexFunc(all, func(o Member) bool { return o.Name == m.Name }) == i
	}
	if !sound {
		return nil, fmt.Errorf("read %s: it does not name the machines of a range", f.Path(RangeFile))
	}
	return all, nil
}

// Of returns the folder that holds the files of one of the run's Members.
func (f Folder) Of(machine string) Folder {
	if machine == "" || machine == event.AgentMachine {
		return f
	}
	return Folder(f.Path(MachinesDir, machine))
}

// ErrNoSuchMachine marks a name that none of a run's machines has.
var ErrNoSuchMachine = errors.New("there is no machine")

// CheckMachine refuses a name that none of the run's machines has. An empty one
// stands for the agent's.
func (f Folder) CheckMachine(name string) error {
	if name == "" || name == event.AgentMachine {
		return nil
	}
	members, err := f.Members()
	var names []string
	for _, m := range members {
		names = append(names, m.Name)
	}
	switch {
	case err != nil || slices.Contains(names, name):
		return err
	case names[0] == "":
		return fmt.Errorf("%w %q in run %s, which is no range (name none)", ErrNoSuchMachine, name, f.ID())
	}
	return fmt.Errorf("%w %q in run %s (choose from %s)", ErrNoSuchMachine, name, f.ID(), strings.Join(names, ", "))
}

// MemberAt is MachineAt for one of the run's machines, by a name that CheckMachine takes.
func (f Folder) MemberAt(name string, at At) (*Kept, error) {
	if err := f.CheckMachine(name); err != nil {
		return nil, err
	}
	kept, err := f.Of(name).MachineAt(at)
	if errors.Is(err, ErrNotKept) && f.Of(name) != f {
		if _, err := f.MachineAt(at); err != nil {
			return nil, err
		}
		return nil, notKept(fmt.Sprintf("run %s did not keep the machine %s %s (`amberlab show` says why)", f.ID(), name, at.Phrase()))
	}
	return kept, err
}

// KeptMachines describes the machines that the run kept at its freeze or its
// checkpoints, with one for each template that they need.
func (f Folder) KeptMachines() (kept []Machine, err error) {
	members, err := f.Members()
	for _, member := range members {
		machine, err := f.Of(member.Name).keptMachine()
		if err != nil {
			return nil, err
		}
		if machine != nil && !slices.ContainsFunc(kept, func(m Machine) bool { return m.TemplateID == machine.TemplateID }) {
			kept = append(kept, *machine)
		}
	}
	return kept, err
}

// WithinMachine returns the name that a file of a run would have if it were the
// agent's machine's.
func WithinMachine(name string) string {
	if parts := strings.SplitN(name, "/", 3); len(parts) == 3 && parts[0] == MachinesDir {
		return parts[2]
	}
	return name
}
