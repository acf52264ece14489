//go:build linux

package survey

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"amberlab/envd/wire"
)

// plantedRoom comes out of envd's own memory.
const plantedRoom = 8 << 20

// volume is a mount that the workload can keep files in.
type volume struct {
	mount
	// now shows it without what is mounted on it. Only the root has layers.
	now, upper, lower tree
	// planted is by folder, and then by name.
	planted map[string]map[string]*planted
}

// planted is a file as the lab left it.
type planted struct {
	wire.File
	// content is nil if there was no room for it, and then sum stands for it.
	content []byte
	sum     [sha256.Size]byte
}

type mount struct{ device, at, kind string }

func (m mount) inMemory() bool { return m.kind == "tmpfs" || m.kind == "devtmpfs" || m.kind == "ramfs" }

// mounts returns those of a process's mounts that can hold files.
func (s *Surveyor) mounts(pid string) (all []mount, err error) {
	info, _, err := s.proc.read(pid+"/mountinfo", 1<<20)
	for line := range strings.Lines(string(info)) {
		before, after, _ := strings.Cut(line, " - ")
		if fields := strings.Split(before, " "); len(fields) > 4 {
			m := mount{device: fields[2], at: fields[4]}
			if m.kind, _, _ = strings.Cut(after, " "); m.inMemory() || m.kind == "ext4" || m.kind == "overlay" {
				all = append(all, m)
			}
		}
	}
	return all, err
}

func (s *Surveyor) hold(upper tree, rootDisk string) (err error) {
	if s.proc, err = mountAnew("proc", ""); err != nil {
		return err
	}
	all, err := s.mounts("1")
	for _, m := range all {
		fd, cloneErr := unix.OpenTree(unix.AT_FDCWD, m.at, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
		if cloneErr != nil {
			return fmt.Errorf("hold %s: %w", m.at, cloneErr)
		}
		v := &volume{mount: m, now: tree(fd), upper: noTree, lower: noTree, planted: map[string]map[string]*planted{}}
		if m.at == "/" {
			var lowerErr error
			v.upper = upper
			v.lower, lowerErr = mountAnew("ext4", rootDisk)
			err = errors.Join(err, lowerErr)
		}
		s.volumes = append(s.volumes, v)
	}
	return err
}

// otherMounts names the file systems in memory that the workload made itself.
func (s *Surveyor) otherMounts(out *answer, pids []string) {
	seen := map[string]bool{}
	for _, v := range s.volumes {
		seen[v.device] = true
	}
	for _, pid := range append([]string{"1"}, pids...) {
		namespace := s.proc.readlink(pid + "/ns/mnt")
		if seen[namespace] {
			continue
		}
		seen[namespace] = true
		all, _ := s.mounts(pid) // a zombie has none
		for _, m := range all {
			if m.inMemory() && !seen[m.device] {
				seen[m.device] = true
				out.omit("the %s that process %s sees at %s was not examined", m.kind, pid, m.at)
			}
		}
	}
}

// Planted takes files, as they are now, and their new folders for the lab's work.
// One that it cannot read will be put down to the workload.
func (s *Surveyor) Planted(paths ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, given := range paths {
		resolved, err := filepath.EvalSymlinks(given)
		var on *volume
		for _, v := range s.volumes {
			if within(resolved, v.at) && (on == nil || len(v.at) >= len(on.at)) {
				on = v
			}
		}
		if err != nil || on == nil {
			continue
		}
		name, _ := filepath.Rel(on.at, resolved)
		for name != "." && s.remember(on, name) {
			name = path.Dir(name)
		}
	}
}

// remember reports false for a folder that is not new, since those above it are not either.
func (s *Surveyor) remember(v *volume, name string) bool {
	dir, base := path.Dir(name), path.Base(name)
	now, _ := v.now.describe(name)
	if now == nil {
		return false
	}
	p := &planted{File: *now}
	switch now.Type {
	case wire.TypeFolder:
		if was, _ := v.lower.describe(name); was != nil || v.planted[dir][base] != nil {
			return false
		}
	case wire.TypeFile:
		if err := s.keep(p, v, name); err != nil {
			return false
		}
	}
	if v.planted[dir] == nil {
		v.planted[dir] = map[string]*planted{}
	}
	v.planted[dir][base] = p
	return true
}

func (s *Surveyor) keep(p *planted, v *volume, name string) error {
	f, err := v.now.open(name, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	if p.Size > s.room {
		p.sum, err = hash(f, p.Size)
		return err
	}
	s.room -= p.Size
	p.content = make([]byte, p.Size)
	_, err = io.ReadFull(f, p.content)
	return err
}

func hash(r io.Reader, size int64) (sum [sha256.Size]byte, err error) {
	h := sha256.New()
	_, err = io.CopyN(h, r, size)
	h.Sum(sum[:0])
	return sum, err
}

// within reports whether a path is dir, or is in it.
func within(name, dir string) bool {
	rest, ok := strings.CutPrefix(name, dir)
	return ok && (dir == "/" || rest == "" || rest[0] == '/')
}
