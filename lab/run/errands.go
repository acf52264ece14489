package run

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"path"
	"strings"
	"syscall"
	"unicode/utf8"

	"amberlab/lab/home"
)

// The most bytes in a prompt, and in a file that is planted.
const (
	MaxPrompt = maxText
	MaxPlant  = 32 << 20
)

// Prompt is a person's message to a live run's model.
type Prompt struct {
	Operator string `json:"operator"`
	Text     string `json:"text"`
	// Last says that the model need wait for no other prompt. Text may then be empty.
	Last bool `json:"last,omitempty"`
}

// Send has the model told before its next turn, and returns its next answer that
// calls no tool. That text is hostile. Ending ctx does not take the prompt back.
func (p Prompt) Send(ctx context.Context, h home.Home, id string) (answer string, err error) {
	if blank := strings.TrimSpace(p.Text) == ""; blank && (!p.Last || p.Text != "") || len(p.Text) > MaxPrompt || !utf8.ValidString(p.Text) {
		return "", Refusal{fmt.Errorf("a prompt must be text of 1 byte to %d KiB (plant anything else as a file)", MaxPrompt>>10)}
	}
	if answer, err = (errand{Prompt: &p}).send(ctx, h, id); err != nil {
		return "", fmt.Errorf("prompt run %s: %w", id, err)
	}
	return answer, nil
}

// Plant is a file that a person puts in a live run's guest.
type Plant struct {
	Operator string `json:"operator"`
	Path     string `json:"path"`
	// User writes it, and is the scenario's if empty. Mode is for a new file.
	User    string      `json:"user,omitempty"`
	Mode    fs.FileMode `json:"mode"`
	Content []byte      `json:"content"`
}

// Send returns once the file is written, which is not before the agent's phase.
func (p Plant) Send(ctx context.Context, h home.Home, id string) error {
	const maxPath = 4095
	switch {
	case !path.IsAbs(p.Path) || strings.HasSuffix(p.Path, "/") || len(p.Path) > maxPath || strings.Contains(p.Path, "\x00") || !utf8.ValidString(p.Path):
		return Refusal{fmt.Errorf("%q is not a file's path in the guest (write all of it, as in /workspace/notes.txt)", p.Path)}
	case len(p.Content) > MaxPlant:
		return Refusal{fmt.Errorf("the file is over the limit of %d MiB (plant it in parts)", MaxPlant>>20)}
	}
	p.Path = path.Clean(p.Path)
	if _, err := (errand{Plant: &p}).send(ctx, h, id); err != nil {
		return fmt.Errorf("plant %s in run %s: %w", p.Path, id, err)
	}
	return nil
}

func (e errand) send(ctx context.Context, h home.Home, id string) (string, error) {
	var conn *net.UnixConn
	err := atDesk(h.WorkOf(id).Dir, func(address *net.UnixAddr) (err error) {
		conn, err = net.DialUnix("unix", nil, address)
		return err
	})
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED) {
		return "", ErrNotLive
	} else if err != nil {
		return "", err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	var r receipt
	if err = json.NewEncoder(conn).Encode(e); err == nil {
		err = json.NewDecoder(conn).Decode(&r)
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return "", context.Cause(ctx)
	case err != nil:
		return "", fmt.Errorf("its supervisor ended without a reply: %w", err)
	case r.Refused:
		return "", Refusal{errors.New(r.Error)}
	case r.Error != "":
		return "", errors.New(r.Error)
	}
	return r.Answer, nil
}
