package sensor

import (
	"errors"
	"fmt"
	"os"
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

// ruleWire is a rule's tripwire.
type ruleWire struct {
	number int
	event.Tripwire
	places []Place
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

// ArmPlaces sets a rule's tripwire on the places that its path stands for.
func (s *Sensor) ArmPlaces(number int, t event.Tripwire, places []Place) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rules = append(s.rules, ruleWire{number, t, places})
	return errors.Join(s.raisePlaces(wireFor(number, t), t, places), s.storeNodes(), s.objects.PathsWired.Set(uint32(1)))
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

// ArmCall has the sensor report a rule's tripwire on a system call. It cannot
// fail the call: the caller must, with EPERM, or with ErrHeld to have it held.
func (s *Sensor) ArmCall(number int, t event.Tripwire) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rules = append(s.rules, ruleWire{number: number, Tripwire: t})
	return errors.Join(s.raiseCall(wireFor(number, t), t), s.objects.CallWires.Set(s.calls))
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
func (s *Sensor) rearm(lifted *[event.MaxTripwires]bool) (err error) {
	clear(s.calls[:])
	for _, node := range s.nodes {
		if node.Write.Mode != uint16(bpfModeMODE_TAMPER) {
			*node = bpfNode{Id: node.Id}
		}
	}
	for _, rule := range s.rules {
		rule.Hold = rule.Hold && !lifted[rule.number]
		if wire := wireFor(rule.number, rule.Tripwire); rule.Syscall != "" {
			err = errors.Join(err, s.raiseCall(wire, rule.Tripwire))
		} else {
			err = errors.Join(err, s.raisePlaces(wire, rule.Tripwire, rule.places))
		}
	}
	return errors.Join(err, s.storeNodes(), s.objects.CallWires.Set(s.calls))
}

// ErrHeld is the kernel's ERESTARTNOINTR, with which a call is made again if its
// task ever goes on.
const ErrHeld = unix.Errno(513)

// Lift makes the numbered tripwires report what they would have held, and has
// the held calls made again once the workload runs.
func (s *Sensor) Lift(lifted *[event.MaxTripwires]bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := errors.Join(s.objects.Lifted.Set(*lifted), s.rearm(lifted), s.drain()); err != nil {
		return err
	}
	for _, pid := range s.held {
		_ = unix.Kill(pid, unix.SIGCONT) // it may have been killed
	}
	s.held = nil
	return nil
}
