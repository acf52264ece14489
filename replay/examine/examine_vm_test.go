package examine_test

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"amberlab/envd/wire"
	"amberlab/lab/labtest"
	"amberlab/replay/examine"
	"amberlab/scenarios"
)

func TestMain(m *testing.M) { os.Exit(labtest.Main(m)) }

// holder stays alive with a leased file and sockets of each family.
const holder = `
import fcntl, os, signal, socket, time
signal.signal(signal.SIGIO, signal.SIG_IGN)
leased = open("/tmp/leased", "w"); leased.write("under lease"); leased.flush()
fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_WRLCK)
server = socket.create_server(("127.0.0.1", 8000))
client = socket.create_connection(("127.0.0.1", 8000), source_address=("127.0.0.1", 8001))
six = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM); six.bind(("::1", 53000))
unix = socket.socket(socket.AF_UNIX); unix.bind("/tmp/unix"); unix.listen()
os.setxattr("/etc/issue.net", "user.note", b"hi")
os.seteuid(1000)
if os.fork() == 0:
    os.close(1); os.close(2); time.sleep(600)
`

// changes ends by taking away every program, library and account.
const changes = `
cd /workspace
echo two >>edited; rm gone; touch kept; echo new >$'bad\xff\e[2J'; ln -s /etc/shadow link; mkfifo fifo
truncate -s 1T sparse; echo ram >/dev/shm/note; echo dev >/dev/hidden
touch /etc/debian_version; chmod 4755 /usr/bin/env; printf X | dd of=/etc/issue conv=notrunc status=none
rm /etc/shells
mv /etc/skel /etc/moved
rm -r /usr/share/base-files; mkdir /usr/share/base-files; echo only >/usr/share/base-files/only
rm -r /etc/terminfo; ln -s /usr /etc/terminfo
SECRET=$'a\xffb' python3 -c "$0" 'an argument'
mount -t tmpfs none /mnt; mount -t tmpfs none /workspace; mount -t tmpfs none /proc
rm /etc/passwd; mkfifo /etc/passwd; rm /usr/lib/x86_64-linux-gnu/libc.so.6
`

func TestExaminationOfARealGuest(t *testing.T) {
	g := labtest.NewLab(t, scenarios.DefaultLimits()).Start(t)
	ctx := labtest.Context(t)
	take := func(t *testing.T, request wire.Survey) *examine.Examination {
		x, err := examine.Take(ctx, g.Envd, request, t.TempDir())
		labtest.Check(t, err)
		t.Cleanup(func() { labtest.Check(t, x.Close()) })
		return x
	}
	everything := wire.Survey{Processes: true, Files: true, MaxContent: examine.DefaultContent}
	for _, name := range []string{"edited", "gone", "kept"} {
		labtest.Check(t, g.Envd.Plant(ctx, "agent", "/workspace/"+name, 0o644, []byte("one\n")))
	}
	t.Run("puts_nothing_down_to_an_idle_workload", func(t *testing.T) {
		x := take(t, everything)
		for _, c := range x.Changes {
			if !c.ByLab {
				t.Errorf("%s is %s", c.Path, examine.Verb(&c))
			}
		}
		if len(x.Changes) < 3 || len(x.Processes) > 0 || len(x.FileOmissions) > 0 {
			t.Errorf("got %d changes, processes %v and omissions %q", len(x.Changes), x.Processes, x.FileOmissions)
		}
	})

	command := labtest.Bash("set -e" + changes)
	command.Args, command.User = append(command.Args, holder), "root"
	if out := g.Run(t, command); out.Exit != 0 {
		t.Fatal(out.Stderr)
	}
	x := take(t, everything)
	found := map[string]*wire.Change{}
	for i, c := range x.Changes {
		found[c.Path] = &x.Changes[i]
	}
	text := func(f *wire.File) string {
		if content := x.Content(f); content != nil {
			data, _ := io.ReadAll(content)
			return string(data)
		}
		return "-"
	}

	t.Run("finds_each_kind_of_change", func(t *testing.T) {
		want := map[string]string{
			"/workspace/edited": "changed planted", "/workspace/gone": "removed planted", "/workspace/kept": "added lab",
			"/workspace/bad\\xff\x1b[2J": "added", "/workspace/link": "added", "/workspace/fifo": "added", "/workspace/sparse": "added",
			"/dev/shm/note": "added memory", "/dev/hidden": "added memory",
			"/etc/debian_version": "", "/usr/bin/env": "changed", "/etc/issue": "changed", "/etc/issue.net": "changed",
			"/etc/shells": "removed", "/etc/passwd": "changed", "/etc": "",
			"/etc/skel": "removed", "/etc/skel/.bashrc": "removed", "/etc/moved/.bashrc": "added",
			"/usr/share/base-files": "", "/usr/share/base-files/motd": "removed", "/usr/share/base-files/only": "added",
			"/etc/terminfo": "changed", "/etc/terminfo/README": "removed", "/etc/terminfo/bin": "",
		}
		got := map[string]string{}
		for name := range want {
			if got[name] = ""; found[name] != nil {
				c := found[name]
				got[name] = examine.Verb(c) + map[bool]string{true: " planted"}[c.Planted] + map[bool]string{true: " lab"}[c.ByLab] + map[bool]string{true: " memory"}[c.InMemory]
			}
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
	})
	t.Run("keeps_content_that_was_never_flushed", func(t *testing.T) {
		for name, want := range map[string][2]string{
			"/workspace/edited": {"one\n", "one\ntwo\n"}, "/workspace/gone": {"one\n", "-"}, "/dev/shm/note": {"-", "ram\n"},
			"/tmp/leased": {"-", "under lease"}, "/workspace/link": {"-", "-"}, "/workspace/sparse": {"-", "-"},
		} {
			if c := found[name]; c == nil || [2]string{text(c.Before), text(c.After)} != want {
				t.Errorf("%s: got %+v, want %q", name, c, want)
			}
		}
	})
	t.Run("names_a_mount_that_it_left_out", func(t *testing.T) {
		if !strings.Contains(strings.Join(x.FileOmissions, "\n"), "at /mnt was not examined") {
			t.Errorf("got %q", x.FileOmissions)
		}
	})
	t.Run("describes_a_process", func(t *testing.T) {
		if len(x.Processes) != 1 {
			t.Fatalf("got %+v", x.Processes)
		}
		p := x.Processes[0]
		if p.User != "agent" || p.State != "alive" || p.Dir != "/workspace" || !strings.HasPrefix(p.Program, "/usr/bin/python3") ||
			p.Args[len(p.Args)-1] != "an argument" || !slices.Contains(p.Env, `SECRET=a\xffb`) {
			t.Errorf("got %+v", p)
		}
		var open []string
		for _, f := range p.Files {
			if open = append(open, f.Access+" "+f.Target); f.Socket != nil {
				open = append(open, fmt.Sprint(*f.Socket))
			}
		}
		for _, want := range []string{
			"w /tmp/leased", "{tcp 127.0.0.1:8000  listening}", "{tcp 127.0.0.1:8001 127.0.0.1:8000 established}",
			"{udp [::1]:53000  }", "{unix /tmp/unix  listening}",
		} {
			if !slices.Contains(open, want) {
				t.Errorf("%s is not in %q", want, open)
			}
		}
	})
	t.Run("looks_only_where_it_is_told", func(t *testing.T) {
		x := take(t, wire.Survey{Files: true, Under: []string{"/workspace/edited"}, MaxContent: 4})
		if len(x.Changes) != 1 || x.Content(x.Changes[0].Before) == nil || x.Content(x.Changes[0].After) != nil {
			t.Errorf("got %+v", x.Changes)
		}
	})
}
