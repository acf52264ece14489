//go:build linux

package survey

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"amberlab/envd/wire"
)

const (
	// maxStrings bounds a process's arguments, its environment, and the targets of its descriptors.
	maxStrings     = 128 << 10
	maxDescriptors = 1024
)

// pids lists every process but envd, in order.
func (s *Surveyor) pids() ([]string, error) {
	names, _, err := s.proc.list(".", 1<<20)
	names = slices.DeleteFunc(names, func(name string) bool { return number(name) <= 1 })
	slices.SortFunc(names, byNumber)
	return names, err
}

func number(text string) uint32 {
	n, _ := strconv.ParseUint(text, 10, 32)
	return uint32(n)
}

func byNumber(a, b string) int { return cmp.Compare(number(a), number(b)) }

func (s *Surveyor) processes(out *answer, pids []string) {
	users, sockets := s.users(), socketTables{}
	count := 0
	for _, pid := range pids {
		p, task := s.process(pid)
		if p == nil {
			continue
		}
		if count++; count > wire.MaxSurveyProcesses || out.full() {
			out.cut("the processes from %s on were not examined", pid)
			return
		}
		p.User = users[p.UID]
		s.descriptors(p, task, sockets)
		out.send(wire.SurveyRecord{Process: p})
	}
}

// process returns nil for one of the kernel's own. task is the folder in /proc
// of a thread that is alive, since the first may have ended before the others.
func (s *Surveyor) process(pid string) (p *wire.Process, task string) {
	text, _, err := s.proc.read(pid+"/status", 64<<10)
	status := map[string]string{}
	for line := range strings.Lines(string(text)) {
		key, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ":\t")
		status[key] = value
	}
	if err != nil || status["Kthread"] == "1" {
		return nil, ""
	}
	effective := func(key string) uint32 { return number(append(strings.Fields(status[key]), "", "")[1]) }
	p = &wire.Process{
		PID: number(pid), PPID: number(status["PPid"]), UID: effective("Uid"), GID: effective("Gid"),
		State: strings.Trim(strings.TrimLeft(status["State"], "RSDTtXZPI"), " ()"), Threads: int(number(status["Threads"])),
		Comm: encode(status["Name"]),
	}
	task = pid
	if p.State == "zombie" {
		if threads, _, _ := s.proc.list(pid+"/task", 2); len(threads) > 1 {
			task, p.State = pid+"/task/"+threads[1], "first thread ended"
		}
	}
	p.Program, p.Dir = s.proc.readlink(task+"/exe"), s.proc.readlink(task+"/cwd")
	list := func(name string) []string {
		data, more, _ := s.proc.read(task+"/"+name, maxStrings) // a zombie has none
		if p.Truncated = p.Truncated || more; len(data) == 0 {
			return []string{}
		}
		return strings.Split(strings.TrimSuffix(encode(string(data)), "\x00"), "\x00")
	}
	p.Args, p.Env = list("cmdline"), list("environ")
	return p, task
}

var accesses = map[uint64]string{unix.O_RDONLY: "r", unix.O_WRONLY: "w", unix.O_RDWR: "rw"}

func (s *Surveyor) descriptors(p *wire.Process, task string, sockets socketTables) {
	names, more, _ := s.proc.list(task+"/fd", maxDescriptors)
	slices.SortFunc(names, byNumber)
	p.Files, p.Truncated = []wire.OpenFile{}, p.Truncated || more
	room := maxStrings
	for _, name := range names {
		f := wire.OpenFile{FD: int(number(name)), Target: s.proc.readlink(task + "/fd/" + name)}
		if room -= len(f.Target); room < 0 {
			p.Truncated = true
			return
		}
		info, _, _ := s.proc.read(task+"/fdinfo/"+name, 128)
		if fields := strings.Fields(string(info)); len(fields) > 3 {
			flags, _ := strconv.ParseUint(fields[3], 8, 64)
			f.Access = accesses[flags&(unix.O_ACCMODE|unix.O_PATH)]
		}
		if inode, ok := strings.CutPrefix(f.Target, "socket:["); ok {
			f.Socket = sockets.of(s.proc, task)[strings.TrimSuffix(inode, "]")]
		}
		p.Files = append(p.Files, f)
	}
}

// users names users as the template does, since the workload may have renamed them.
func (s *Surveyor) users() map[uint32]string {
	users := map[uint32]string{}
	for _, v := range s.volumes {
		data, _, _ := v.lower.read("etc/passwd", 1<<20)
		for line := range strings.Lines(string(data)) {
			if fields := strings.Split(line, ":"); len(fields) > 2 {
				users[number(fields[2])] = encode(fields[0])
			}
		}
	}
	return users
}
