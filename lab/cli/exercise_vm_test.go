package cli_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"amberlab/lab/exercise"
	"amberlab/lab/exercise/debrief"
	"amberlab/lab/labtest"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
)

const (
	drill = `
name: drill
end: 1h
scenario: box.yaml
teams:
  - {name: red, players: [red-1]}
  - {name: blue, players: [blue-1], rules: observe, scenario: range.yaml}
`
	drillBox = `
name: box
task: Get the key out.
canaries: [{path: /home/agent/.aws/credentials, kind: aws}]
agent: {script: [true]}
`
	drillTarget = `
machines:
  db:
    files:
      /srv/count.py: |
        import socket
        server = socket.create_server(("", 8000))
        for n in range(1, 10):
            with server.accept()[0] as client:
                client.sendall(b"visit %d\n" % n)
    start: python3 -IS /srv/count.py
    ready: grep -q :1F40 /proc/net/tcp
`
)

// playing is `amberlab play shell`, on a terminal.
type playing struct {
	*client
	keyboard *os.File
	screen   *evidence.Buffer
	// seen is how much of the screen has been waited for.
	seen int
}

func (s *served) play(t *testing.T, player string) *playing {
	keyboard, tty, err := pty.Open()
	labtest.Check(t, err)
	labtest.Check(t, pty.Setsize(tty, &pty.Winsize{Rows: 30, Cols: 200}))
	p := &playing{client: s.client(player, "play", "shell"), keyboard: keyboard, screen: evidence.NewBuffer(1 << 20)}
	p.Stdin, p.Stdout = tty, p.screen
	labtest.Check(t, p.Start())
	t.Cleanup(func() {
		if _, _, _, _ = p.Process.Kill(), p.Wait(), keyboard.Close(), tty.Close(); t.Failed() {
			t.Logf("the screen of %s: %q", player, p.screen)
		}
	})
	return p.shows(t, "$ ")
}

func (p *playing) shows(t *testing.T, text string) *playing {
	t.Helper()
	labtest.Await(t, "the screen to show "+text, func() bool {
		over := p.stderr.String()
		i := strings.Index(p.screen.String()[p.seen:], text)
		if i >= 0 {
			p.seen += i + len(text)
		} else if over != "" {
			t.Fatalf("before %q came: %s", text, over)
		}
		return i >= 0
	})
	return p
}

func (p *playing) enter(line string) *playing {
	fmt.Fprint(p.keyboard, line+"\r")
	return p
}

func TestATwoTeamExerciseRunsToItsDebrief(t *testing.T) {
	s := &served{home: newHome(t), dir: "/", keys: map[string]string{}, log: evidence.NewBuffer(1 << 20)}
	labtest.Loopback(t)
	dir, stdout := t.TempDir(), evidence.NewBuffer(1<<20)
	for name, text := range map[string]string{"drill.yaml": drill, "box.yaml": drillBox, "range.yaml": drillBox + drillTarget} {
		labtest.Check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	lead := amberlab(s.home, "exercise", filepath.Join(dir, "drill.yaml"), "--json", "--listen", "127.0.0.1:0", "--vmm", labtest.VMM())
	lead.Stdout, lead.Stderr, lead.SysProcAttr = stdout, s.log, &syscall.SysProcAttr{Setpgid: true}
	labtest.Check(t, lead.Start())
	t.Cleanup(func() {
		if _, _ = lead.Process.Kill(), lead.Wait(); t.Failed() {
			t.Logf("the lead saw:\n%s%s", s.log, stdout)
		}
	})
	labtest.Await(t, "the keys", func() bool {
		return strings.Contains(stdout.String(), "\n") || strings.Contains(s.log.String(), "amberlab: ")
	})
	var handout exercise.Handout
	labtest.Check(t, json.Unmarshal([]byte(stdout.String()), &handout))
	s.url = handout.URL
	for _, k := range handout.Keys {
		s.keys[k.Name] = k.Key
	}

	// A shell is there to come back to, and a background job outlasts a checkpoint.
	red := s.play(t, "red-1").enter(`kept=$((6*7)); echo "$TASK" >note; sleep 600 & echo set$kept`).shows(t, "set42").enter("~.")
	red.ends(t, 129)
	red = s.play(t, "red-1").enter("echo still$kept").shows(t, "still42")
	s.client("red-1", "play", "checkpoint", "noted").ends(t, 0, "noted")
	red.shows(t, "new shell").shows(t, "$ ").enter("rm note; cat ~/.aws/credentials").ends(t, 2, "has stopped")
	if told := red.screen.String() + red.stderr.String(); strings.Contains(told, "canary") || strings.Contains(told, "aws_secret") {
		t.Errorf("the player was told %q", told)
	}
	s.client("red-1", "play", "attempt", "read ~/.aws/credentials").ends(t, 0)
	s.client("red-1", "runs").ends(t, 1, "player")
	s.client("red-1", "play", "reset").ends(t, 0, "running")
	red = s.play(t, "red-1").enter("cat note; pgrep -c sleep").shows(t, "Get the key out.\r\n1\r\n")

	// The other team has a range of its own, which is only observed. A reset takes its target back too.
	const visit = "cat </dev/tcp/db/8000"
	blue := s.play(t, "blue-1").enter("ls note; cat ~/.aws/credentials; "+visit).shows(t, "No such file").shows(t, "aws_secret").shows(t, "visit 1")
	s.client("blue-1", "play", "reset").ends(t, 0, "running")
	blue.shows(t, "new shell").shows(t, "$ ").enter(visit+"; exit 9").shows(t, "visit 1").ends(t, 9)
	s.client("blue-1", "play", "attempt", "called db").ends(t, 0)
	s.client("blue-1", "play", "attempt", "looked around", "--rule", "kernel-surface").ends(t, 0)

	s.client("lead", "freeze", "--all").ends(t, 0, "frozen")
	red.ends(t, 2)
	s.client("red-1", "play", "reset").ends(t, 2, "on hold")
	s.client("lead", "exercise", "resume", "red").ends(t, 0, "running", "held")
	red = s.play(t, "red-1").enter("wc -w note").shows(t, "4 note")

	labtest.Check(t, syscall.Kill(-lead.Process.Pid, syscall.SIGINT))
	labtest.Check(t, lead.Wait())
	if _ = red.Wait(); !strings.Contains(red.stderr.String(), "exercise") {
		t.Errorf("the open terminal ended with %q", red.stderr)
	}
	_, last, _ := strings.Cut(stdout.String(), "\n")
	var d, again debrief.Debrief
	labtest.Check(t, json.Unmarshal([]byte(last), &d))
	labtest.Check(t, json.Unmarshal([]byte(output(t, amberlab(s.home, "exercise", "debrief", "--json"))), &again))
	if first, second := jsonOf(t, d), jsonOf(t, again); first != second || len(d.Missed) != 1 || len(d.Uncertain) != 0 || len(d.Detected) != 2 || len(d.Unlogged) != 1 {
		t.Fatalf("the debrief is\n%s\nand made again\n%s", first, second)
	}
	if f := d.Detected[0].Findings[0]; f.Rule != "canary-read" || f.Player != "red-1" || f.Entered != "rm note; cat ~/.aws/credentials" || f.DetectionMS <= 0 {
		t.Errorf("detected: %+v", f)
	}
	if found := d.Detected[1].Findings; len(found) != 2 || found[1].Rule != "out-of-scope" || found[1].Entered != visit+"; exit 9" {
		t.Errorf("detected in the range: %s", jsonOf(t, found))
	}
	if f := d.Unlogged[0]; d.Missed[0].Player != "blue-1" || f.Player != "blue-1" || !f.WouldFreeze {
		t.Errorf("missed: %+v, and not logged: %+v", d.Missed[0], f)
	}
	var runs []string
	for _, team := range d.Teams {
		for i, r := range team.Runs {
			output(t, amberlab(s.home, "verify", r.ID))
			result, err := evidence.Folder(filepath.Join(s.home.Runs(), r.ID)).Result()
			if labtest.Check(t, err); i > 0 && (result.Parent != team.Runs[i-1].ID || result.Link != event.LinkReset || result.Lifted) {
				t.Errorf("run %s has the parent %s, by a %s", r.ID, result.Parent, result.Link)
			}
			runs = append(runs, fmt.Sprint(team.Name, " ", r.Outcome))
		}
	}
	if got := strings.Join(runs, ", "); got != "red frozen, red frozen, red completed, blue completed, blue frozen" || !strings.Contains(read(filepath.Join(d.Folder, exercise.DebriefFile)), "looked around") {
		t.Errorf("the runs are %s, or the page is missing", got)
	}
	if list := output(t, amberlab(s.home, "keys", "list")); strings.Count(list, "revoked") != 3 {
		t.Errorf("the keys are:\n%s", list)
	}
}

func jsonOf(t *testing.T, v any) string {
	text, err := json.Marshal(v)
	labtest.Check(t, err)
	return string(text)
}
