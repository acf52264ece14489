//go:build linux

package e2b

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"amberlab/lab/keys"
	"amberlab/lab/sandbox"
)

const (
	// maxOpen is how many requests one name may have open, its sandboxes' included.
	// The SDKs hold a stream for each background command.
	maxOpen = 512
	// maxHeld is how many bytes of their bodies those may hold in memory.
	maxHeld = 256 << 20
	// readStall and writeStall are how long a client may be silent in a body, or leave an
	// answer unread. The Python SDK reads a background command only when it is asked to.
	readStall, writeStall = 2 * time.Minute, 30 * time.Minute
	// recheckEvery is how soon a key's end reaches a request that is open.
	recheckEvery = time.Second
)

// call is one request.
type call struct {
	*server
	w   *response
	r   *http.Request
	ctx context.Context
	// key is set on the control plane, and box once the caller is known to control it.
	key keys.Key
	box *sandbox.Sandbox
	// info is as box was when the request came.
	info sandbox.Info
	// recheck says whether the key or the token is still good.
	recheck func() error
}

func (s *server) serve(rt route) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		c := &call{server: s, w: &response{ResponseWriter: w, control: control}, r: r.WithContext(r.Context()), ctx: r.Context()}
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Content-Security-Policy", "default-src 'none'; frame-ancestors 'none'; sandbox")
		if r.ContentLength != 0 {
			c.r.Body = http.MaxBytesReader(w, requestBody{r.Body, control}, rt.body)
			// The server then reads what is left of it.
			defer func() { _ = control.SetReadDeadline(time.Now().Add(readStall)) }()
		}
		err := rt.admit(c)
		if err == nil {
			err = c.dispatch(rt)
		}
		begun := c.w.status != 0
		if err != nil && !begun {
			c.fail(err)
		}
		_ = control.SetWriteDeadline(time.Now().Add(readStall))
		c.log(rt, err)
		if err != nil && begun {
			panic(http.ErrAbortHandler) // so that half an answer cannot pass for a whole one
		}
	})
}

func (c *call) dispatch(rt route) error {
	name, by := c.key.Name, c.key.Name
	if name == "" {
		name, by = c.info.Owner, sandbox.TokenName(c.info.Owner)
	}
	known, _ := c.shares.LoadOrStore(name, new(share))
	own := known.(*share)
	defer own.open.Add(-1)
	// A sandbox can always be killed.
	if own.open.Add(1) > maxOpen && c.r.Pattern != "DELETE /sandboxes/{id}" {
		return failf(http.StatusTooManyRequests, "%s has %d requests open (disconnect from some commands)", name, maxOpen)
	} else if c.r.ContentLength > rt.body {
		return &http.MaxBytesError{Limit: rt.body}
	}
	// Files and ports pass through a piece at a time. A stream of input holds one message.
	if rt.body < fileBody || isRPC(rt.pattern) {
		held := &heldBody{ReadCloser: c.r.Body, share: own, most: rt.body}
		if rt.body == fileBody {
			held.most = commandBody
		}
		defer held.release()
		c.r.Body = held
	}
	ctx, cancel := context.WithCancelCause(sandbox.By(c.ctx, by))
	defer cancel(nil)
	c.ctx, c.r = ctx, c.r.WithContext(ctx)
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(recheckEvery):
			}
			if err := c.recheck(); err != nil {
				cancel(err)
			}
		}
	}()
	return rt.handle(c)
}

// log tells of what changed a sandbox or was refused. The data plane's calls are in
// the run's own record. A URL or a message may hold a secret, so it logs neither, but for a failure's.
func (c *call) log(rt route, err error) {
	if err == nil && (c.key.ID == "" || c.r.Method == http.MethodGet) {
		return
	}
	about := []any{"route", rt.pattern, "status", c.w.status, "from", c.r.RemoteAddr}
	if c.key.ID != "" {
		about = append(about, "name", c.key.Name, "key_id", c.key.ID)
	}
	if c.box != nil {
		about = append(about, "sandbox", c.box.ID())
	}
	if err != nil && c.explain(err).Status == http.StatusInternalServerError {
		about = append(about, "error", err)
	}
	c.host.Log.Info("e2b request", about...)
}

// decode reads a body of one JSON object. An empty body is an empty object. A
// field that is not known is refused, since it asks for something.
func (c *call) decode(v any) error {
	body, err := io.ReadAll(c.r.Body)
	if body = bytes.TrimSpace(body); err != nil {
		return badBody(err)
	} else if len(body) == 0 {
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	if err = decoder.Decode(v); err == nil && decoder.InputOffset() < int64(len(body)) {
		err = errors.New("more follows the object")
	}
	if err != nil {
		return badBody(err)
	}
	return nil
}

func badBody(err error) error {
	if is[*http.MaxBytesError](err) || is[*failure](err) {
		return err
	}
	return invalidf("read the body: %.300s (docs/e2b.md lists what is supported)", err)
}

func (c *call) reply(status int, v any) error {
	c.w.Header().Set("Content-Type", "application/json")
	c.w.WriteHeader(status)
	return json.NewEncoder(c.w).Encode(v)
}

// done answers a call that has nothing to say, unless it failed.
func (c *call) done(err error) error {
	if err == nil {
		c.w.WriteHeader(http.StatusNoContent)
	}
	return err
}

// share is what the keys of one name, and their sandboxes' tokens, are using.
type share struct {
	open atomic.Int32
	held atomic.Int64
}

// heldBody counts what is read, up to the most that its request keeps at once, against a share.
type heldBody struct {
	io.ReadCloser
	share         *share
	most, counted int64
}

func (b *heldBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	more := min(int64(n), b.most-b.counted)
	if b.counted += more; more > 0 && b.share.held.Add(more) > maxHeld {
		return 0, connect.NewError(connect.CodeResourceExhausted,
			failf(http.StatusTooManyRequests, "open requests hold %d MiB of input (let the commands read it, or send it as a file)", maxHeld>>20))
	}
	return n, err
}

func (b *heldBody) release() { b.share.held.Add(-b.counted) }

// requestBody gives each read a deadline.
type requestBody struct {
	io.ReadCloser
	control *http.ResponseController
}

func (b requestBody) Read(p []byte) (int, error) {
	_ = b.control.SetReadDeadline(time.Now().Add(readStall))
	defer func() { _ = b.control.SetReadDeadline(time.Time{}) }()
	return b.ReadCloser.Read(p)
}

// response gives each write a deadline.
type response struct {
	http.ResponseWriter
	control *http.ResponseController
	status  int
}

func (w *response) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *response) WriteHeader(status int) {
	w.status = status
	w.ResponseWriter.WriteHeader(status)
}

func (w *response) Write(p []byte) (int, error) {
	defer w.inTime()()
	return w.ResponseWriter.Write(p)
}

func (w *response) Flush() {
	defer w.inTime()()
	_ = w.control.Flush() // the next write reports it
}

func (w *response) inTime() (end func()) {
	if w.status == 0 {
		w.status = http.StatusOK
	}
	_ = w.control.SetWriteDeadline(time.Now().Add(writeStall))
	return func() { _ = w.control.SetWriteDeadline(time.Time{}) }
}

// turns lets one caller at a time hold each name.
type turns struct{ held sync.Map }

func (t *turns) take(ctx context.Context, name string) (end func(), err error) {
	for mine := make(chan struct{}); ; {
		other, taken := t.held.LoadOrStore(name, mine)
		if !taken {
			return func() { t.held.Delete(name); close(mine) }, nil
		}
		select {
		case <-other.(chan struct{}):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}
