//go:build linux

package api_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/getkin/kin-openapi/openapi3"

	"amberlab/lab/api"
	"amberlab/lab/api/apitest"
	"amberlab/lab/feed/feedtest"
	"amberlab/lab/home"
	"amberlab/lab/labtest"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
)

func TestMain(m *testing.M) { os.Exit(labtest.Main(leakless{m})) }

// leakless fails the tests if a goroutine of one of their servers outlives them.
type leakless struct{ m *testing.M }

func (l leakless) Run() int {
	code, buffer := l.m.Run(), make([]byte, 4<<20)
	for deadline := time.Now().Add(patience); code == 0; time.Sleep(10 * time.Millisecond) {
		if stacks := buffer[:runtime.Stack(buffer, true)]; !bytes.Contains(stacks, []byte("amberlab/lab/api.")) {
			break
		} else if time.Now().After(deadline) {
			fmt.Printf("a server left goroutines behind:\n%s\n", stacks)
			return 1
		}
	}
	return code
}

var check = labtest.Check

// patience only ends a test that has failed. It is long enough for an emulated host.
const patience = 10 * time.Minute

// description is openapi.yaml, made strict so that a field which it leaves out is a fault.
var description = sync.OnceValues(func() (*openapi3.T, error) {
	doc, err := openapi3.NewLoader().LoadFromData(api.OpenAPI)
	if err != nil {
		return nil, err
	}
	var tighten func(ref *openapi3.SchemaRef)
	tighten = func(ref *openapi3.SchemaRef) {
		if ref == nil || ref.Ref != "" {
			return
		}
		s := ref.Value
		if len(s.Properties) > 0 && s.AdditionalProperties.Has == nil {
			s.AdditionalProperties.Has = new(false)
		}
		for _, property := range s.Properties {
			tighten(property)
		}
		tighten(s.Items)
	}
	for _, schema := range doc.Components.Schemas {
		tighten(schema)
	}
	return doc, doc.Validate(context.Background())
})

func fits(t *testing.T, schema *openapi3.SchemaRef, data []byte) {
	t.Helper()
	var value any
	check(t, json.Unmarshal(data, &value))
	if err := schema.Value.VisitJSON(value); err != nil {
		t.Errorf("%.300s does not fit openapi.yaml: %.500s", data, err)
	}
}

func fitsNamed(t *testing.T, name string, data []byte) {
	t.Helper()
	doc, err := description()
	check(t, err)
	fits(t, doc.Components.Schemas[name], data)
}

// user holds every answer that it gets to openapi.yaml.
type user struct {
	*testing.T
	url, key string
	client   *http.Client
}

func as(t *testing.T, s *apitest.Server, key string) user {
	return user{t, s.URL, key, http.DefaultClient}
}

type answer struct {
	*testing.T
	status int
	header http.Header
	body   []byte
}

// open takes a method and a path under the prefix, and then headers' names and values.
func (u user) open(line string, body io.Reader, headers ...string) *http.Response {
	u.Helper()
	method, path, _ := strings.Cut(line, " ")
	if !strings.HasPrefix(path, "/") {
		path = api.Prefix + "/" + path
	}
	ctx, cancel := context.WithTimeout(u.Context(), patience)
	u.Cleanup(cancel)
	request, err := http.NewRequestWithContext(ctx, method, u.url+path, body)
	check(u, err)
	if u.key != "" {
		request.Header.Set("Authorization", "Bearer "+u.key)
	}
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response, err := u.client.Do(request)
	check(u, err)
	return response
}

// ask sends a string or a reader as it is, and any other body as JSON.
func (u user) ask(line string, body any, headers ...string) answer {
	u.Helper()
	reader, raw := body.(io.Reader)
	if text, ok := body.(string); ok {
		reader = strings.NewReader(text)
	} else if !raw && body != nil {
		text, err := json.Marshal(body)
		check(u, err)
		reader = bytes.NewReader(text)
	}
	response := u.open(line, reader, headers...)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	check(u, err)
	a := answer{u.T, response.StatusCode, response.Header, data}
	a.conform(response.Request)
	return a
}

func (a answer) conform(request *http.Request) {
	a.Helper()
	doc, err := description()
	check(a, err)
	if a.status >= 400 {
		fitsNamed(a.T, "Error", a.body)
		return
	}
	path := request.URL.Path
	for folder, name := range map[string]string{"runs": "id", "sandboxes": "sandbox", "processes": "process", "templates": "name", "builds": "build"} {
		path = regexp.MustCompile("/"+folder+"/[^/]+").ReplaceAllString(path, "/"+folder+"/{"+name+"}")
	}
	item := doc.Paths.Value(path)
	if item == nil {
		return // the console's
	}
	described := item.GetOperation(request.Method).Responses.Status(a.status)
	if described == nil {
		a.Fatalf("openapi.yaml has no status %d for %s %s", a.status, request.Method, request.URL.Path)
	}
	mediaType, _, _ := mime.ParseMediaType(a.header.Get("Content-Type"))
	if content := described.Value.Content[mediaType]; content == nil && len(a.body) > 0 {
		a.Errorf("openapi.yaml has no %s for %s", mediaType, request.URL.Path)
	} else if mediaType == "application/json" {
		fits(a.T, content.Schema, a.body)
	}
}

func (a answer) refused(code string, words ...string) {
	a.Helper()
	var e api.Error
	_ = json.Unmarshal(a.body, &e) // the comparison below shows it
	if e.Code != code || a.status != api.StatusOf[code] || slices.ContainsFunc(words, func(w string) bool { return !strings.Contains(e.Message, w) }) {
		a.Errorf("got %d %.500s, want %s with %q", a.status, a.body, code, words)
	}
}

func got[T any](a answer) (v T) {
	a.Helper()
	if a.status >= 300 {
		a.Fatalf("got %d %s", a.status, a.body)
	}
	check(a, json.Unmarshal(a.body, &v))
	return v
}

func same(t *testing.T, what string, got, want any) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func each[T, U any](all []T, part func(T) U) (parts []U) {
	for _, one := range all {
		parts = append(parts, part(one))
	}
	return parts
}

type stream struct {
	*testing.T
	lines *bufio.Reader
	// id is the last that came.
	id string
}

func (u user) follow(path string, headers ...string) *stream {
	u.Helper()
	response := u.open("GET "+path, nil, append(headers, "Accept", "text/event-stream")...)
	u.Cleanup(func() { response.Body.Close() })
	if response.Header.Get("Content-Type") != "text/event-stream" {
		u.Fatalf("%s is no stream: %s", path, response.Status)
	}
	return &stream{T: u.T, lines: bufio.NewReader(response.Body)}
}

var streamSchemas = map[string]string{"event": "Event", "end": "Run", "error": "Error", "run-start": "Notice", "finding": "Notice", "run-end": "Notice"}

// next returns no name at the stream's end.
func (s *stream) next() (name string, data []byte) {
	s.Helper()
	for {
		line, err := s.lines.ReadString('\n')
		if errors.Is(err, io.EOF) {
			return "", nil
		}
		check(s, err)
		switch field, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ": "); field {
		case "event":
			name = value
		case "id":
			s.id = value
		case "data":
			if name != "ready" {
				fitsNamed(s.T, streamSchemas[name], []byte(value))
			}
			return name, []byte(value)
		}
	}
}

func expect[T any](s *stream, want string) (v T) {
	s.Helper()
	name, data := s.next()
	if name != want {
		s.Fatalf("got the event %q %s, want %s", name, data, want)
	}
	check(s, json.Unmarshal(data, &v))
	return v
}

// until passes over other events.
func until[T any](s *stream, want string, holds func(T) bool) T {
	s.Helper()
	for {
		var v T
		switch name, data := s.next(); {
		case name == want && json.Unmarshal(data, &v) == nil && (holds == nil || holds(v)):
			return v
		case name == "" || name == "end" || name == "error":
			s.Fatalf("the stream ended with %q %s before the %s that was awaited", name, data, want)
		}
	}
}

type terminal struct {
	*testing.T
	*websocket.Conn
	ctx    context.Context
	screen string
}

// dial sends the key as a browser does.
func (u user) dial(path string) *terminal {
	u.Helper()
	ctx, cancel := context.WithTimeout(u.Context(), patience)
	u.Cleanup(cancel)
	socket, _, err := websocket.Dial(ctx, u.url+api.Prefix+"/"+path, &websocket.DialOptions{Subprotocols: []string{api.TerminalProtocol, api.KeyProtocol + u.key}}) //nolint:bodyclose // it has none
	check(u, err)
	u.Cleanup(func() { _ = socket.CloseNow() })
	same(u.T, "the subprotocol", socket.Subprotocol(), api.TerminalProtocol)
	return &terminal{T: u.T, Conn: socket, ctx: ctx}
}

// message returns the next text message but a warning, and adds to the screen meanwhile.
func (t *terminal) message() (m api.TerminalMessage) {
	t.Helper()
	for m.Type == "" || m.Type == "warning" {
		kind, data, err := t.Read(t.ctx)
		if check(t, err); kind == websocket.MessageBinary {
			t.screen += string(data)
			continue
		}
		fitsNamed(t.T, "TerminalMessage", data)
		check(t, json.Unmarshal(data, &m))
	}
	return m
}

var (
	execEvent = event.Event{Source: event.SourceGuest, Kind: event.KindExec, Path: "/bin/true", Args: []string{"true"}}
	freezing  = event.Finding{Rule: "canary-read", Action: event.ActionFreeze, Severity: event.SeverityHigh, Message: "It was read.", Events: []uint64{2}}
)

// frozenRun has no machine.
func frozenRun(t *testing.T, h home.Home, about event.Run) evidence.Folder {
	t.Helper()
	return feedtest.Start(t, h, about).Add(execEvent).Find(freezing).End(event.OutcomeFrozen).Folder
}
