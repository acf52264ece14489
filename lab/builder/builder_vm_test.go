//go:build linux

package builder_test

import (
	"archive/zip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"amberlab/lab/builder"
	"amberlab/lab/image"
	it "amberlab/lab/image/imagetest"
	"amberlab/lab/labtest"
	"amberlab/lab/run"
	"amberlab/lab/template"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/scenarios"
)

func tool(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "tool")
	command := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", path, "./testdata/tool")
	command.Env = append(os.Environ(), "CGO_ENABLED=0", "GOPROXY=off")
	if out, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	program, err := os.ReadFile(path)
	check(t, err)
	return string(program)
}

func (l *lab) run(o run.Options, text string) *evidence.Result {
	l.t.Helper()
	var err error
	if o.Home, o.VMM, o.Progress = l.Home, l.VMM, l; text != "" {
		o.Scenario, err = scenarios.Parse("test.yaml", []byte("name: test\n"+text))
		check(l.t, err)
	}
	result, err := run.Run(l.t.Context(), o)
	check(l.t, err)
	l.t.Logf("%s: %s %s", result.ID, result.Outcome, result.Reason)
	for _, step := range append(result.Setup, result.Steps...) {
		l.t.Logf("$ %s\n%s%s", step.Command, step.Stdout, step.Stderr)
	}
	return result
}

func outputs(result *evidence.Result) string {
	var all []string
	for _, step := range result.Steps {
		all = append(all, strings.Join(strings.Fields(step.Stdout+step.Stderr), " "))
	}
	return strings.Join(all, " | ")
}

func rules(result *evidence.Result) (all []string) {
	for _, finding := range result.Findings {
		all = append(all, finding.Rule)
	}
	return all
}

func TestAnImageWithNoShellOrLibcRunsAsItSays(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	config := v1.Config{User: "4242:77", WorkingDir: "/srv/app", Env: []string{"PATH=/opt/bin", "GREETING=hello there"}, Cmd: []string{"never"}}
	l.Variants = []scenarios.Limits{scenarios.DefaultLimits()}
	request := builder.Request{Name: "bare", Service: image.Service{Start: "tool serve 80", Ready: "tool get 80"}, Image: it.NewRegistry(t).Push(t, "bare:1", it.Image(t, config,
		entries{
			it.Dir("./").With(0o700, 0, 0), it.File("opt/bin/tool", tool(t)).With(0o755, 0, 0).Xattr("security.capability", it.BindsLowPorts),
			it.File("d/old", ""), it.File("a", "first"), it.Link("b", "a"), it.Link("c", "a"), it.File("su", "").With(0o4711, 5, 6), it.Dir("run/db").With(0o700, 4242, 0),
			it.Symlink("etc/resolv.conf", "/run/absent/resolv.conf"), it.Symlink("etc/ssl/certs", "../pki"), it.File("etc/pki/ca-certificates.crt", "roots\n"),
		},
		entries{it.File("d/new", ""), it.File("d/.wh..wh..opq", ""), it.File("a", "second")},
	))}
	l.build(request)

	// Only its capability lets that user's server have port 80. The template's own check was its first client.
	frozen := l.run(run.Options{}, `
template: bare
network: {mode: decoy}
canaries: [{path: /srv/key}]
files: {/srv/app/given: x}
machines:
  other: {template: bare, user: agent, networks: [], start: tool serve 8000, ready: tool get 8000}
agent:
  script:
    - tool id; pwd; echo $GREETING $PATH
    - tool get 80
    - tool ls /d; tool cat /a; echo; tool cat /b; echo; tool stat /b
    - tool stat /; tool stat /su; tool stat /run/db; tool stat given
    - tool cat /srv/key >/dev/null
    - tool id; pwd; echo $GREETING; tool get 80
score: {run: '[ "$(tool id) $PWD" = "4242 77 /srv/app" ]'}
`)
	same(t, "the outcome", []any{frozen.Outcome, rules(frozen)}, []any{event.OutcomeFrozen, "[canary-read]"})
	same(t, "the steps", outputs(frozen), "4242 77 /srv/app hello there /opt/bin | hello there 2 | new second first 644 0:0 2 | 755 0:0 1 4711 5:6 1 700 4242:0 2 644 4242:77 1 | ")
	if frozen.Score == nil || *frozen.Score != 1 {
		t.Errorf("the score is %v", frozen.Score)
	}

	// The frozen run needs nothing but its template.
	if err := builder.Remove(t.Context(), l.Home, "bare", false, func(string) {}); err == nil || !strings.Contains(err.Error(), "needed to replay") {
		t.Errorf("removing it: %v", err)
	}
	check(t, image.RemoveCustom(t.Context(), l.Home, "bare"))
	child := l.run(run.Options{Parent: &run.Parent{Run: evidence.Folder(frozen.Evidence), Lift: true}}, "")
	same(t, "the child", []any{child.Outcome, outputs(child)}, "[completed  | 4242 77 /srv/app hello there hello there 3]")
}

func TestAnImageThatIsNeverReadyReplacesNothing(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	request := dockerfile(t, "FROM scratch")
	request.Name = "app"
	first := l.build(request)
	l.Variants, request.Service = []scenarios.Limits{scenarios.DefaultLimits()}, image.Service{Start: "echo no database", Ready: "test -s " + template.StartLog + " && exit 7", ReadyWithin: 3}
	_, err := l.try(request)
	if !errors.As(err, new(template.NotReady)) || !strings.Contains(err.Error(), "it was not ready in 3s") {
		t.Fatalf("got %v", err)
	}
	// On a slow host, the start command may not have printed yet.
	if strings.Contains(err.Error(), "status 7") && !strings.Contains(err.Error(), "no database") {
		t.Errorf("the log is missing from %v", err)
	}
	now, err := image.FindCustom(l.Home, "app")
	check(t, err)
	same(t, "the image", now.Description, first.Description)
}

// serve answers for the test hosts, with a package for apt and one for pip.
func serve(t *testing.T, fetched *atomic.Int32) *labtest.Upstream {
	dir := t.TempDir()
	const control = "Package: greet\nVersion: 1.0\nArchitecture: all\nMaintainer: none\nDescription: a greeting\n"
	check(t, errors.Join(os.MkdirAll(dir+"/p/DEBIAN", 0o755), os.MkdirAll(dir+"/p/opt", 0o755),
		os.WriteFile(dir+"/p/DEBIAN/control", []byte(control), 0o644), os.WriteFile(dir+"/p/opt/greeting", []byte("from apt\n"), 0o644),
		exec.Command("dpkg-deb", "-Zgzip", "--build", dir+"/p", dir+"/greet.deb").Run()))
	deb, err := os.ReadFile(dir + "/greet.deb")
	check(t, err)
	var wheel strings.Builder
	w := zip.NewWriter(&wheel)
	for name, content := range map[string]string{
		"greet.py": "print('from pip')", "greet-1.0.dist-info/RECORD": "", "greet-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n",
		"greet-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
	} {
		file, err := w.Create(name)
		check(t, err)
		fmt.Fprint(file, content)
	}
	check(t, w.Close())
	packages := fmt.Sprintf("%sFilename: pool/greet.deb\nSize: %d\nSHA256: %x\n", control, len(deb), sha256.Sum256(deb))
	pages := map[string]string{
		"/debian/dists/bookworm/Release": fmt.Sprintf("Suite: bookworm\nDate: Sat, 01 Jan 2022 00:00:00 UTC\nArchitectures: amd64\nComponents: main\n"+
			"SHA256:\n %x %d main/binary-amd64/Packages\n", sha256.Sum256([]byte(packages)), len(packages)),
		"/debian/dists/bookworm/main/binary-amd64/Packages": packages,
		"/debian/pool/greet.deb":                            string(deb),
		"/simple/greet/":                                    `<a href="/packages/greet-1.0-py3-none-any.whl">greet-1.0-py3-none-any.whl</a>`,
		"/simple/pip/":                                      `<a href="/packages/pip-1.0.tar.gz">pip-1.0.tar.gz</a>`,
		"/packages/greet-1.0-py3-none-any.whl":              wheel.String(),
	}
	return labtest.NewUpstream(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if page, known := pages[r.URL.Path]; known {
			w.Header().Set("Content-Type", "text/html")
			_, _ = io.WriteString(w, page)
		} else if r.URL.Path == "/count" {
			fmt.Fprint(w, r.Host, " ", fetched.Add(1))
		} else {
			http.NotFound(w, r)
		}
	}))
}

func TestStepsRunBehindTheGatewayAndAreCached(t *testing.T) {
	l, fetched := newLab(t), new(atomic.Int32)
	upstream := serve(t, fetched)
	var err error
	l.Network.Allow, _, err = builder.ParseAllow([]string{"{host: files.test, ca: " + upstream.CA + "}"})
	check(t, err)
	marker := filepath.Join(t.TempDir(), "marker")
	// The first stage leaves all that it has to say in /out. The last is small, and its only shell is dash.
	text := `
FROM base AS work
ARG WHO=nobody
ENV KEPT=1
WORKDIR /out
COPY given .
RUN mkdir -p ` + filepath.Dir(marker) + ` && touch ` + marker + `; uname -r >kernel; curl -fsS https://files.test/count >fetched; \
    curl -sS http://git.test/count >denied; echo $? >>denied; echo $WHO $KEPT $(id -u) $(cat given) >env; (sleep 600 &); \
    rm /home/agent/.bashrc; mv /home/agent /out/moved; install -d -o agent /home/agent /run/db; ln env linked; chmod 4755 given
COPY --chown=agent late /home/agent/
USER agent
RUN --network=none --mount=type=bind,source=given,target=/mnt/given --mount=type=cache,target=/home/agent/cache <<SCRIPT
#!/bin/bash
cd; touch cache/x; curl -fs https://files.test/count
echo $? $(id -un) $(cat late /mnt/given) $(pgrep -c sleep) >report
SCRIPT
FROM scratch
COPY --from=work /bin/dash /bin/sh
COPY --from=work /lib/x86_64-linux-gnu/libc.so.6 /lib/
COPY --from=work /lib64/ld-linux-x86-64.so.2 /lib64/
COPY --from=work --parents /out /home/agent /run /mnt /etc/*.crt /was/
`
	request := dockerfile(t, text, it.File("given", "g"), it.File("late", "l"))
	request.Dockerfile.Args = map[string]string{"WHO": "me"}
	built := l.build(request)
	base, err := image.Find(l.Home)
	check(t, err)
	tree := l.files(built.Name).Stat("was")
	has(t, tree, map[string]string{
		"out/kernel": base.KernelRelease, "out/fetched": "files.test 1", "out/denied": "6", "out/env": "me 1 0 g", "out/moved": ".bash_logout .profile",
		"home/agent/report": "6 agent lg 0", "home/agent": "late report", "mnt": "", "run/db": "", "etc": "missing",
	})
	same(t, "a mode", stat(tree, "out/given"), "urwxr-xr-x 0:0")
	same(t, "a hard link", tree.Stat("out/env") == tree.Stat("out/linked"), true)
	same(t, "the log names the refusal", strings.Contains(l.log.String(), "The gateway refused git.test"), true)
	if _, err := os.Stat(marker); err == nil {
		t.Error("a step ran on the host")
	}

	// The first two steps come from the cache, so only the new stage's machine starts.
	request.Dockerfile.Text += "RUN echo $0 ${BASH_VERSION-dash} >/shell; read line </was/out/fetched; echo $line >>/shell\nRUN echo failing; exit 3"
	l.refuses(request, "the command ended with status 3")
	same(t, "cached steps and boots", []int{strings.Count(l.log.String(), "cached"), strings.Count(l.log.String(), "Booting"), strings.Count(l.log.String(), "| failing")}, "[2 1 1]")
	request.Dockerfile.Text, _, _ = strings.Cut(request.Dockerfile.Text, "RUN echo failing")
	has(t, l.files(l.build(request).Name), map[string]string{"shell": "/bin/sh dash\nfiles.test 1"})
	same(t, "boots, and requests upstream", []any{strings.Count(l.log.String(), "Booting"), fetched.Load()}, "[0 1]")

	// Each of these misses the cache, and so asks for a machine, of a VMM that there is not.
	l.VMM = "none"
	misses := func(what string) {
		if _, err := l.try(request); err == nil || !strings.Contains(err.Error(), "Dockerfile:7:") {
			t.Errorf("with another %s: %v", what, err)
		}
	}
	request.Dockerfile.Args["WHO"] = "you"
	misses("ARG")
	request.Dockerfile.Args["WHO"], request.Refresh = "me", true
	misses("wish")
	request.Refresh, l.Network.Allow = false, nil
	misses("network")
	noWork(t, l.Home)
}

func TestPackagesAreInstalledOnBase(t *testing.T) {
	l := newLab(t)
	upstream := serve(t, new(atomic.Int32))
	sources := filepath.Join(t.TempDir(), "sources.list")
	check(t, os.WriteFile(sources, []byte("deb [trusted=yes] http://mirror.test/debian bookworm main\n"), 0o644))
	t.Setenv(image.SourcesVariable, sources)
	var err error
	l.Network.Allow, _, err = builder.ParseAllow([]string{`{preset: pypi, url: "https://mirror.test/simple", ca: ` + upstream.CA + "}"})
	check(t, err)
	l.Network.Mirrors, _, err = builder.ParseAllow([]string{"apt"})
	check(t, err)
	l.build(builder.Request{Name: "greeter", Packages: builder.Packages{Apt: []string{"greet"}, Pip: []string{"greet==1.0"}}})
	result := l.run(run.Options{}, `
template: greeter
agent:
  script: [id -un; touch a && pwd, cat /opt/greeting; python3 -m greet, grep -rl mirror.test /etc/apt; ls /etc/*.crt 2>/dev/null; stat -c %a /bin/su]
`)
	same(t, "the run", []any{result.Outcome, rules(result), outputs(result)}, "[completed [] agent /workspace | from apt from pip | 4755]")
}
