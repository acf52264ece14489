//go:build linux

package api

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/coder/websocket"

	"amberlab/envd/client"
	"amberlab/lab/inquiry"
	"amberlab/lab/run"
	"amberlab/replay/screen"
)

// maxKeys bounds one message from the client.
const maxKeys = 64 << 10

var (
	errLeft      = errors.New("the terminal was left")
	terminalType = regexp.MustCompile(`\A[\w.+-]{0,64}\z`)
)

func wantsWebSocket(r *http.Request) bool {
	return strings.EqualFold(r.Header.Get("Upgrade"), "websocket")
}

// upgrade refuses a page of another origin.
func (c *call) upgrade() (err error) {
	if origin, err := url.Parse(c.r.Header.Get("Origin")); err != nil || c.r.Header.Get("Origin") != "" && !strings.EqualFold(origin.Host, c.r.Host) {
		return errorf(CodeForbidden, "a page of another origin may not open a terminal (behind a proxy, pass on the Host header)")
	}
	if !wantsWebSocket(c.r) || c.r.Header.Get("Sec-WebSocket-Version") != "13" || c.r.Header.Get("Sec-WebSocket-Key") == "" {
		return errorf(CodeBadRequest, "this route is a WebSocket (connect with one, and offer the subprotocol %s)", TerminalProtocol)
	}
	if c.socket, err = websocket.Accept(c.w, c.r, &websocket.AcceptOptions{Subprotocols: []string{TerminalProtocol}}); err == nil {
		c.socket.SetReadLimit(maxKeys)
	}
	return err
}

func (c *call) write(ctx context.Context, kind websocket.MessageType, p []byte) error {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	// Ending a write's context closes the socket, and the client would not learn why.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stallLimit)
	defer cancel()
	return c.socket.Write(ctx, kind, p)
}

func (c *call) tell(m TerminalMessage) error {
	text, err := inquiry.EncodeJSON(m, "")
	if err != nil {
		return err
	}
	return c.write(context.Background(), websocket.MessageText, text)
}

type writerFunc func([]byte) error

func (f writerFunc) Write(p []byte) (int, error) { return len(p), f(p) }

// input is keys, or else a size.
type input struct {
	keys          []byte
	rows, columns uint16
}

func (c *call) terminal() error {
	p := &c.params
	at, wake, inputs := p.at(), p.flag("wake"), make(chan input, 256)
	inputs <- input{rows: uint16(p.number("rows", 24, 0, math.MaxUint16)), columns: uint16(p.number("columns", 80, 0, math.MaxUint16))}
	if p.err != nil {
		return p.err
	} else if !terminalType.MatchString(p.Get("term")) {
		return errorf(CodeBadRequest, "term is no type of terminal (give one such as xterm)")
	}
	if _, err := c.lab().KeptMachine(c.run, at); err != nil {
		return err
	}
	// The copy is admitted before the handshake, so that a refusal has a status.
	lab := c.lab()
	done, err := lab.Admit(c.ctx, "restoring a machine")
	if err != nil {
		return err
	}
	defer done()
	if lab.Admit, err = nil, c.upgrade(); err != nil {
		return err
	}
	c.Log.Info("terminal opened", "run", c.run.ID(), "name", c.key.Name, "key_id", c.key.ID)

	ctx, leave := c.forCopy()
	defer leave(nil)
	go func() { leave(c.readInputs(inputs)) }()
	go c.keepAlive(ctx, leave)
	command := inquiry.Shell(p.Values["arg"], cmp.Or(p.Get("cwd"), run.Workspace), p.Get("term"))
	var result client.Result
	err = lab.InRange(ctx, c.run, at, wake, func(envd *client.Client) (err error) {
		terminal := client.NewTerminal()
		go typeInto(ctx, terminal, inputs)
		out := screen.New(writerFunc(func(p []byte) error { return c.write(ctx, websocket.MessageBinary, p) }))
		defer out.Close()
		if err := c.tell(TerminalMessage{Type: "ready"}); err != nil {
			return errLeft
		}
		command.Stdout, command.Stderr = out, out
		result, err = envd.ExecOnTerminal(ctx, command, terminal)
		return err
	})
	// A client that has seen the end can open another at once.
	done()
	if err == nil {
		_ = c.tell(TerminalMessage{Type: "exit", Exit: &result.Exit}) // it may have left
	} else if err = cmp.Or(context.Cause(ctx), err); errors.Is(err, errLeft) {
		return nil
	}
	return err
}

// readInputs ends when the socket is closed. It never waits for the guest, which may hang, so that it sees that.
func (c *call) readInputs(inputs chan<- input) error {
	for {
		kind, data, err := c.socket.Read(context.Background())
		if err != nil {
			return errLeft
		}
		in := input{keys: append([]byte{}, data...)}
		if kind == websocket.MessageText {
			var m TerminalMessage
			if json.Unmarshal(data, &m) != nil || m.Type != "resize" {
				return errorf(CodeBadRequest, "a text message must be a resize (send keys as binary messages)")
			}
			in = input{rows: m.Rows, columns: m.Columns}
		}
		select {
		case inputs <- in:
		case <-time.After(stallLimit):
			return errorf(CodeFailed, "the guest has stopped taking keys (open a new terminal)")
		}
	}
}

func typeInto(ctx context.Context, terminal run.Keyboard, inputs <-chan input) {
	for err := error(nil); err == nil; {
		select {
		case <-ctx.Done():
			return
		case in := <-inputs:
			if in.keys == nil {
				err = terminal.Resize(in.rows, in.columns)
			} else {
				_, err = terminal.Write(in.keys)
			}
		}
	}
}

// keepAlive frees the copy of a client that has gone without a word.
func (c *call) keepAlive(ctx context.Context, leave context.CancelCauseFunc) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(heartbeat):
		}
		patience, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*stallLimit)
		if c.socket.Ping(patience) != nil {
			leave(errLeft)
		}
		cancel()
	}
}
