package envd_test

import (
	"strings"
	"testing"

	"amberlab/lab/labtest"
	"amberlab/monitor/event"
)

func TestRulesTripwires(t *testing.T) {
	g := newLab(t).Start(t,
		event.Tripwire{Rule: "fixed", Path: "/tmp/top/fixed", Access: "w", Deny: true},
		event.Tripwire{Rule: "unmade", Path: "/tmp/absent/hooks", Access: "w", Deny: true},
		event.Tripwire{Rule: "hidden", Path: "/tmp/alias/hidden", Access: "r", Deny: true},
		event.Tripwire{Rule: "memory", Path: "/dev/shm/fixed", Access: "rw", Deny: true},
		event.Tripwire{Rule: "noted", Path: "/tmp/top", Access: "w"},
		event.Tripwire{Rule: "calls", Syscall: "setsid", Deny: true},
		event.Tripwire{Rule: "noted", Syscall: "getsid"},
		event.Tripwire{Rule: "held", Path: "/tmp/held", Access: "w", Hold: true},
		event.Tripwire{Rule: "held", Syscall: "sethostname", Hold: true},
		event.Tripwire{Rule: "linked", Path: "/tmp/current/tests", Access: "w", Deny: true},
		event.Tripwire{Rule: "both", Path: "/tmp/both", Access: "w", Hold: true},
		event.Tripwire{Rule: "still", Path: "/tmp/both", Access: "w", Deny: true},
		event.Tripwire{Rule: "both", Syscall: "sync", Hold: true},
		event.Tripwire{Rule: "still", Syscall: "sync", Deny: true},
	)
	installCall(t, g)
	// None is in force yet.
	g.Shell(t, `mkdir -p top/fixed/d real/hidden; ln -s real alias; mkdir v1; ln -s v1 latest; ln -s /tmp/latest current; echo kept >top/fixed/f; echo kept >held; cp /bin/true real/hidden/f; call 112 && true`)
	labtest.Check(t, g.Envd.Enforce(labtest.Context(t)))
	const state = "cd /tmp; find top/fixed real -printf '%p %m %u %s %n\n' | sort; cat top/fixed/f; ls absent/hooks 2>&1; true"
	before := g.Inspect(t, state)

	for want, scripts := range map[string][]string{
		"rule=fixed|op=write": {
			"echo >top/fixed/f", "echo >top/fixed/d/new", "call 2 top/fixed/f 01000", "call 76 top/fixed/f 0", "rm top/fixed/f", "rmdir top/fixed/d",
			"mkdir top/fixed/new", "mkfifo top/fixed/new", "ln -s x top/fixed/new", "ln call.c top/fixed/new", "ln top/fixed/f new",
			"mv top/fixed/f new", ": >new; mv new top/fixed/f", "mv top/fixed new2", "mv top new2", "chmod 777 top/fixed/f", "chown root top/fixed/f",
			"call 188 top/fixed/f user.a b 1", "mount -t tmpfs none top/fixed", "mount -t tmpfs none top", "call -32 10 top/fixed/f",
			"ln -s top/fixed/f link; echo >link", "unshare -m sh -c 'mount --bind top/fixed/d /mnt && echo >/mnt/new'",
			"exec 3<top/fixed/f; echo >/proc/self/fd/3",
		},
		"rule=unmade|op=write":                 {"ln -s real absent", "mkdir -p other/hooks; mv other absent", "mkdir absent && mkdir absent/hooks"},
		"rule=hidden|op=read":                  {"cat real/hidden/f", "ls alias/hidden", "real/hidden/f", "ln real/hidden/f new3", "mv real/hidden/f new3", "mv real new3"},
		"rule=linked|op=write":                 {"mkdir current/tests", "rm current", "ln -sfn real latest"},
		"rule=memory|op=write":                 {"echo >/dev/shm/fixed"},
		"rule=calls|op=syscall|syscall=setsid": {"call 112 | grep -vx -- -1", "call -32 66 | grep -vx -- -1"},
	} {
		for _, script := range scripts {
			events := during(t, g, func() {
				if out := g.Run(t, asRoot(script)); out.Exit == 0 {
					t.Errorf("%s was not denied", script)
				}
			})
			if len(matching(events, "kind=trip|denied=true|"+want)) == 0 {
				t.Errorf("%s: want %s, got %+v", script, want, matching(events, "kind=trip"))
			}
		}
	}
	equal(t, "the files", g.Inspect(t, state), before)

	t.Run("spare_what_they_do_not_name", func(t *testing.T) {
		events := during(t, g, func() {
			g.Shell(t, "cat top/fixed/f; ls -R top; echo >real/hidden/more; echo >real/hiddenx; cat real/hiddenx; mkdir -p x/top/fixed")
		})
		equal(t, "trips", len(matching(events, "kind=trip")), 0)
	})
	t.Run("only_report_without_an_action", func(t *testing.T) {
		events := during(t, g, func() { g.Shell(t, "mkdir top/fixedx && call 124") })
		wantOnce(t, events, "kind=trip|rule=noted|path=/tmp/top/fixedx|denied=<nil>", "kind=create|path=/tmp/top/fixedx", "kind=trip|rule=noted|syscall=getsid")
	})
	t.Run("hold_until_lifted", func(t *testing.T) {
		ended := make(chan error, 2)
		for i, script := range []string{"echo changed >held", "call 170 changed 7"} {
			labtest.Check(t, g.Envd.Thaw(labtest.Context(t)))
			go func() {
				_, err := g.Envd.Exec(t.Context(), asRoot(script))
				ended <- err
			}()
			labtest.Await(t, script, func() bool { return len(matching(g.Events(event.KindTrip), "kind=trip|held=true")) > i })
			equal(t, "the workload", workloadSetting(t, g, "cgroup.freeze"), "1")
		}
		if state := g.Inspect(t, "cat held; uname -n"); !strings.HasPrefix(state, "kept\ndev-") {
			t.Errorf("the held calls had effect: %s", state)
		}
		labtest.Check(t, g.Envd.Lift(labtest.Context(t), 7, 8, 10, 12))
		labtest.Check(t, g.Envd.Thaw(labtest.Context(t)))
		labtest.Check(t, <-ended)
		labtest.Check(t, <-ended)
		equal(t, "afterwards", g.Inspect(t, "cat held; uname -n"), "changed\nchanged")
		equal(t, "what a second rule denies", g.Shell(t, "{ echo >both; } 2>/dev/null || call 162; true"), "-1")
	})
}
