//go:build linux

package e2b

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"amberlab/lab/api/apitest"
	"amberlab/lab/keys"
	"amberlab/lab/labtest"
	"amberlab/lab/sandbox"
	"amberlab/monitor/event"
)

// asking is a request to one route.
type asking struct {
	t            *testing.T
	url          string
	method, path string
	header       map[string]string
}

func streams(path string) bool {
	return strings.HasSuffix(path, "/Start") || strings.HasSuffix(path, "/Connect") || strings.HasSuffix(path, "/StreamInput") || strings.HasSuffix(path, "/WatchDir")
}

func (a asking) request(body string, more []string) *http.Request {
	kind := "application/json"
	if streams(a.path) {
		kind, body = "application/connect+json", string(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(body))))+body
	}
	r, err := http.NewRequestWithContext(labtest.Context(a.t), a.method, a.url+a.path, strings.NewReader(body))
	labtest.Check(a.t, err)
	r.Header.Set("Content-Type", kind)
	for name, value := range a.header {
		r.Header.Set(name, value)
	}
	for ; len(more) > 0; more = more[2:] {
		r.Header.Set(more[0], more[1])
	}
	return r
}

// want holds an answer to a status, or to the Connect code that stands for it.
func (a asking) want(what string, status int, response *http.Response, err error) []byte {
	a.t.Helper()
	labtest.Check(a.t, err)
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	ok := response.StatusCode == status && (status < 400 || bytes.Contains(text, []byte(`"message"`)))
	if strings.Contains(a.path, ".") && status >= 400 {
		ok = bytes.Contains(text, fmt.Appendf(nil, `"code":"%s"`, codeOfStatus[status]))
	}
	if !ok {
		a.t.Errorf("%s %s, %s: got %d %.300q, want %d", a.method, a.path, what, response.StatusCode, text, status)
	}
	return text
}

// send takes more headers as names and values.
func (a asking) send(what string, status int, body string, more ...string) []byte {
	a.t.Helper()
	response, err := http.DefaultClient.Do(a.request(body, more))
	return a.want(what, status, response, err)
}

// announce gives a body's length, and sends none of it.
func (a asking) announce(length int64) {
	a.t.Helper()
	r := a.request("", nil)
	conn, err := net.Dial("tcp", r.Host)
	labtest.Check(a.t, err)
	defer conn.Close()
	fmt.Fprintf(conn, "%s %s HTTP/1.1\r\nHost: %s\r\nContent-Length: %d\r\nExpect: 100-continue\r\n", a.method, a.path, r.Host, length)
	labtest.Check(a.t, r.Header.Write(conn))
	fmt.Fprint(conn, "\r\n")
	labtest.Check(a.t, conn.(*net.TCPConn).CloseWrite())
	response, err := http.ReadResponse(bufio.NewReader(conn), r)
	a.want("with too large a body", http.StatusRequestEntityTooLarge, response, err)
}

type granted struct{ SandboxID, EnvdAccessToken, TrafficAccessToken string }

func create(t *testing.T, s *apitest.Server, key, path, body string) (g granted) {
	text := asking{t, s.URL, "POST", path, nil}.send("to create", http.StatusCreated, body, keyHeader, key)
	labtest.Check(t, json.Unmarshal(text, &g))
	return g
}

func TestEveryRouteRefusesWhatItShould(t *testing.T) {
	s := serve(t)
	owner, stranger := s.Keys[keys.Researcher], s.NewKey(keys.Key{Role: keys.Researcher, Name: "stranger"})
	player := s.NewKey(keys.Key{Role: keys.Player, Name: "red", Exercise: "drill", Team: "red"})
	mine := create(t, s, owner, "/v2/sandboxes", `{"templateID": "base", "timeout": 1800}`)
	// As an SDK before 2.51 asks, by default.
	theirs := create(t, s, stranger, "/sandboxes", `{"templateID": "base", "allow_internet_access": true, "secure": true}`)
	if box, err := s.Host.Get(finder, theirs.SandboxID); err != nil || len(box.Info().Allow) > 0 {
		t.Errorf("an old SDK's sandbox has a network, or is missing: %v", err)
	}
	const aPort = 8000

	for _, rt := range append(routes(), route{pattern: "POST /any/page", port: aPort, body: fileBody}) {
		method, path, named := strings.Cut(rt.pattern, " ")
		if !named {
			method, path = "POST", rt.pattern
		}
		path = strings.NewReplacer("{id}", mine.SandboxID, "{context}", defaultContext).Replace(path)
		a := asking{t, s.URL, method, path, map[string]string{}}
		if rt.port == 0 {
			a.send("with no key", http.StatusUnauthorized, "")
			a.send("with a token as the key", http.StatusUnauthorized, "", keyHeader, mine.EnvdAccessToken)
			a.send("as a player", http.StatusForbidden, "", keyHeader, player)
			if named && method != "GET" {
				a.send("as a viewer", http.StatusForbidden, "", keyHeader, s.Keys[keys.Viewer])
			} else if named && bytes.Contains(a.send("as a viewer", http.StatusOK, "", keyHeader, s.Keys[keys.Viewer]), []byte("AccessToken")) {
				t.Errorf("%s gives a viewer a token", rt.pattern)
			}
			if named && strings.Contains(path, mine.SandboxID) {
				a.send("as another researcher", http.StatusNotFound, "", keyHeader, stranger)
			}
			a.header[keyHeader] = owner
		} else {
			a.header[idHeader], a.header[portHeader] = mine.SandboxID, strconv.Itoa(rt.port)
			a.send("with no token", http.StatusUnauthorized, "")
			a.send("with a key", http.StatusUnauthorized, "", tokenHeader, owner, keyHeader, owner)
			a.send("with another's tokens", http.StatusUnauthorized, "", tokenHeader, theirs.EnvdAccessToken, trafficHeader, theirs.TrafficAccessToken)
			if rt.port != aPort && !strings.HasPrefix(path, "/contexts") {
				a.send("with the traffic token", http.StatusUnauthorized, "", tokenHeader, mine.TrafficAccessToken, trafficHeader, mine.TrafficAccessToken)
			}
			a.header[tokenHeader] = mine.EnvdAccessToken
		}
		a.announce(rt.body + 1)
		switch {
		case !named:
			a.send("though it is not supported", http.StatusNotImplemented, "{")
		case rt.port == aPort:
			a.send("with a bad port", http.StatusBadRequest, "", portHeader, "65536")
		case path == "/files" && method == "POST":
			a.path += "?path=bad"
			a.send("with bad gzip", http.StatusBadRequest, "plain text, not gzip", "Content-Encoding", "gzip")
			a.send("with an empty form", http.StatusBadRequest, "", "Content-Type", "multipart/form-data; boundary=b")
			a.send("with half a form", http.StatusBadRequest, "--b\r\nContent-Disposition: form-data; name=file\r\n\r\nhalf", "Content-Type", "multipart/form-data; boundary=b")
		case rt.body > 0:
			for _, body := range []string{`{"a":`, `[1]`, `{} {}`, "\xff"} {
				a.send("with the body "+body, http.StatusBadRequest, body)
			}
		}
	}

	a := asking{t, s.URL, "POST", "/v2/sandboxes", map[string]string{keyHeader: owner}}
	unannounced := a.request("", nil)
	unannounced.Body, unannounced.ContentLength = io.NopCloser(strings.NewReader(strings.Repeat(" ", orderBody+1))), -1
	response, err := http.DefaultClient.Do(unannounced)
	a.want("with too large a body of no stated length", http.StatusRequestEntityTooLarge, response, err)
	a.method = "GET"
	if bytes.Contains(a.send("to list", http.StatusOK, ""), []byte(theirs.SandboxID)) {
		t.Error("a researcher's list has another's sandbox")
	}
	for _, query := range []string{"limit=0", "state=frozen", "order=up", "startedAfter=then", "metadata=%25zz", "%zz"} {
		asking{t, s.URL, "GET", "/v2/sandboxes?" + query, a.header}.send("with a bad query", http.StatusBadRequest, "")
	}
	asking{t, s.URL, "GET", "/v9/future", a.header}.send("though it is unknown", http.StatusNotImplemented, "")
	asking{t, s.URL, "GET", "/api/v1/whoami", nil}.send("to the lab's own API", http.StatusOK, "", "Authorization", "Bearer "+owner)
	asking{t, s.URL, "PUT", "/sandboxes/" + mine.SandboxID + "/network", nil}.send("as an operator", http.StatusNoContent, "{}", keyHeader, s.Keys[keys.Operator])

	// The SDKs send no SIGTERM and no tag, and wait 50 s for a keep-alive.
	a = asking{t, s.URL, "POST", "/process.Process/Start", map[string]string{idHeader: mine.SandboxID, tokenHeader: mine.EnvdAccessToken}}
	response, err = http.DefaultClient.Do(a.request(`{"process": {"cmd": "sleep", "args": ["600"]}, "tag": "nap"}`, []string{"Keepalive-Ping-Interval", "1"}))
	labtest.Check(t, err)
	defer response.Body.Close()
	stream := bufio.NewReader(response.Body)
	until := func(words string) {
		for seen := ""; !strings.Contains(seen, words); {
			more, err := stream.ReadString('}')
			if seen += more; err != nil {
				t.Fatalf("waiting for %s: %v after %q", words, err, seen)
			}
		}
	}
	until(`"keepalive"`)
	a.path = "/process.Process/SendSignal"
	a.send("to end it", http.StatusOK, `{"process": {"tag": "nap"}, "signal": "SIGNAL_SIGTERM"}`)
	until(`"exitCode":143`)

	box, err := s.Host.Get(finder, mine.SandboxID)
	labtest.Check(t, err)
	before := box.Info()
	asking{t, s.URL, "POST", "/sandboxes/" + mine.SandboxID + "/fork", nil}.send("twice over", http.StatusCreated, `{"count": 2}`, keyHeader, owner)
	if after := box.Info(); after.State != sandbox.Running || after.TTL != before.TTL || !after.Expires.Equal(before.Expires) {
		t.Errorf("forks left their parent %s with %v s until %v, not %v s until %v", after.State, after.TTL, after.Expires, before.TTL, before.Expires)
	}
	for tag, as := range map[string]sandbox.As{"service": {Setup: true}, "scorer": {Score: true}} {
		_, output, err := box.Start(labtest.Context(t), sandbox.Command{As: as, Args: []string{"cat"}, OpenStdin: true, Tag: tag})
		labtest.Check(t, err)
		output.Close()
		a.path = "/process.Process/List"
		if bytes.Contains(a.send("to list", http.StatusOK, "{}"), []byte(tag)) {
			t.Errorf("a token lists the %s", tag)
		}
		a.path = "/process.Process/SendInput"
		a.send("to the "+tag, http.StatusNotFound, `{"process": {"tag": "`+tag+`"}, "input": {"stdin": "YQ=="}}`)
		a.path = "/process.Process/SendSignal"
		a.send("to the "+tag, http.StatusNotFound, `{"process": {"tag": "`+tag+`"}, "signal": "SIGNAL_SIGKILL"}`)
	}

	a.path = "/process.Process/Start"
	response, err = http.DefaultClient.Do(a.request(`{"process": {"cmd": "sleep", "args": ["600"]}}`, nil))
	labtest.Check(t, err)
	defer response.Body.Close()
	stream.Reset(response.Body)
	until(`"start"`)
	_, err = keys.Of(s.Home).Revoke(string(keys.Researcher))
	labtest.Check(t, err)
	until(`"unauthenticated"`)
	a.send("once its owner's key is revoked", http.StatusUnauthorized, "{}")

	askers := map[string]string{}
	for _, e := range events(t, s) {
		if e.Kind == event.KindStepStart {
			askers[e.Command] = e.Operator
		}
	}
	if askers["sleep 600"] != "researcher's token" || askers["# allow only: nothing"] != "operator" {
		t.Errorf("the steps are recorded in these names: %q", askers)
	}
}
