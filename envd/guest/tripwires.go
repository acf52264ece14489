package guest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"amberlab/monitor/event"
	"amberlab/monitor/sensor"
)

// arm sets the canaries' tripwires, and readies those of the rules.
func (s *server) arm(tripwires []event.Tripwire) (err error) {
	s.tripwires.Store(&tripwires)
	for number, tripwire := range tripwires {
		if tripwire.Rule == "" {
			err = errors.Join(err, s.armCanary(number, tripwire))
		}
	}
	return errors.Join(err, s.filter.install(s.workload, tripwires))
}

func (s *server) armCanary(number int, tripwire event.Tripwire) error {
	path, err := filepath.EvalSymlinks(tripwire.Path)
	if err != nil {
		return err
	}
	inLayer := fmt.Sprintf("/proc/self/fd/%d%s", s.upper.Fd(), path)
	if !exists(inLayer) {
		inLayer = "" // it is on a file system in memory
	}
	return s.sensor.Arm(number, tripwire, path, inLayer)
}

// enforce puts the rules' tripwires in force, on the paths as they are now.
func (s *server) enforce() error {
	tripwires := s.tripwires.Load()
	if tripwires == nil {
		return nil
	}
	mounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		return err
	}
	var rules []sensor.Rule
	for number, tripwire := range *tripwires {
		if tripwire.Rule == "" {
			continue
		}
		rule := sensor.Rule{Number: number, Tripwire: tripwire}
		if tripwire.Syscall == "" {
			for _, path := range spellings(tripwire.Path) {
				rule.Places = append(rule.Places, places(mounts, path)...)
			}
		}
		rules = append(rules, rule)
	}
	if err := s.sensor.Enforce(rules); err != nil {
		return err
	}
	s.filter.enforced.Store(true)
	return nil
}

func (s *server) lift(numbers []int) error {
	var lifted [event.MaxTripwires]bool
	before := s.filter.lifted.Load()
	for number := range lifted {
		lifted[number] = len(numbers) == 0 || slices.Contains(numbers, number) || before != nil && before[number]
	}
	s.filter.lifted.Store(&lifted)
	return s.sensor.Lift(&lifted)
}

// spellings returns a path, and what it becomes as each link on it is followed.
// A tripwire on them all also keeps those links from being changed.
func spellings(path string) []string {
	const maxLinks = 40
	all := []string{path}
	for at, names := "/", strings.Split(path, "/"); len(names) > 0 && len(all) <= maxLinks; {
		at, names = filepath.Join(at, names[0]), names[1:]
		if target, err := os.Readlink(at); err == nil {
			if at = filepath.Dir(at); filepath.IsAbs(target) {
				at = "/"
			}
			names = append(strings.Split(target, "/"), names...)
			all = append(all, filepath.Join(at, filepath.Join(names...)))
		}
	}
	return all
}

// places returns where a path is in its file system, and what is mounted beneath it.
func places(mounts []*mountinfo.Info, path string) []sensor.Place {
	within := func(path, folder string) bool {
		return strings.HasPrefix(path+"/", strings.TrimSuffix(folder, "/")+"/")
	}
	place := func(m *mountinfo.Info, rest string) sensor.Place {
		return sensor.Place{Type: m.FSType, Device: unix.Mkdev(uint32(m.Major), uint32(m.Minor)), Path: filepath.Join(m.Root, rest)}
	}
	var all []sensor.Place
	var holder *mountinfo.Info
	for _, m := range mounts {
		if within(path, m.Mountpoint) && (holder == nil || len(m.Mountpoint) >= len(holder.Mountpoint)) {
			holder = m
		} else if within(m.Mountpoint, path) {
			all = append(all, place(m, ""))
		}
	}
	if holder != nil {
		all = append(all, place(holder, strings.TrimPrefix(path, holder.Mountpoint)))
	}
	return all
}
