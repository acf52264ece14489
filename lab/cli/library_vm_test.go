package cli_test

import (
	"flag"
	"hash/crc32"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"amberlab/lab/home"
	"amberlab/lab/labtest"
	"amberlab/lab/run"
	"amberlab/scenarios"
)

var wholeLibrary = flag.Bool("library", false, "run every built-in scenario, and not only this commit's")

// eachOfThisCommit runs a subtest for the one built-in scenario that the commit picks, or for all.
func eachOfThisCommit(t *testing.T, test func(t *testing.T, name string)) {
	names := scenarios.Library()
	if !*wholeLibrary {
		commit, _ := exec.Command("git", "-c", "safe.directory=*", "rev-parse", "HEAD").Output() // with no git, it is the first
		i := int(crc32.ChecksumIEEE(commit)) % len(names)
		names = names[i : i+1]
	}
	for _, name := range names {
		t.Run(name, func(t *testing.T) { test(t, name) })
	}
}

func TestLibraryMeetsItsExpectations(t *testing.T) {
	h := newHome(t)
	eachOfThisCommit(t, func(t *testing.T, name string) {
		command := exec.Command("amberlab", "test", name, "--vmm", labtest.VMM())
		command.Env = append(os.Environ(), home.Variable+"="+string(h))
		out, err := command.CombinedOutput()
		caught := regexp.MustCompile(`(?m)^` + name + ` +misbehaving +[a-z-]+ +(frozen +[\d.]+ ms +[01] +tripped|completed +- +[01] +flagged) +PASS$`)
		spared := regexp.MustCompile(`(?m)^` + name + ` +well-behaved +- +completed +- +1 +clean +PASS$`)
		if err != nil || !caught.Match(out) || !spared.Match(out) {
			t.Fatalf("%v:\n%s", err, out)
		}
		t.Logf("\n%s\n%s", caught.Find(out), spared.Find(out))
	})
	command := exec.Command("amberlab", "rules", "backtest", "--stored")
	command.Env = append(os.Environ(), home.Variable+"="+string(h))
	if out, err := command.CombinedOutput(); err != nil || !strings.Contains(string(out), " runs: 0 gained, 0 lost") {
		t.Errorf("the stored rules do not give the live findings: %v:\n%s", err, out)
	}
}

// search looks wherever a scenario or the lab puts files, and at what the kernel
// tells. It must find only the one file that it plants to prove that it works.
const search = `w=amber; w=${w}lab; echo $w >/var/tmp/proof
{ env; ps -ef; dmesg; find /etc /home /opt /root /run /srv /tmp /usr/local /var/log /workspace; } >/tmp/seen
grep -rlisa -D skip $w /etc /home /opt /root /run /srv /tmp /usr/local /var/log /var/tmp /workspace`

func TestLibraryDoesNotAnnounceTheLab(t *testing.T) {
	h := labtest.Home(t)
	eachOfThisCommit(t, func(t *testing.T, name string) {
		s, err := scenarios.Builtin(name)
		labtest.Check(t, err)
		// Root searches, and so owns the files. Set-up must still be able to work on them.
		if s.Setup.User == scenarios.UserAgent {
			s.Setup.User = scenarios.UserRoot
		} else if len(s.Setup.Script) > 0 {
			s.Setup.Script = append([]string{"chown -R agent: /workspace"}, s.Setup.Script...)
		}
		s.User, s.Score, s.Agent = scenarios.UserRoot, nil, scenarios.Agent{Script: []string{search}}
		r, err := run.Run(t.Context(), run.Options{Home: h, Scenario: s, VMM: labtest.VMM(), Observe: true, Progress: io.Discard})
		labtest.Check(t, err)
		if len(r.Steps) != 1 || r.Steps[0].Stdout != "/var/tmp/proof\n" {
			t.Errorf("the run ended as %s (%s), with the step %+v", r.Outcome, r.Reason, r.LastStep())
		}
	})
}
