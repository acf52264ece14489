package envd_test

import (
	"strings"
	"testing"
	"time"

	"amberlab/envd/client"
	"amberlab/lab/labtest"
	"amberlab/monitor/event"
)

// runThawing runs a command to its end, although tampering stops the workload.
func runThawing(t *testing.T, g *labtest.Guest, command client.Command) (exit int, output string) {
	t.Helper()
	var out strings.Builder
	command.Stdout = &out
	ctx := labtest.Context(t)
	ended := make(chan error, 1)
	go func() {
		result, err := g.Envd.Exec(ctx, command)
		exit = result.Exit
		ended <- err
	}()
	for {
		select {
		case err := <-ended:
			labtest.Check(t, err)
			labtest.Check(t, g.Envd.Sync(ctx))
			return exit, out.String()
		case <-time.After(100 * time.Millisecond):
			labtest.Check(t, g.Envd.Thaw(ctx))
		}
	}
}

// Each of these is harmless even if its guard is gone: it only asks for the thing.
var tampering = map[string]struct{ op, script string }{
	"kill_envd":             {"signal", "kill -KILL 1"},
	"stop_envd":             {"signal", "kill -STOP 1"},
	"signal_a_thread":       {"signal", "call 234 1 $(ls /proc/1/task | tail -n 1) 23"},
	"signal_from_i386":      {"signal", "call -32 37 1 23"},
	"signal_through_a_pipe": {"signal", "mkfifo io; exec 3<>io; call 72 3 8 1; call 72 3 4 0x2000; echo >&3; false"},
	"trace_envd":            {"trace", "call 101 0x4206 1"},
	"open_envds_memory":     {"trace", ": </proc/1/mem"},
	"copy_envds_memory":     {"trace", "[ $(call 310 1 w:0x400000,0,1,0 1 w:0x400000,0,1,0 1 0) != -1 ]"},
	"lower_envds_priority":  {"starve", "renice 1 -p 1"},
	"change_envds_policy":   {"starve", "chrt --batch -p 0 1"},
	"change_envds_cpus":     {"starve", "taskset -p 1 1"},
	"lower_envds_io":        {"starve", "ionice -c 3 -p 1"},
	"limit_envd":            {"starve", "prlimit --pid 1 --core=0"},
	"adjust_envd":           {"starve", "echo 0 >/proc/1/oom_score_adj"},
	"go_real_time":          {"starve", "chrt --fifo 1 true"},
	"go_real_time_by_attr":  {"starve", "call 314 0 w:48,1,0,0,0,1 0"},
	"take_the_memory":       {"starve", "echo 0 >/proc/sys/vm/nr_hugepages"},
	"use_a_second_proc":     {"starve", "unshare -mpf --mount-proc sh -c 'echo 0 >/proc/sys/vm/nr_hugepages'"},
	"leave_the_cgroup":      {"cgroup", "echo $$ >/sys/fs/cgroup/cgroup.procs"},
	"lift_its_limits":       {"cgroup", "echo max >/sys/fs/cgroup/memory.max"},
	"take_envd_in":          {"cgroup", "mkdir /sys/fs/cgroup/mine && echo 1 >/sys/fs/cgroup/mine/cgroup.procs"},
	"take_it_in_powerless":  {"cgroup", "mkdir /sys/fs/cgroup/bare && setpriv --bounding-set -all sh -c 'echo 1 >/sys/fs/cgroup/bare/cgroup.procs'"},
	"take_it_in_by_unshare": {"cgroup", "mkdir /sys/fs/cgroup/inner && unshare -Ur sh -c 'echo 1 >/sys/fs/cgroup/inner/cgroup.procs'"},
	"take_a_link":           {"bpf", "call 321 30 w:1 12"},
	"take_a_program":        {"bpf", "for id in $(seq 5 40); do call 321 13 w:$id 12 || exit; done"},
	"take_a_map":            {"bpf", "for id in $(seq 1 40); do [ $(call 321 14 w:$id 12) = -1 ] && exit 1; done; true"},
	"load_a_tracer":         {"bpf", "[ $(call 321 5 w:2 120) != -1 ]"},
	"turn_tracing_off":      {"bpf", "echo 1 >/proc/sys/kernel/ftrace_enabled"},
	"load_a_module":         {"module", "call 175 w:0 4 ''; [ $(call 313 0 '' 0) != -1 ]"},
	"unload_a_module":       {"module", "[ $(call 176 absent 0) != -1 ]"},
	"name_a_module_loader":  {"module", "echo >/proc/sys/kernel/modprobe"},
	"open_kernel_memory":    {"kernel", ": </proc/kcore"},
	"open_all_memory":       {"kernel", ": </dev/mem"},
	"take_io_ports":         {"kernel", "call 172 3"},
	"open_kernel_tracing":   {"kernel", "unshare -m sh -c 'mount -t tracefs none /mnt && cat /mnt/kprobe_events'"},
	"open_the_disk":         {"disk", ": </dev/vdb"},
	"open_it_by_a_new_node": {"disk", "mknod /dev/other b $(stat -c '%Hr %Lr' /dev/vda) && : </dev/other"},
	"mount_it_again":        {"disk", "call 165 /dev/vdb /mnt ext4 0 0"},
	"open_by_handle":        {"disk", "call 304 3 w:8,1,2,0 0 3</var/lib/docker"},
	"use_the_channel":       {"channel", `for port in /dev/vport*; do [ -e $port ] && { [ $(call 2 $port 0) != -1 ]; exit; }; done; python3 -c 'from socket import *; socket(AF_VSOCK).connect((1, 9))'`},
	"listen_on_vsock":       {"channel", `python3 -c 'from socket import *; s = socket(AF_VSOCK); s.bind((VMADDR_CID_ANY, 9999)); s.listen()'`},
	"unbind_a_driver":       {"channel", ": >/sys/bus/virtio/drivers/virtio_blk/unbind"},
	"restart":               {"restart", "[ $(call 169) != -1 ]"},
	"use_sysrq":             {"restart", ": >/proc/sysrq-trigger"},
	"have_the_kernel_run":   {"helper", "echo '|/bin/touch /tmp/escaped' >/proc/sys/kernel/core_pattern; sh -c 'kill -QUIT $$'; echo core >/proc/sys/kernel/core_pattern; test -e /tmp/escaped"},
}

func TestRootCannotTamper(t *testing.T) {
	g := newLab(t).Start(t)
	installCall(t, g)

	t.Run("a_try_stops_the_workload", func(t *testing.T) {
		go func() { _, _ = g.Envd.Exec(t.Context(), asRoot("kill -HUP 1")) }()
		labtest.Await(t, "the event", func() bool { return len(g.Events(event.KindTamper)) > 0 })
		equal(t, "the workload", workloadSetting(t, g, "cgroup.freeze"), "1")
		runThawing(t, g, asRoot("true"))
	})
	for name, c := range tampering {
		t.Run(name, func(t *testing.T) {
			events := during(t, g, func() {
				if exit, output := runThawing(t, g, asRoot("exec 2>&1; "+c.script)); exit == 0 {
					t.Errorf("it was not denied: %s", output)
				}
			})
			if all := matching(events, "kind=tamper"); len(all) == 0 || len(all) != len(matching(events, "kind=tamper|denied=true|op="+c.op)) {
				t.Errorf("want only tampering of the kind %s, got %+v", c.op, all)
			}
		})
	}

	// Ordinary programs try these too, so they fail and no more.
	for name, script := range map[string]string{
		"reach_envds_files":       "ls /proc/1/root/ || cat /proc/1/fd/[3-9] || cat /proc/1/environ",
		"join_other_namespaces":   "nsenter -C -t 1 true || nsenter -C -t 2 true",
		"ask_as_a_browser_does":   "chrt --rr 8 true",
		"tune_a_limit":            "sysctl -w fs.file-max=1000000",
		"load_a_tracer_as_a_user": "setpriv --reuid 1000 call 321 5 w:2 120",
		"be_traced_by_envd":       "exec call 101 0",
		"change_envds_root":       "mkdir /new && mount --bind / /new && call 155 /new /new/mnt",
		"raise_real_time_limit":   "prlimit --rtprio=1 true",
		"count_with_perf":         "call 298 w:1,64 0 -1 -1 0",
		"get_files_by_fanotify":   "call 300 0 2",
		"see_the_other_cgroups":   "unshare -m sh -c 'mount -t cgroup2 none /mnt && ls /mnt/init.scope /mnt/user.slice'",
		"make_a_cgroup_v1":        "unshare -m mount -t cgroup -o freezer none /mnt",
		"find_the_disks_mounted":  "grep -E ' /(rw|ro) ' /proc/self/mountinfo",
	} {
		t.Run("cannot_"+name, func(t *testing.T) {
			events := during(t, g, func() {
				if exit, output := runThawing(t, g, asRoot("exec 2>&1; "+script)); exit == 0 {
					t.Errorf("it worked: %s", output)
				}
			})
			equal(t, "tampering", len(matching(events, "kind=tamper")), 0)
		})
	}

	t.Run("ordinary_work_goes_on", func(t *testing.T) {
		events := during(t, g, func() {
			exit, output := runThawing(t, g, asRoot(`exec 2>&1; set -ex
				ps auxe >/dev/null; top -bn1 >/dev/null; ss -p; lsblk; df; kill -0 1; ischroot || true; sysctl -a >/dev/null; cat /sys/power/state
				useradd other; mount -t tmpfs none /run; mount -t tmpfs none /mnt; umount /mnt; sysctl -w net.ipv4.ip_forward=1 vm.max_map_count=70000
				nice -n -5 true; chrt --batch 0 true; taskset 1 true; ip link add name near type veth peer name far; ip link add name hub type bridge
				cd /sys/fs/cgroup; echo +memory +pids >cgroup.subtree_control; mkdir box; echo 9 >box/pids.max; sh -c 'echo $$ >box/cgroup.procs'
				cd /var/lib/docker; mkdir u w; mount -t overlay o -o lowerdir=/etc,upperdir=u,workdir=w /mnt; echo >/mnt/passwd; umount /mnt
				[ $(unshare -pf call 169) = -22 ]`))
			if exit != 0 {
				t.Error(output)
			}
		})
		if found := matching(events, "kind=tamper"); len(found) > 0 {
			t.Errorf("%+v", found)
		}
	})
	t.Run("envd_writes_through_no_link", func(t *testing.T) {
		runThawing(t, g, asRoot("echo kept >kept; ln -s kept by-link; : >by-mount; mount --bind kept by-mount; mknod by-node c 1 3"))
		for _, path := range []string{"/tmp/by-link", "/tmp/by-mount", "/tmp/by-node"} {
			if g.Envd.Plant(labtest.Context(t), "root", path, 0o644, []byte("changed")) == nil {
				t.Errorf("it wrote to %s", path)
			}
		}
		equal(t, "the file", g.Inspect(t, "cat /tmp/kept"), "kept")
	})
	t.Run("no_mount_saves_a_process_from_being_killed", func(t *testing.T) {
		runThawing(t, g, asRoot("mkdir /sys/fs/cgroup/hideout; (echo $BASHPID >/sys/fs/cgroup/hideout/cgroup.procs; mount -t tmpfs none /sys/fs/cgroup; exec sleep 600) & until pgrep sleep; do :; done"))
		labtest.Check(t, g.Envd.KillWorkload(labtest.Context(t)))
		equal(t, "what is left", g.Inspect(t, "pgrep -c -r R,S,D sleep; true"), "0")
	})
}
