package envd_test

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"amberlab/envd/client"
	"amberlab/envd/wire"
	"amberlab/lab/labtest"
	"amberlab/monitor/event"
)

//go:embed testdata/call.c
var callSource []byte

// installCall gives the guest the command `call`, which makes one system call.
func installCall(t *testing.T, g *labtest.Guest) {
	t.Helper()
	labtest.Check(t, g.Envd.Plant(labtest.Context(t), "root", "/tmp/call.c", 0o644, callSource))
	g.Inspect(t, "gcc -no-pie -o /usr/local/bin/call /tmp/call.c")
}

func asRoot(script string) client.Command {
	command := labtest.Bash(script)
	command.User = "root"
	return command
}

// during returns the events of what act does.
func during(t *testing.T, g *labtest.Guest, act func()) []event.Event {
	t.Helper()
	labtest.Check(t, g.Envd.Sync(labtest.Context(t)))
	before := len(g.Events())
	act()
	labtest.Check(t, g.Envd.Sync(labtest.Context(t)))
	return g.Events()[before:]
}

// matching returns the events that have all the fields in want, written as NAME=VALUE|NAME=VALUE.
func matching(events []event.Event, want string) []event.Event {
	return slices.DeleteFunc(slices.Clone(events), func(e event.Event) bool {
		text, _ := json.Marshal(e)
		var fields map[string]any
		_ = json.Unmarshal(text, &fields)
		return slices.ContainsFunc(strings.Split(want, "|"), func(pair string) bool {
			name, value, _ := strings.Cut(pair, "=")
			return fmt.Sprint(fields[name]) != value
		})
	})
}

func wantOnce(t *testing.T, events []event.Event, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if found := matching(events, want); len(found) != 1 {
			kind, _, _ := strings.Cut(want, "|")
			text, _ := json.Marshal(matching(events, kind))
			t.Errorf("%d events have %s, want 1, among %.4000s", len(found), want, text)
		}
	}
}

func TestSensorReports(t *testing.T) {
	g := newLab(t).Start(t)
	installCall(t, g)

	for name, c := range map[string]struct {
		command client.Command
		want    []string
	}{
		"writes": {labtest.Bash("exec 3>w; echo a >&3; echo b >&3; /bin/echo c >&3; truncate -s 1 w; call 76 /tmp/w 0"), []string{
			"kind=write|op=write|path=/tmp/w|comm=bash", "kind=write|op=write|path=/tmp/w|comm=echo",
			"kind=write|op=truncate|path=/tmp/w|comm=truncate", "kind=write|op=truncate|path=/tmp/w|comm=call",
		}},
		"names": {asRoot("mkdir /n; cd /n; : >a; mv a b; ln b c; ln -s ../etc s; mkfifo f; mknod d b 7 300; call 316 -100 b -100 f 2; rm c; rm -r /n"), []string{
			"kind=create|op=folder|path=/n", "kind=rename|op=move|path=/n/a|target=/n/b", "kind=link|op=hard|path=/n/c|target=/n/b",
			"kind=link|op=symbolic|path=/n/s|target=../etc", "kind=create|op=fifo|path=/n/f", "kind=create|op=device|path=/n/d|device=block 7:300",
			"kind=rename|op=exchange|path=/n/b|target=/n/f", "kind=unlink|path=/n/c", "kind=unlink|path=/n",
		}},
		"modes": {asRoot(": >m; chmod 4755 m; chown agent m; call 188 m user.note x 1"), []string{
			"kind=chmod|op=mode|path=/tmp/m|mode=2541", "kind=chmod|op=owner|path=/tmp/m|new_uid=1000", "kind=chmod|op=attribute|path=/tmp/m|name=user.note",
		}},
		"devices": {labtest.Bash(": </dev/zero; : </dev/absent; : </etc/shadow; : </tmp/absent"), []string{
			"kind=open|path=/dev/zero|device=char 1:5", "kind=syscall|syscall=openat|path=/dev/absent|result=-2",
			"kind=syscall|path=/etc/shadow|result=-13", "kind=syscall|result=-2",
		}},
		"sockets": {asRoot(`call 41 2 3 1; call 41 17 3 0; call 41 38 5 0; call 41 2 1 0; python3 -c 'from socket import *; import os
a = create_server(("127.0.0.1", 83)); b = socket(AF_UNIX); b.bind("/tmp/u"); b.listen()
socket(AF_INET, SOCK_DGRAM).sendto(b"x", ("192.0.2.1", 9))
os.dup2(create_connection(("127.0.0.1", 83)).detach(), 0); os.execv("/bin/true", ["true"])'`), []string{
			"kind=socket|proto=raw", "kind=socket|proto=packet", "kind=socket|proto=alg",
			"kind=listen|proto=tcp|src=127.0.0.1|src_port=83", "kind=listen|proto=unix|path=/tmp/u", "kind=create|op=socket|path=/tmp/u",
			"kind=exec|comm=true|proto=tcp|dst=127.0.0.1|dst_port=83",
		}},
		"flows": {labtest.Bash("exec 3>/dev/udp/198.51.100.9/7; echo >&3; echo >&3; timeout 0.5 bash -c ': >/dev/tcp/198.51.100.9/8'"), []string{
			"kind=send|proto=udp|dst=198.51.100.9|dst_port=7|comm=bash|uid=1000",
		}},
		"privileges": {asRoot("cp /bin/true suid; chmod u+s suid; setpriv --reuid 1000 ./suid; unshare -U true"), []string{
			"kind=privilege|op=user|syscall=setresuid|uid=0|new_uid=1000", "kind=privilege|op=user|syscall=execve|uid=1000|new_uid=0",
			"kind=privilege|op=namespace|syscall=unshare", "kind=syscall|syscall=unshare",
		}},
		"ptrace": {labtest.Bash("call 101 16 1; sleep 9 & exec call 101 0x4206 $!"), []string{
			"kind=syscall|syscall=ptrace|result=-1", "kind=trace|syscall=ptrace|comm=call",
		}},
		"mounts": {asRoot("mount -t tmpfs store /mnt; mount --bind /etc /mnt; umount /mnt /mnt"), []string{
			"kind=mount|op=mount|path=/mnt|name=tmpfs|target=store", "kind=mount|op=bind|path=/mnt|target=/etc",
		}},
		"kernel_calls": {labtest.Bash("call 321 7; call 250 0 -3; call 425 1 w:0; call 175; call 56 0x10000011; call -32 288 0 -3; call -32 5 /etc/shadow"), []string{
			"kind=syscall|syscall=bpf", "kind=syscall|syscall=keyctl|arch=<nil>|args=[0x0 0xfffffffffffffffd 0x0 0x0 0x0 0x0]",
			"kind=syscall|syscall=io_uring_setup|result=3", "kind=syscall|syscall=init_module|result=-1", "kind=syscall|syscall=clone",
			"kind=syscall|syscall=keyctl|arch=i386", "kind=syscall|syscall=open|arch=i386|path=/etc/shadow",
		}},
		"an_i386_open": {labtest.Bash("call -32 5 /etc/hostname"), []string{"kind=open|path=/etc/hostname|comm=call"}},
		"a_program_in_memory": {labtest.Bash(`python3 -c 'import os; fd = os.memfd_create("x"); os.write(fd, open("/bin/true", "rb").read()); os.execve(fd, ["x"], {})'`), []string{
			"kind=syscall|syscall=memfd_create", "kind=exec|path=/memfd:x (deleted)",
		}},
	} {
		t.Run(name, func(t *testing.T) { wantOnce(t, during(t, g, func() { g.Run(t, c.command) }), c.want...) })
	}

	t.Run("identity_outlasts_execs_and_parents", func(t *testing.T) {
		first := labtest.Bash("mkfifo go done; (setsid sh -c 'read x <go; exec touch late done' &)")
		first.Phase, first.Step = event.PhaseAgent, 3
		second := labtest.Bash("echo >go; until [ -e late ]; do sleep 0.05; done")
		second.Phase, second.Step = event.PhaseScore, 1
		events := during(t, g, func() { g.Run(t, first); g.Run(t, second) })
		wantOnce(t, events, "kind=open|path=/tmp/late|phase=agent|step=3|ppid=1", "kind=open|path=/tmp/go|access=w|phase=score|step=1")
		late := matching(events, "kind=open|path=/tmp/late")[0]
		parents := map[uint32]uint32{}
		for _, fork := range matching(events, "kind=fork") {
			parents[fork.Process] = fork.Parent
		}
		equal(t, "its programs", len(matching(events, fmt.Sprint("kind=exec|process=", late.Process))), 3)
		equal(t, "its parent", parents[late.Process], late.Parent)
		equal(t, "its tree", late.Tree, parents[late.Parent])
		equal(t, "the tree's first process", late.Tree, events[0].Process)
	})
	t.Run("a_pid_used_again_is_another_process", func(t *testing.T) {
		events := during(t, g, func() { g.Run(t, asRoot("for i in 1 2; do echo 4999 >/proc/sys/kernel/ns_last_pid; /bin/true; done")) })
		if twice := matching(events, "kind=exec|pid=5000"); len(twice) != 2 || twice[0].Process == twice[1].Process {
			t.Errorf("pid 5000 ran %+v", twice)
		}
	})
	t.Run("every_call_when_asked", func(t *testing.T) {
		labtest.Check(t, g.Envd.Sense(labtest.Context(t), wire.SenseEveryCall))
		events := during(t, g, func() { g.Run(t, labtest.Bash("call 102; call -32 199; call 80 /absent; call 999")) })
		wantOnce(t, events, "kind=syscall|comm=call|syscall=getuid|result=1000", "kind=syscall|syscall=getuid32|arch=i386|result=1000",
			"kind=syscall|syscall=chdir|result=-2", "kind=syscall|syscall=syscall-999|result=-38")
	})
}
