//go:build linux

package api_test

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/coder/websocket"

	"amberlab/lab/api"
	"amberlab/lab/api/apitest"
	"amberlab/lab/inquiry"
	"amberlab/lab/keys"
	"amberlab/lab/labtest"
	"amberlab/lab/sandbox"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
)

// box makes calls to one sandbox.
type box struct {
	user
	sandbox.Info
}

func (u user) newBox(spec any) box {
	u.Helper()
	return box{u, got[sandbox.Info](u.ask("POST sandboxes", spec))}
}

func (b box) in(t *testing.T) box {
	b.T = t
	return b
}

// line puts the sandbox's route before a path.
func (b box) line(line string) string {
	method, path, _ := strings.Cut(line, " ")
	return strings.TrimSuffix(method+" sandboxes/"+b.ID+"/"+path, "/")
}

func (b box) call(line string, body any, headers ...string) answer {
	b.Helper()
	return b.ask(b.line(line), body, headers...)
}

func (b box) do(line string, body any) {
	b.Helper()
	if a := b.call(line, body); a.status >= 300 {
		b.Fatalf("%s: %d %s", line, a.status, a.body)
	}
}

func (b box) now() sandbox.Info { return got[sandbox.Info](b.call("GET", nil)) }

// lines is one of a sandbox's streams, with all that it has given so far.
type lines struct {
	*testing.T
	reader         *bufio.Reader
	hangUp         func()
	process        sandbox.ProcessInfo
	stdout, stderr string
	changes        []string
	exit           *sandbox.Exit
	failure        *api.Error
}

func (b box) stream(line string, body any) *lines {
	b.Helper()
	var text []byte
	if body != nil {
		text, _ = json.Marshal(body)
	}
	response := b.open(b.line(line), bytes.NewReader(text)) //nolint:bodyclose // hangUp does
	l := &lines{T: b.T, reader: bufio.NewReader(response.Body), hangUp: func() { response.Body.Close() }}
	b.Cleanup(l.hangUp)
	if response.StatusCode != http.StatusOK {
		check(b, json.NewDecoder(response.Body).Decode(&l.failure))
	} else {
		l.next()
	}
	return l
}

func (l *lines) next() {
	l.Helper()
	text, err := l.reader.ReadBytes('\n')
	check(l, err)
	var line api.Line
	if check(l, json.Unmarshal(text, &line)); len(text) < 4<<10 {
		fitsNamed(l.T, "SandboxLine", text)
	}
	switch l.exit, l.failure = line.Exit, line.Error; {
	case line.Process != nil:
		l.process = *line.Process
	case line.Change != nil:
		l.changes = append(l.changes, line.Change.Op+" "+line.Change.Name)
	case line.Type == "stderr":
		l.stderr += string(line.Data)
	default:
		l.stdout += string(line.Data)
	}
}

// until reads on until the output or the changes hold some text.
func (l *lines) until(text string) *lines {
	l.Helper()
	for !strings.Contains(l.stdout, text) && !slices.Contains(l.changes, text) {
		if l.exit != nil || l.failure != nil {
			l.Fatalf("wanted %q, and got %s", text, l.end())
		}
		l.next()
	}
	return l
}

// end reads to the end, and gives the status or the error's code, and then the output.
func (l *lines) end() string {
	l.Helper()
	for l.exit == nil && l.failure == nil {
		l.next()
	}
	if l.failure != nil {
		l.Log(l.failure.Message)
		return strings.TrimSpace(l.failure.Code + " " + l.stdout)
	}
	return strings.TrimSpace(fmt.Sprint(l.exit.Status, " ", l.stdout, l.stderr))
}

func (l *lines) path(rest string) string { return fmt.Sprint("processes/", l.process.ID, "/", rest) }

// sh starts a script. Further fields of the request come as names and values.
func (b box) sh(script string, more ...any) *lines {
	b.Helper()
	request := object{"args": []string{"/bin/sh", "-c", script}}
	for pair := range slices.Chunk(more, 2) {
		request[pair[0].(string)] = pair[1]
	}
	return b.stream("POST exec", request)
}

func (a answer) errno(want string) {
	a.Helper()
	a.refused(api.CodeFileError)
	if !bytes.Contains(a.body, []byte(`"errno":"`+want+`"`)) {
		a.Errorf("got %s, want %s", a.body, want)
	}
}

// sealed returns a run's result, once its evidence has been verified.
func sealed(t *testing.T, s *apitest.Server, id string) *evidence.Result {
	t.Helper()
	folder := inquiry.Lab{Home: s.Home}.Folder(id)
	check(t, folder.Verify())
	result, err := folder.Result()
	check(t, err)
	return result
}

func TestASandboxTakesCalls(t *testing.T) {
	s := apitest.Start(t, api.Options{Home: labtest.Home(t)})
	owner := as(t, s, s.Keys[keys.Researcher]).newBox(object{"env": object{"ALL": "a"}, "labels": object{"task": "calls"}})
	byToken := owner
	byToken.key = owner.Token

	t.Run("commands", func(t *testing.T) {
		b := byToken.in(t)
		same(t, "a command", b.sh(`echo $ALL $ONE $USER $PWD; echo no >&2; exit 3`, "env", object{"ONE": "b"}, "call_id", "c1").end(), "3 a b agent /workspace\nno")
		same(t, "root", b.sh(`echo $USER $PWD; cat`, "user", "root", "cwd", "~", "stdin", []byte("in")).end(), "0 root /root\nin")
		same(t, "no program", b.stream("POST exec", object{"args": []string{"/etc/passwd"}}).end(), "126 /etc/passwd: permission denied")
		b.call("POST exec", object{"args": []string{"id"}, "user": "absent"}).refused(api.CodeBadRequest, "user", "absent")
		b.call("POST exec", object{"args": []string{"id"}, "machine": "absent"}).refused(api.CodeBadRequest, "machine")
		same(t, "many arguments", b.sh(`echo $#`, "args", append([]string{"sh", "-c", "echo $#", "sh"}, slices.Repeat([]string{strings.Repeat("a", 64<<10)}, 16)...)).end(), "0 16")
		same(t, "a child that holds stdout", b.sh(`sleep 600 & echo ok`).end(), "0 ok")

		late := b.sh(`setsid sleep 601 & echo $! > child; wait`, "timeout", 3)
		if late.end(); *late.exit != (sandbox.Exit{Status: 137, TimedOut: true}) {
			t.Errorf("a timeout gave %+v", late.exit)
		}
		same(t, "its child", b.sh(`for i in $(seq 100); do test -s child && ! kill -0 $(cat child) 2>/dev/null && exit; sleep .1; done; echo alive`).end(), "0")

		var together sync.WaitGroup
		for i := range 8 {
			together.Go(func() { same(t, "side by side", b.sh(fmt.Sprint("echo ", i)).end(), fmt.Sprint("0 ", i)) })
		}
		together.Wait()
	})

	t.Run("processes", func(t *testing.T) {
		b := byToken.in(t)
		// Nothing reads the first megabyte.
		p := got[sandbox.ProcessInfo](b.call("POST exec", object{"args": []string{"sh", "-c", "head -c 1M /dev/zero; echo $$; cat"}, "background": true, "open_stdin": true, "tag": "cat"}))
		out := b.stream(fmt.Sprint("GET processes/", p.ID, "/output?replay"), nil).until(fmt.Sprintln(p.PID))
		b.do("POST "+out.path("stdin"), "one\n")
		out.until("one\n")
		b.do("POST "+out.path("stdin?close"), "two")
		if out.end(); !strings.HasSuffix(out.stdout, "one\ntwo") || out.exit.Status != 0 {
			t.Errorf("it ended with %+v", out.exit)
		}
		b.call("POST "+out.path("stdin"), "late").refused(api.CodeConflict, "ended")

		trap := b.sh(`trap 'echo caught; exit 5' TERM; echo ready; for i in $(seq 600); do sleep .1; done`).until("ready")
		b.call("POST "+trap.path("stdin"), "closed").refused(api.CodeConflict, "open_stdin")
		b.do("POST "+trap.path("signal"), object{"signal": 15})
		same(t, "a signal", trap.end(), "5 ready\ncaught")
		all := got[[]sandbox.ProcessInfo](b.call("GET processes", nil))
		same(t, "the last", all[len(all)-1].Exit.Status, 5)

		tty := b.sh(`stty size; read line; stty size; echo got $line; sleep 600`, "terminal", object{"rows": 10, "columns": 50}).until("10 50")
		b.do("POST "+tty.path("resize"), object{"rows": 20, "columns": 60})
		b.do("POST "+tty.path("stdin"), "keys\r")
		tty.until("20 60\r\ngot keys")
		b.do("POST "+tty.path("signal"), object{"signal": 9})
		tty.end()
		same(t, "a kill", tty.exit.Status, 137)
	})

	t.Run("files", func(t *testing.T) {
		b := byToken.in(t)
		watch := b.stream("GET files/watch?path=.&recursive", nil)
		file := got[sandbox.FileInfo](b.call("PUT files?path=a/b/c&mode=750", "\x00\xff text"))
		same(t, "a file", fmt.Sprintf("%s %s %d %o %s", file.Path, file.Type, file.Size, file.Mode, file.Owner), "/workspace/a/b/c file 7 750 agent")
		watch.until("create a/b/c")
		same(t, "its bytes", string(b.call("GET files?path=/workspace/a/b/c&limit=7", nil).body), "\x00\xff text")
		same(t, "a move", got[sandbox.FileInfo](b.call("POST files/move", object{"path": "a/b/c", "to": "~/d"})).Path, "/home/agent/d")
		watch.until("rename a/b/c")
		b.sh("ln -s b a/link").end()
		same(t, "a list", each(got[[]sandbox.FileInfo](b.call("GET files/list?path=a&depth=2", nil)), func(f sandbox.FileInfo) string { return f.Name + ":" + f.Type + f.TargetType }), "[b:dir link:symlinkdir]")
		b.call("GET files?path=~/d&limit=6", nil).errno("EFBIG")
		b.call("GET files?path=/dev/zero&limit=6", nil).errno("EFBIG")
		b.call("GET files?path=a", nil).errno("EISDIR")
		b.call("GET files?path=/etc/shadow", nil).errno("EACCES")
		b.call("PUT files?path=/etc/new", "a").errno("EACCES")
		b.call("POST files/mkdir", object{"path": "a/b"}).errno("EEXIST")
		b.do("DELETE files?path=a", nil)
		b.call("GET files/stat?path=a", nil).errno("ENOENT")
		b.call("GET files/watch?path=a", nil).errno("ENOENT")
	})

	t.Run("50 MiB", func(t *testing.T) {
		b, data := byToken.in(t), make([]byte, 50<<20)
		_, _ = rand.NewChaCha8([32]byte{}).Read(data)
		same(t, "stdin", b.sh("cat > big", "stdin", data).end(), "0")
		same(t, "its hash", sha256.Sum256(b.call("GET files?path=big", nil).body), sha256.Sum256(data))
		same(t, "a file", got[sandbox.FileInfo](b.call("PUT files?path=big", bytes.NewReader(data[1:]))).Size, len(data)-1)
		out := b.sh("tail -c 2M big")
		if out.end(); out.stdout != string(data[48<<20:]) {
			t.Errorf("%d bytes of output differ from the file's", len(out.stdout))
		}
	})

	t.Run("ports", func(t *testing.T) {
		b := byToken.in(t)
		b.call("GET ports/8000/", nil).refused(api.CodePortClosed)
		b.sh("python3 -S -", "stdin", []byte(echoServer)).until("listening")
		a := b.call("POST ports/8000/a%2Fb/c?q=1", "sent", "Cookie", "session=1", "X-Other", "key "+owner.key, "X-Mine", "kept")
		if seen := string(a.body); !strings.HasPrefix(seen, "POST /a%2Fb/c?q=1 HTTP/1.1") || !strings.Contains(seen, "X-Mine: kept") || !strings.HasSuffix(seen, "sent") ||
			strings.Contains(seen, "amb") || strings.Contains(seen, "session") {
			t.Errorf("the guest saw %d:\n%s", a.status, seen)
		}
		same(t, "its policy", a.header.Values("Content-Security-Policy"), "[default-src 'none'; frame-ancestors 'none'; sandbox]")
		same(t, "what acts on an origin", a.header.Get("Set-Cookie")+a.header.Get("Access-Control-Allow-Origin")+a.header.Get("Service-Worker-Allowed"), "")
		a = b.call("GET ports/8000/redirect", nil)
		same(t, "a redirect", fmt.Sprint(a.status, a.header["Location"], a.header["X-Guest-Location"]), "307 [] [/api/v1/whoami]")

		socket, _, err := websocket.Dial(t.Context(), s.URL+api.Prefix+"/sandboxes/"+b.ID+"/ports/8000/", &websocket.DialOptions{Subprotocols: []string{"chat", api.KeyProtocol + b.key}}) //nolint:bodyclose // the socket has it
		check(t, err)
		defer func() { _ = socket.CloseNow() }()
		check(t, socket.Write(t.Context(), websocket.MessageText, []byte("hello")))
		_, text, err := socket.Read(t.Context())
		check(t, err)
		same(t, "a WebSocket", string(text), "hello, offered chat")
	})

	owner.do("POST messages", object{"messages": []sandbox.Message{{Kind: event.KindPrompt, Role: "user", Text: "Hello"}, {Kind: event.KindTurn, Turn: 1, Model: "m", Text: "Done"}}})
	same(t, "set-up", owner.sh("echo laid", "setup", true).end(), "0 laid")
	open := owner.sh("echo left; sleep 600").until("left")
	ended := got[sandbox.Info](owner.call("DELETE", nil))
	same(t, "a stream at the end", open.end(), "ended left")
	same(t, "the end", fmt.Sprintln(ended.State, ended.Outcome), "ended completed\n")
	byToken.call("POST exec", object{"args": []string{"id"}}).refused(api.CodeEnded)

	r := sealed(t, s, ended.Run)
	same(t, "the run", fmt.Sprintln(r.Owner, r.Labels, r.Conversation.Turns, r.Setup[0].Stdout), fmt.Sprintln("researcher", map[string]string{"sandbox": ended.ID, "task": "calls"}, 1, "laid")+"\n")
	same(t, "its first step", fmt.Sprint(*r.Steps[0].Exit, r.Steps[0].Stdout, r.Steps[0].Stderr), "3a b agent /workspace\nno\n")
	for _, step := range r.Steps {
		if n, ok := strings.CutPrefix(step.Command, "echo "); ok && len(n) == 1 && (step.Stdout != n+"\n" || step.Exit == nil) {
			t.Errorf("a step that ran beside others is recorded as %+v", step)
		}
	}
	acts := got[[]event.Event](owner.ask("GET runs/"+r.ID+"/events?kind=write,terminal,step-start&limit=10000", nil))
	for what, fits := range map[string]func(event.Event) bool{
		"a file call's write": func(e event.Event) bool { return e.Path == "/workspace/a/b/c" && e.Phase == event.PhaseAgent },
		"a signal, by token": func(e event.Event) bool {
			return strings.HasPrefix(e.Command, "# signal 15") && e.Operator == "researcher's token"
		},
		"a command's input": func(e event.Event) bool { return e.Text == "in" && e.Step == 2 },
		"the keys":          func(e event.Event) bool { return e.Op == event.OpInput && strings.HasPrefix(e.Text, "keys") },
	} {
		if !slices.ContainsFunc(acts, fits) {
			t.Errorf("the journal lacks %s", what)
		}
	}
	if left, _ := io.ReadAll(open.reader); len(left) > 0 {
		t.Errorf("%s came after the last line", left)
	}
}

// echoServer answers with the request that it got, and with headers that no guest should be able to send.
const echoServer = `
import _socket as socket, _sha1, binascii
s = socket.socket(); s.bind(("127.0.0.1", 8000)); s.listen(); print("listening", flush=True)
for _ in range(8):
    c = socket.socket(fileno=s._accept()[0]); got = b""
    while not (got.endswith(b"sent") if got.startswith(b"POST") else got.endswith(b"\r\n\r\n")):
        got += c.recv(4096)
    said = dict(line.lower().split(b": ")[:1] + line.split(b": ")[1:] for line in got.split(b"\r\n") if b": " in line)
    if b"upgrade" in said:
        accept = binascii.b2a_base64(_sha1.sha1(said[b"sec-websocket-key"] + b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11").digest(), newline=False)
        c.sendall(b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: " + accept + b"\r\n\r\n")
        frame = c.recv(11, socket.MSG_WAITALL)
        text = bytes(b ^ frame[2 + i % 4] for i, b in enumerate(frame[6:])) + b", offered " + said[b"sec-websocket-protocol"]
        c.sendall(bytes([0x81, len(text)]) + text)
    else:
        c.sendall((b"HTTP/1.1 307 Go\r\nLocation: /api/v1/whoami" if b"/redirect" in got else b"HTTP/1.1 200 OK") +
            b"\r\nContent-Type: text/html\r\nSet-Cookie: a=b\r\nAccess-Control-Allow-Origin: *\r\nService-Worker-Allowed: /\r\nContent-Security-Policy: sandbox allow-same-origin\r\n\r\n" + got)
    c.close()
`
