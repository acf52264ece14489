//go:build linux

package builder_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"amberlab/lab/builder"
	it "amberlab/lab/image/imagetest"
)

func dockerfile(t *testing.T, text string, context ...it.Entry) builder.Request {
	return builder.Request{Dockerfile: &builder.Dockerfile{Name: "Dockerfile", Text: text, Context: builder.Context{Archive: gzipped(t, it.Tar(t, context...))}}}
}

func TestADockerfileWithoutRunNeedsNoMachine(t *testing.T) {
	l := newLab(t)
	request := dockerfile(t, `
ARG PARENT=scratch VERSION=1
FROM $PARENT AS users
COPY <<USERS /etc/passwd
app:x:500:600::/srv/app:/bin/sh
USERS
FROM 127.0.0.1:1/never/pulled AS unused
FROM users AS files
ARG VERSION
ARG NAME=default TARGETARCH
ENV A="1 $VERSION" B=${NAME//x/y}-${MISSING:-none}-$TARGETARCH
ENV PATH=/opt/bin:$PATH
WORKDIR /srv
USER app
WORKDIR app
COPY src .
COPY --chown=app --chmod=4750 run.sh bin/
COPY --chown=7 *.txt nothing* /texts/
COPY a.txt /renamed
COPY a.txt /texts
COPY --parents src/deep/* /parents/
COPY --exclude=deep src /some/
COPY link /followed
ADD pack.tar.gz a.txt /added/
COPY pack.tar.gz /packed/
COPY <<-NOTE /note
	$A
NOTE
COPY . /all
FROM files
COPY --from=0 /etc/passwd /copied
EXPOSE 80 53/udp
VOLUME /data
HEALTHCHECK --interval=5s CMD check it
CMD ["serve"]
ENTRYPOINT entry $A
LABEL a=b
`,
		it.File("src/main.py", "main").With(0o755, 9, 9), it.File("src/deep/x", "x"), it.Symlink("src/l", "/etc/passwd"), it.File("run.sh", "run"),
		it.File("a.txt", "a"), it.File("b.txt", "b"), it.Symlink("link", "/src/../a.txt"), it.File("secret.txt", "s"), it.File("logs/old", ""), it.File("logs/keep", ""),
		it.File(".dockerignore", "secret.*\nlogs\n!logs/keep\n.docker*"), it.File("pack.tar.gz", string(gzipped(t, it.Tar(t, it.File("in/side", "i").With(0o600, 3, 4))))),
	)
	request.Dockerfile.Args = map[string]string{"VERSION": "2", "NAME": "given"}
	built := l.build(request)
	tree := l.files(built.Name)
	has(t, tree, map[string]string{
		"srv/app": "bin deep l main.py", "srv/app/l": ">/etc/passwd", "texts": "a.txt b.txt", "renamed": "a", "parents/src/deep/x": "x", "some": "l main.py",
		"followed": "a", "added": "a.txt in", "packed": "pack.tar.gz", "note": "1 2", "copied": "app:x:500:600::/srv/app:/bin/sh", "data": "",
		"all": "a.txt b.txt link logs pack.tar.gz run.sh src", "all/logs": "keep",
	})
	for path, want := range map[string]string{
		"srv": "drwxr-xr-x 0:0", "srv/app": "drwxr-xr-x 500:600", "srv/app/main.py": "-rwxr-xr-x 0:0", "srv/app/bin/run.sh": "urwxr-x--- 500:600",
		"texts/b.txt": "-rw-r--r-- 7:7", "added/in/side": "-rw------- 3:4", "tmp": "dtrwxrwxrwx 0:0",
	} {
		same(t, path, stat(tree, path), want)
	}
	config, err := json.Marshal(built.Config)
	check(t, err)
	same(t, "the config", string(config), `{"user":"app","home":"/srv/app","workdir":"/srv/app","env":["A=1 2","B=given-none-amd64",`+
		`"PATH=/opt/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"],"entrypoint":["/bin/sh","-c","entry $A"],"cmd":["serve"],"ports":["53/udp","80/tcp"],`+
		`"healthcheck":{"test":["CMD-SHELL","check it"],"interval":5,"timeout":0,"start_period":0,"retries":0}}`)
	if strings.Contains(l.log.String(), "Booting") {
		t.Error("it started a machine")
	}

	same(t, "the name of the same build", l.build(request).Name, built.Name)
	request.Dockerfile.Target = "users"
	has(t, l.files(l.build(request).Name), map[string]string{"srv": "missing"})
	child := l.build(dockerfile(t, "FROM "+built.Name+"\nENTRYPOINT [\"other\"]\nCOPY n .", it.File("n", "new")))
	has(t, l.files(child.Name), map[string]string{"srv/app/n": "new", "renamed": "a"})
	same(t, "a child's config", []any{child.Config.User, child.Config.Env[0], child.Config.Cmd}, "[app A=1 2 []]")
}

func TestFromBaseKeepsItsUserAndFolder(t *testing.T) {
	l := newLab(t)
	built := l.build(dockerfile(t, "FROM base\nENV A=1"))
	same(t, "the config", []string{built.Config.User, built.Config.Home, built.Config.Workdir}, "[agent /home/agent /workspace]")
	same(t, "a file of base's", stat(l.files(built.Name), "/bin/su"), "urwxr-xr-x 0:0")
}

func TestAContextGivesOnlyItsOwnFiles(t *testing.T) {
	l, outside := newLab(t), t.TempDir()
	dir := filepath.Join(outside, "context")
	check(t, os.MkdirAll(dir+"/skipped", 0o755))
	for path, content := range map[string]string{"../private": "host", "a": "1", "skipped/b": "", ".dockerignore": "skipped"} {
		check(t, os.WriteFile(filepath.Join(dir, path), []byte(content), 0o644))
	}
	check(t, os.Symlink(outside+"/private", dir+"/link"))
	check(t, os.Symlink("..", dir+"/up"))
	from := func(text string) builder.Request {
		return builder.Request{Dockerfile: &builder.Dockerfile{Name: "Dockerfile", Text: "FROM scratch\n" + text, Context: builder.Context{Dir: dir}}}
	}
	first := l.build(from("COPY . /all"))
	has(t, l.files(first.Name), map[string]string{"all": ".dockerignore a link up", "all/link": ">" + outside + "/private"})
	for _, source := range []string{"../private", outside + "/private", "link", "up/private", "skipped/b"} {
		l.refuses(from("COPY "+source+" /x"), "there is no such file")
	}
	check(t, os.WriteFile(dir+"/a", []byte("1"), 0o644))
	same(t, "the name after a touch", l.build(from("COPY . /all")).Name, first.Name)
	check(t, os.WriteFile(dir+"/a", []byte("2"), 0o644))
	has(t, l.files(l.build(from("COPY . /all")).Name), map[string]string{"all/a": "2"})
}

func TestMistakesNameTheirLineAndReplaceNothing(t *testing.T) {
	l := newLab(t)
	good := dockerfile(t, "FROM scratch\nCOPY a /", it.File("a", "good"))
	good.Name = "app"
	l.build(good)
	for text, want := range map[string]string{
		"":                                    "Dockerfile",
		"RUN true":                            "Dockerfile:1: no build stage",
		"FROM scratch\n\nFLY away":            "Dockerfile:3: unknown instruction",
		"FROM --platform=linux/arm64 scratch": "Dockerfile:1: the lab's machines are linux/amd64",
		"FROM scratch\nCOPY absent /":         `Dockerfile:2: "absent": there is no such file`,
		"FROM scratch\nCOPY a b /c":           "Dockerfile:2: several files need a folder",
		"FROM scratch\nCOPY --from=0 a /":     "Dockerfile:2: there is no stage 0 before",
		"FROM scratch\nCOPY --chown=who a /":  `Dockerfile:2: --chown: there is no user "who"`,
		"FROM scratch\nCOPY --chmod=u+x a /":  "Dockerfile:2: --chmod",
		"FROM scratch\nCOPY a /\nWORKDIR /a":  "Dockerfile:3: /a is not a folder",
		"FROM scratch\nCOPY a /var":           "a file at /var, which must be a folder",
		"FROM scratch\nUSER who\nRUN true":    `Dockerfile:3: there is no user "who"`,
		"FROM scratch\nENV A=${B":             "Dockerfile:2:",

		"FROM scratch\nADD https://files.test/a /":                                  "Dockerfile:2: ADD fetches nothing",
		"FROM scratch\nRUN --network=host true":                                     "Dockerfile:2: a step cannot have the host's network",
		"FROM scratch\nRUN --mount=type=secret,id=a,required true":                  "Dockerfile:2: no secret enters",
		"FROM scratch\nENV A=aaaa" + strings.Repeat("\nENV A=$A$A$A", 40):           "variables are too long",
		"ARG A=" + strings.Repeat("a", 60_000) + "\nARG B=${A//a/$A}\nFROM scratch": "Dockerfile:2: its variables are too long",
		"FROM scratch\nCOPY " + strings.Repeat("a ", 2000) + "/d/":                  "Dockerfile:2: it has more than 1024 sources",
		"FROM scratch\nADD x /":                                                     "Dockerfile:2: unpack \"/x\": the host does not unpack xz",
	} {
		bad := dockerfile(t, text, it.File("a", ""), it.File("b", ""), it.File("x", "\xfd7zXZ\x00"))
		bad.Name = "app"
		l.refuses(bad, want)
	}
	for want, bad := range map[string]builder.Request{
		"say what to build": {}, "the lab's own": {Name: "base", Image: "app"}, "cannot be a template's name": {Name: "../x", Image: "app"},
		"the lab's to give": {Name: "img-0123", Image: "app"},
		"is not a package":  {Packages: builder.Packages{Pip: []string{"--index-url=x"}}}, "names its own image": {Image: "app", Dockerfile: good.Dockerfile},
	} {
		l.refuses(bad, want)
	}
	has(t, l.files("app"), map[string]string{"a": "good"})
	noWork(t, l.Home)
}
