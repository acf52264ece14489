package remote

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"

	"amberlab/lab/api"
)

// Terminal is a shell in a copy of a frozen machine. The caller closes it.
type Terminal struct {
	client *Client
	conn   *websocket.Conn
}

// OpenTerminal calls a run's terminal route.
func (c *Client) OpenTerminal(ctx context.Context, r Request) (*Terminal, error) {
	//nolint:bodyclose // Dial closes it
	conn, response, err := websocket.Dial(ctx, c.address(r), &websocket.DialOptions{HTTPClient: c.http, HTTPHeader: c.header(), Subprotocols: []string{api.TerminalProtocol}})
	if err != nil && response != nil && response.StatusCode != http.StatusSwitchingProtocols {
		return nil, c.refusal(response)
	} else if err != nil {
		return nil, c.unreachable(err)
	}
	conn.SetReadLimit(16 << 20)
	return &Terminal{c, conn}, nil
}

// Write sends keys.
func (t *Terminal) Write(keys []byte) (int, error) {
	if err := t.conn.Write(context.Background(), websocket.MessageBinary, keys); err != nil {
		return 0, err
	}
	return len(keys), nil
}

// Resize gives the size of the window.
func (t *Terminal) Resize(rows, columns uint16) error {
	return wsjson.Write(context.Background(), t.conn, api.TerminalMessage{Type: "resize", Rows: rows, Columns: columns})
}

// Show copies the screen until the shell ends, and returns its exit code.
func (t *Terminal) Show(ctx context.Context, screen io.Writer) (exit int, err error) {
	for {
		kind, data, err := t.conn.Read(ctx)
		if ctx.Err() != nil {
			return 0, context.Cause(ctx)
		} else if err != nil {
			return 0, fmt.Errorf("the terminal lost its connection to %s: %w", t.client.URL(), err)
		}
		if kind == websocket.MessageBinary {
			if _, err := screen.Write(data); err != nil {
				return 0, err
			}
			continue
		}
		m := api.TerminalMessage{Exit: &exit}
		if err := json.Unmarshal(data, &m); err != nil {
			return 0, fmt.Errorf("read the terminal: %w", err)
		}
		switch m.Type {
		case "warning":
			t.client.warn(m.Message)
		case "exit":
			return exit, nil
		case "error":
			return 0, &Error{Code: m.Code, Message: m.Message}
		}
	}
}

// Close ends the shell, if it is still running.
func (t *Terminal) Close() error { return t.conn.CloseNow() }
