//go:build linux

package api

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/coder/websocket"
	"github.com/dustin/go-humanize"

	"amberlab/lab/inquiry"
	"amberlab/lab/keys"
	"amberlab/lab/sandbox"
	"amberlab/replay/evidence"
)

const (
	// uploadLimit is how long a body may take.
	uploadLimit = 2 * time.Minute
	// Clients and proxies refuse long headers.
	maxWarnings, maxWarning = 8, 300
)

// call is one request.
type call struct {
	*server
	w *response
	r *http.Request
	// ctx ends with the request, or with its key.
	ctx   context.Context
	key   keys.Key
	share *share
	// endTurn lets the next of the key's requests read.
	endTurn func()
	// run is the one that {id} names.
	run evidence.Folder
	// box is the one that {sandbox} names, if the route is owned.
	box    *sandbox.Sandbox
	params params
	// socket is set once the request has become a WebSocket.
	socket *websocket.Conn
}

func (s *server) serve(rt route) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		began := time.Now()
		c := &call{server: s, w: &response{ResponseWriter: w, control: http.NewResponseController(w)}, r: r}
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Content-Security-Policy", "default-src 'none'; frame-ancestors 'none'; sandbox")
		if r.ContentLength != 0 {
			_ = c.w.control.SetReadDeadline(began.Add(uploadLimit))
		}
		secret, offered := secretOf(r)
		var cancel context.CancelCauseFunc
		c.ctx, cancel = s.whileUsable(r.Context(), secret)
		defer cancel(nil)
		c.w.ctx = c.ctx

		var err error
		if c.key, err = s.authenticate(secret); err == nil {
			// A browser hides why a handshake failed, so it is told after one.
			if err = c.dispatch(rt); err != nil && offered && c.w.status == 0 && !rt.relays {
				_ = c.upgrade()
			}
		}
		cutShort := err != nil && c.w.status != 0 && c.socket == nil && !c.w.streaming
		var failure *Error
		if left := errors.Is(err, context.Canceled) && errors.Is(context.Cause(c.ctx), context.Canceled); err != nil && !left {
			failure = c.explain(err)
			c.fail(failure)
		}
		c.finish(rt, failure, time.Since(began))
		if cutShort {
			panic(http.ErrAbortHandler) // so that half an answer cannot pass for a whole one
		}
	})
}

// dispatch makes the checks that the table asks for.
func (c *call) dispatch(rt route) (err error) {
	if !slices.Contains(rt.roles, c.key.Role) {
		return errorf(CodeForbidden, "a %s's key may not do this (it needs the role %s)", c.key.Role, strings.ReplaceAll(strings.Trim(fmt.Sprint(rt.roles), "[]"), " ", " or "))
	}
	if rt.method == "" {
		return rt.handle(c)
	}
	c.share = c.shareOf(c.key.Name)
	open, most := &c.share.requests, int32(maxRequests)
	if strings.HasPrefix(rt.path, sandboxesPath) {
		open, most = &c.share.sandboxCalls, maxSandboxCalls
	}
	defer open.Add(-1)
	if open.Add(1) > most && !rt.urgent {
		return errorf(CodeBusy, "%s has %d requests open (close some streams)", c.key.Name, most)
	}
	if rt.body == 0 && c.r.ContentLength != 0 {
		return errorf(CodeTooLarge, "%s takes no body (leave it out)", rt.pattern())
	} else if c.r.ContentLength > rt.body {
		return tooLarge(rt.body)
	}
	c.r.Body = http.MaxBytesReader(c.w.ResponseWriter, c.r.Body, rt.body)
	if !rt.relays {
		if c.params, err = parseParams(c.r.URL.RawQuery, strings.Fields(rt.params)); err != nil {
			return err
		}
	}
	if name := c.r.PathValue("id"); name != "" {
		if c.run, err = c.find(name, rt.urgent); err != nil {
			return err
		}
	}
	if id := c.r.PathValue("sandbox"); rt.owned && id != "" {
		if c.box, err = c.findSandbox(id); err != nil {
			return err
		}
	} else if rt.owned {
		if err := c.mayControl(); err != nil {
			return err
		}
	}
	if c.endTurn = func() {}; rt.reads {
		if c.endTurn, err = c.share.answers.wait(c.ctx); err != nil {
			return err
		}
		defer c.endTurn()
	}
	return rt.handle(c)
}

func tooLarge(limit int64) error {
	return errorf(CodeTooLarge, "the body is larger than the limit of %s (send less)", humanize.IBytes(uint64(limit)))
}

// fail says what went wrong, in whatever way is still open.
func (c *call) fail(e *Error) {
	c.w.ctx = context.Background()
	switch {
	case c.socket != nil:
		_ = c.tell(TerminalMessage{Type: "error", Code: e.Code, Message: e.Message})
	case c.w.lines:
		_ = c.sendLine(Line{Type: "error", Error: e})
	case c.w.streaming:
		_ = c.send("error", "", e)
	case c.w.status == 0:
		switch statusOf[e.Code] {
		case http.StatusUnauthorized:
			c.w.Header().Set("WWW-Authenticate", `Bearer realm="amberlab"`)
		case http.StatusTooManyRequests:
			c.w.Header().Set("Retry-After", "5")
		}
		_ = c.reply(statusOf[e.Code], e)
	}
}

// finish logs what changed something or went wrong. A URL or a message may hold
// a key that was put in the wrong place, so it logs neither, but for a failure's.
func (c *call) finish(rt route, failure *Error, took time.Duration) {
	if c.socket != nil {
		_ = c.socket.Close(websocket.StatusNormalClosure, "")
	} else {
		_ = c.w.control.SetWriteDeadline(time.Now().Add(stallLimit))
	}
	status := cmp.Or(c.w.status, http.StatusOK)
	if c.Observe != nil {
		c.Observe(rt.pattern(), status, took)
	}
	if failure == nil && c.socket == nil && (rt.method == http.MethodGet || rt.body == queryBody || rt.recorded()) {
		return
	}
	about := []any{"route", rt.pattern(), "status", status, "from", c.r.RemoteAddr}
	if c.key.ID != "" {
		about = append(about, "name", c.key.Name, "key_id", c.key.ID)
	}
	if c.box != nil {
		about = append(about, "sandbox", c.box.ID())
	}
	if c.run != "" {
		about = append(about, "run", c.run.ID())
	}
	if failure != nil {
		if about = append(about, "code", failure.Code); failure.Code == CodeFailed {
			about = append(about, "error", failure.Message)
		}
	}
	c.Log.Info("request", about...)
}

func (c *call) readBody() ([]byte, error) {
	body, err := io.ReadAll(c.r.Body)
	switch over, ok := errors.AsType[*http.MaxBytesError](err); {
	case ok:
		return nil, tooLarge(over.Limit)
	case is[*Error](err):
		return nil, err
	case err != nil && c.life.Err() != nil:
		return nil, errStopping
	case err != nil:
		return nil, errorf(CodeBadRequest, "read the body: %v (send all of it within %v)", err, uploadLimit)
	}
	_ = c.w.control.SetReadDeadline(time.Time{})
	return body, nil
}

// decode reads a body of one JSON object. An empty body is an empty object.
func (c *call) decode(v any) error {
	body, err := c.readBody()
	if body = bytes.TrimSpace(body); err != nil || len(body) == 0 {
		return err
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	decoder.UseNumber()
	if body[0] != '{' || !utf8.Valid(body) {
		err = errors.New("it is not a JSON object")
	} else if err = decoder.Decode(v); err == nil && decoder.InputOffset() < int64(len(body)) {
		err = errors.New("more follows the object")
	}
	if err != nil {
		return errorf(CodeBadRequest, "read the body: %.300s (%s/openapi.yaml describes it)", err, Prefix)
	}
	return nil
}

func (c *call) reply(status int, v any) error {
	text, err := inquiry.EncodeJSON(v, "")
	if err != nil {
		return err
	}
	c.w.Header().Set("Content-Type", "application/json")
	c.w.WriteHeader(status)
	_, err = c.w.Write(append(text, '\n'))
	return err
}

func (c *call) accepts(mediaType string) bool {
	first, _, _ := strings.Cut(c.r.Header.Get("Accept"), ",")
	wanted, _, _ := mime.ParseMediaType(first)
	return wanted == mediaType
}

// warn must come before the body.
func (c *call) warn(warning string) {
	if c.socket != nil {
		_ = c.tell(TerminalMessage{Type: "warning", Message: warning})
		return
	}
	switch given := len(c.w.Header().Values(WarningHeader)); {
	case given == maxWarnings:
		warning = "there are more warnings"
	case given > maxWarnings:
		return
	}
	warning = strings.ToValidUTF8(warning[:min(len(warning), maxWarning)], "")
	c.w.Header().Add(WarningHeader, url.PathEscape(warning))
}

// response gives each write a deadline, and refuses any once the request has ended.
type response struct {
	http.ResponseWriter
	control   *http.ResponseController
	ctx       context.Context
	status    int
	streaming bool
	// lines says that the stream is a sandbox's.
	lines bool
}

func (w *response) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *response) WriteHeader(status int) {
	w.status = status
	w.ResponseWriter.WriteHeader(status)
}

func (w *response) Write(p []byte) (n int, err error) {
	for chunk := range slices.Chunk(p, 256<<10) {
		err = w.inTime(func() error {
			w.status = cmp.Or(w.status, http.StatusOK)
			written, err := w.ResponseWriter.Write(chunk)
			n += written
			return err
		})
		if err != nil {
			break
		}
	}
	return n, err
}

func (w *response) inTime(write func() error) error {
	if err := context.Cause(w.ctx); err != nil {
		return err
	}
	_ = w.control.SetWriteDeadline(time.Now().Add(stallLimit))
	// HTTP/2 would end a quiet stream at the deadline.
	defer func() { _ = w.control.SetWriteDeadline(time.Time{}) }()
	return write()
}
