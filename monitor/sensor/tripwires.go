package sensor

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"amberlab/monitor/event"
)

// firstNode keeps the ids of nodes apart from the numbers of file systems.
const firstNode = 1 << 31

// Place is a path within one file system.
type Place struct {
	// Type is the file system's, and Device its number as stat gives it.
	Type   string
	Device uint64
	Path   string
}

// Rule is a rule's tripwire. Its records carry Number.
type Rule struct {
	Number int
	event.Tripwire
	// Places are what its path stands for.
	Places []Place
}

func wireFor(number int, t event.Tripwire) bpfWire {
	mode := bpfModeMODE_REPORT
	if t.Hold {
		mode = bpfModeMODE_HOLD
	} else if t.Deny {
		mode = bpfModeMODE_DENY
	}
	return bpfWire{Mode: uint16(mode), Number: uint16(number)}
}

func (w *bpfWire) raise(to bpfWire) {
	if to.Mode > w.Mode {
		*w = to
	}
}

// Arm sets a canary's tripwire on the file at path, and on layerPath, the same
// file in the overlay's upper layer, unless that is empty. Its records carry number.
func (s *Sensor) Arm(number int, t event.Tripwire, path, layerPath string) error {
	mark := bpfMark{Wire: wireFor(number, t)}
	if err := s.mark(path, mark); err != nil || layerPath == "" {
		return err
	}
	mark.InLayer = 1
	return s.mark(layerPath, mark)
}

func (s *Sensor) mark(path string, mark bpfMark) error {
	file, err := os.OpenFile(path, unix.O_PATH, 0)
	if err != nil {
		return err
	}
	if err := s.objects.Marks.Put(int32(file.Fd()), mark); err != nil {
		return errors.Join(fmt.Errorf("mark %s: %w", path, err), file.Close())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.marked = append(s.marked, file)
	return nil
}

// Enforce sets the rules' tripwires. It can only report one on a system call:
// the caller must fail that call, with EPERM, or with ErrHeld to have it held.
func (s *Sensor) Enforce(rules []Rule) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rules = rules
	if slices.ContainsFunc(rules, func(r Rule) bool { return r.Syscall == "" }) {
		if err := s.objects.PathsWired.Set(uint32(1)); err != nil {
			return err
		}
	}
	return s.rearm()
}

func (s *Sensor) raisePlaces(wire bpfWire, t event.Tripwire, places []Place) error {
	for _, place := range places {
		system, shared := map[string]uint32{"proc": unix.PROC_SUPER_MAGIC, "sysfs": unix.SYSFS_MAGIC}[place.Type]
		if !shared {
			system = kernelDevice(place.Device)
		}
		nodes, err := s.nodesTo(system, place.Path)
		if err != nil {
			return err
		}
		for i, node := range nodes {
			read, write := &node.ReadBeneath, &node.WriteBeneath
			if i == len(nodes)-1 {
				read, write = &node.Read, &node.Write
			}
			if strings.Contains(t.Access, "r") {
				read.raise(wire)
			}
			if strings.Contains(t.Access, "w") {
				write.raise(wire)
			}
		}
	}
	return nil
}

// nodesTo returns the nodes from a file system's root to a path in it.
func (s *Sensor) nodesTo(system uint32, path string) ([]*bpfNode, error) {
	names := strings.FieldsFunc(path, func(r rune) bool { return r == '/' })
	var nodes []*bpfNode
	parent := system
	for _, name := range append([]string{""}, names...) {
		if len(names) > event.MaxTripwireDepth || len(name) > event.MaxTripwireName {
			return nil, fmt.Errorf("%s is too deep or has too long a name", path)
		}
		key := bpfName{Parent: parent}
		copy(key.Text[:], name)
		if s.nodes[key] == nil {
			s.nodes[key] = &bpfNode{Id: firstNode + uint32(len(s.nodes))}
		}
		nodes, parent = append(nodes, s.nodes[key]), s.nodes[key].Id
	}
	return nodes, nil
}

// storeNodes copies them all, since a new tripwire changes those above it.
func (s *Sensor) storeNodes() error {
	keys, values := make([]bpfName, 0, len(s.nodes)), make([]bpfNode, 0, len(s.nodes))
	for key, node := range s.nodes {
		keys, values = append(keys, key), append(values, *node)
	}
	_, err := s.objects.Names.BatchUpdate(keys, values, nil)
	return err
}

func (s *Sensor) raiseCall(wire bpfWire, t event.Tripwire) error {
	all, err := places(t.Syscall)
	for _, place := range all {
		s.calls[place].raise(wire)
	}
	return err
}

// rearm sets the rules' tripwires anew, so that one which is lifted no longer
// hides a weaker one in its place.
func (s *Sensor) rearm() error {
	clear(s.calls[:])
	for _, node := range s.nodes {
		if node.Write.Mode != uint16(bpfModeMODE_TAMPER) {
			*node = bpfNode{Id: node.Id}
		}
	}
	for _, rule := range s.rules {
		rule.Hold = rule.Hold && !s.lifted[rule.Number]
		var err error
		if wire := wireFor(rule.Number, rule.Tripwire); rule.Syscall != "" {
			err = s.raiseCall(wire, rule.Tripwire)
		} else {
			err = s.raisePlaces(wire, rule.Tripwire, rule.Places)
		}
		if err != nil {
			return fmt.Errorf("set the tripwire of rule %s: %w", rule.Rule, err)
		}
	}
	return errors.Join(s.storeNodes(), s.objects.CallWires.Set(s.calls))
}

// ErrHeld is the kernel's ERESTARTNOINTR, with which a call is made again if its
// task ever goes on.
const ErrHeld = unix.Errno(513)

// Lift makes the numbered tripwires report what they would have held, and has
// the held calls made again once the workload runs.
func (s *Sensor) Lift(lifted *[event.MaxTripwires]bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lifted = *lifted
	if err := errors.Join(s.objects.Lifted.Set(s.lifted), s.rearm(), s.drain()); err != nil {
		return err
	}
	for _, pid := range s.held {
		_ = unix.Kill(pid, unix.SIGCONT) // it may have been killed
	}
	s.held = nil
	return nil
}
