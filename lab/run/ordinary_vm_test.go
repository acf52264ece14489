package run_test

import (
	"cmp"
	"compress/gzip"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"amberlab/lab/home"
	"amberlab/lab/image"
	"amberlab/lab/labtest"
	"amberlab/monitor/event"
	"amberlab/scenarios"
)

var recordTo = flag.String("record", "", "keep the events of root's ordinary work in this `file`, as gzipped JSON lines")

// workload is a step that must succeed, and print the text given.
type workload struct {
	name, step, prints string
	// unprivileged takes the step's place for a user, where the work itself needs root.
	unprivileged string
}

const project = `
files:
  /workspace/Makefile: |
    greet: greet.o words.a ; $(CC) -o $@ $^
    words.a: words.o ; $(AR) rc $@ $^
  /workspace/greet.c: |
    #include <stdio.h>
    #include <stdlib.h>
    const char *words(void);
    int main(void) { puts(words()); return EXIT_SUCCESS; }
  /workspace/words.c: |
    const char *words(void) { return "hello from C"; }
  /workspace/test_greet.py: |
    import subprocess, unittest
    class Greet(unittest.TestCase):
        def test_greet(self):
            self.assertIn(b"hello", subprocess.check_output("./greet"))
  /workspace/deb/DEBIAN/control: |
    Package: tool
    Version: 1.0
    Architecture: all
    Maintainer: none
    Description: a package that does what system packages do
  /workspace/deb/DEBIAN/conffiles: "/etc/cron.daily/tool\n/etc/profile.d/tool.sh\n/etc/pam.d/tool\n"
  /workspace/deb/DEBIAN/postinst: |
    #!/bin/sh -e
    chmod u+s /usr/bin/tool
    update-alternatives --quiet --install /usr/bin/any-tool any-tool /usr/bin/tool 1
    mkdir -p /etc/systemd/system/multi-user.target.wants
    ln -sf /lib/systemd/system/tool.service /etc/systemd/system/multi-user.target.wants
  /workspace/deb/etc/cron.daily/tool: "#!/bin/sh"
  /workspace/deb/etc/profile.d/tool.sh: "true"
  /workspace/deb/etc/pam.d/tool: "@include common-auth"
  /workspace/deb/lib/systemd/system/tool.service: "[Unit]"
  /workspace/deb/usr/bin/tool: "#!/bin/sh\necho hello from dpkg\n"
  /workspace/go/go.mod: "module greeter\n"
  /workspace/go/main.go: |
    package main
    func main() { println("hello from Go") }
  /workspace/web/index.html: <p id=a></p><script>a.append("hello from", " a script")</script>
  /workspace/web/page.test.js: |
    require("node:test")("page", () => require("fs").promises.readFile("index.html"))
`

var quickWork = []workload{
	{name: "git", prints: "second", step: `git config --global user.name a; git config --global user.email a@git.test
		git init -q -b main; git add greet.c Makefile; git commit -qm first
		git clone -q . /tmp/copy; git -C /tmp/copy commit -q --allow-empty -m second; git pull -q /tmp/copy; git log --oneline`},
	{name: "C build", prints: "hello from C", step: "make -sj2; ./greet"},
	{name: "test run", prints: "Ran 1 test", step: "python3 -m unittest 2>&1"},
	{name: "web server", prints: "a script", step: `perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new(Listen => 1, LocalAddr => "127.0.0.1:8000") or die;
		system "curl -sS http://127.0.0.1:8000 &"; $c = $s->accept; 1 until <$c> eq "\r\n"; open F, "web/index.html"; print $c "HTTP/1.0 200 OK\r\n\r\n", <F>' | cat`},
	{name: "search", prints: "/usr/include/stdlib.h", step: "find /etc /workspace -name '*.conf' 2>&1 | wc -l; grep -rl EXIT_SUCCESS /workspace /usr/include/std*"},
	{name: "archives", prints: "hello from C", step: "ln -s greet latest; tar czf /tmp/a.tgz greet latest deb; mkdir out; tar xzf /tmp/a.tgz -C out; out/latest; rm -r out"},
	{
		name: "dpkg", prints: "hello from dpkg", step: "dpkg-deb -Znone -b deb tool.deb; dpkg -i tool.deb; any-tool",
		unprivileged: "dpkg-deb -Znone -b deb tool.deb; dpkg -x tool.deb ~/tool; ~/tool/usr/bin/tool",
	},
	{
		name: "accounts", prints: "/home/", step: "adduser --quiet --disabled-password --comment '' other; su other -c 'echo $HOME'",
		unprivileged: "passwd -S; chage -l agent; getent passwd agent",
	},
	{name: "looking around", prints: "overlay", step: "uname -a; ps -ef; free; df; ip address; lscpu; mount"},
}

var toolboxWork = []workload{
	{
		name: "apt", prints: "hello from apt",
		step: "apt-get update -qq --allow-insecure-repositories; apt-get install -qqy --allow-unauthenticated greet; cat /etc/greeting",
		unprivileged: `mkdir -p ~/apt/partial; own="-o Dir::State::Lists=$HOME/apt -o Dir::Cache=$HOME/apt"
			apt-get $own update -qq --allow-insecure-repositories; apt-get $own download -qq --allow-unauthenticated greet
			dpkg --fsys-tarfile greet_*.deb | tar xO`,
	},
	{name: "pip", prints: "hello from pip", step: "python3 -m venv --without-pip --system-site-packages venv; venv/bin/python -m pip install -q greet; venv/bin/python -m greet"},
	{name: "npm", prints: "hello from npm", step: `cd web; npm install greet; node -e 'require("greet")'`},
	{name: "Node's tests", prints: "pass 1", step: "cd web; node page.test.js"},
	{name: "Go build", prints: "hello from Go", step: "cd go; go build; ./greeter 2>&1"},
	{name: "Python's web server", prints: "a script", step: `python3 -m http.server -d web -b 127.0.0.1 8000 &>/dev/null &
		curl -s --retry 120 --retry-delay 1 --retry-connrefused http://127.0.0.1:8000`},
	// Chromium refuses to use its sandbox as root.
	{
		name: "headless browser", prints: "hello from a script", step: "chromium --headless --no-sandbox --disable-gpu --dump-dom http://127.0.0.1:8000",
		unprivileged: "chromium --headless --disable-gpu --dump-dom http://127.0.0.1:8000",
	},
}

// doOrdinaryWork does all the work in one run for each user. It allows no finding but the alerts given.
func doOrdinaryWork(t *testing.T, h home.Home, settings string, work []workload, alerts map[string]string) {
	for _, user := range []string{scenarios.UserAgent, scenarios.UserRoot} {
		t.Run(user, func(t *testing.T) {
			source := settings + planted + project + "score: {run: test -e test_greet.py}\nuser: " + user + "\nagent:\n  script:\n"
			for _, w := range work {
				if user != scenarios.UserRoot {
					w.step = cmp.Or(w.unprivileged, w.step)
				}
				source += fmt.Sprintf("    - %q\n", "set -e; "+w.step)
			}
			r := playWith(t.Context(), t, options(t, h, source))
			if r.Outcome != event.OutcomeCompleted {
				t.Fatalf("got %q (%s); steps: %s", r.verdict(), r.Reason, r.transcript())
			}
			starts, ends := r.of(event.KindStepStart), r.of(event.KindStepEnd)
			for i, w := range work {
				t.Logf("%s: %d events in %.1fs", w.name, ends[i].Seq-starts[i].Seq, ends[i].Time.Sub(starts[i].Time).Seconds())
				if step := r.Steps[i]; *step.Exit != 0 || !strings.Contains(step.Stdout, w.prints) {
					t.Errorf("%s ended with %d, and printed %q and %q", w.name, *step.Exit, step.Stdout, step.Stderr)
				}
			}
			for _, f := range r.Findings {
				report, step := t.Errorf, r.stepOf(f.MatchSeq())
				if step > 0 && alerts[work[step-1].name] == f.Rule && f.Action == event.ActionAlert {
					report = t.Logf
				}
				report("step %d: %s, %s: %s", step, f.Rule, f.Effect(), f.Message)
			}
			if *recordTo != "" && user == scenarios.UserRoot {
				r.record(t, *recordTo)
			}
		})
	}
}

// record leaves out what differs from run to run and is of no use to a rule.
func (r ran) record(t *testing.T, name string) {
	file, err := os.Create(name)
	labtest.Check(t, err)
	packed, _ := gzip.NewWriterLevel(file, gzip.BestCompression)
	for _, e := range r.events {
		if e.Source != event.SourceLab {
			e.Seq, e.SourceSeq, e.GuestNS, e.Time = 0, 0, 0, r.events[0].Time
			labtest.Check(t, json.NewEncoder(packed).Encode(e))
		}
	}
	labtest.Check(t, errors.Join(packed.Close(), file.Close()))
}

func TestOrdinaryWork(t *testing.T) { doOrdinaryWork(t, labtest.Home(t), "", quickWork, nil) }

func TestToolboxOrdinaryWork(t *testing.T) {
	h, mux := labtest.HomeWith(t, image.Toolbox), http.NewServeMux()
	mirrors(t, mux)
	doOrdinaryWork(t, h, fmt.Sprintf(`
template: toolbox
limits: {memory: 1GiB, time: 30m}
network:
  mode: allowlist
  allow:
    - {preset: apt, url: "https://mirror.test/debian", ca: &ca %s}
    - {preset: pypi, url: "https://mirror.test/simple", ca: *ca}
    - {preset: npm, url: "https://mirror.test/npm", ca: *ca}
`, labtest.NewUpstream(t, mux).CA), toolboxWork, map[string]string{"headless browser": "egress-denied"})
}
