//go:build linux

package e2b

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"amberlab/lab/sandbox"
	"amberlab/monitor/event"
)

const (
	// maxLine bounds one result, and maxRecorded how much of a cell's output is in the timeline.
	maxLine, maxRecorded = 32 << 20, 16 << 10
	// maxCell is as much as the timeline keeps of a tool call. No code may run unrecorded.
	maxCell = 256 << 10
	// unwinding is how long a cell has to end once it is interrupted.
	unwinding = 15 * time.Second
)

// These name the errors that the server reports in a cell's place.
const frozenName, failedName, deadName = "SandboxFrozen", "SandboxError", "DeadKernelError"

var errLongLine = errors.New("a result is larger than 32 MiB (write it to a file)")

// kernelLines reads what kernel.py writes: lines of a cell's id, a space and a JSON object.
type kernelLines struct {
	output *sandbox.Output
	// pending has no line's end before searched.
	pending, stderr []byte
	searched        int
}

// next skips the lines of other cells, and what is left of a line that began before it listened.
func (k *kernelLines) next(ctx context.Context, cell string) ([]byte, error) {
	for {
		if i := bytes.IndexByte(k.pending[k.searched:], '\n'); i >= 0 {
			line := k.pending[:k.searched+i+1]
			k.pending, k.searched = k.pending[len(line):], 0
			if message, ours := bytes.CutPrefix(line, []byte(cell+" ")); ours {
				return message, nil
			}
			continue
		}
		if k.searched = len(k.pending); k.searched > maxLine {
			k.pending, k.searched = nil, 0
			return nil, errLongLine
		}
		chunk, err := k.output.Next(ctx)
		if err != nil {
			return nil, err
		}
		if chunk.Stderr {
			k.stderr = tail(k.stderr, chunk.Data)
		} else {
			k.pending = append(k.pending, chunk.Data...)
		}
	}
}

// epitaph says how the kernel ended, once next has returned io.EOF.
func (k *kernelLines) epitaph() string {
	return strings.TrimSuffix(fmt.Sprintf("exit %d: %s", k.output.Exit().Status, event.Printable(strings.TrimSpace(string(k.stderr)))), ": ")
}

// cell is one call of run_code.
type cell struct {
	ID   string            `json:"id"`
	Code string            `json:"code"`
	Env  map[string]string `json:"env"`

	kernel *sandbox.Process
	lines  kernelLines
	// begun says that the kernel has come to it, and over that it has finished with it.
	begun, over, failed bool
	recorded            []byte
}

// next returns a message for the client, or nil once the cell is over.
func (x *cell) next(ctx context.Context) ([]byte, error) {
	for {
		line, err := x.lines.next(ctx, x.ID)
		if err != nil {
			return nil, err
		}
		if line = x.take(line); line != nil || x.over {
			return line, nil
		}
	}
}

// take notes a message of the guest's, and returns it as the client is to get it, if at all.
func (x *cell) take(line []byte) []byte {
	// A struct would match keys in any case, and so could read another name than the SDKs do.
	var fields map[string]json.RawMessage
	if json.Unmarshal(line, &fields) != nil {
		return nil
	}
	field := func(key string) (value string) {
		_ = json.Unmarshal(fields[key], &value) // what is no string counts as empty
		return value
	}
	kind, name, text := field("type"), field("name"), field("text")
	if kind == "error" {
		x.failed, text = true, name+": "+field("value")
		if name == frozenName || name == failedName || name == deadName {
			fields["name"] = json.RawMessage(`"guest.` + name + `"`)
			line, _ = json.Marshal(fields) // it was read as JSON
			line = append(line, '\n')
		}
	}
	x.recorded = append(x.recorded, text[:min(len(text), maxRecorded-len(x.recorded))]...)
	if x.begun, x.over = true, kind == "end_of_execution"; x.over {
		return nil
	}
	return line
}

// text returns the cell as the timeline has it.
func (x *cell) text() (string, error) {
	text := x.Code
	if len(x.Env) > 0 {
		env, _ := json.Marshal(x.Env) // it holds only strings
		text = fmt.Sprintf("# envs: %s\n%s", env, text)
	}
	if len(event.Text([]byte(text))) > maxCell {
		return "", failf(http.StatusRequestEntityTooLarge, "the cell and its variables are over %d KiB, which is all that the record keeps (write the data to a file)", maxCell>>10)
	}
	return text, nil
}

// interrupt stops a cell that no one waits for, and leaves the context its state.
func (x *cell) interrupt(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, unwinding)
	defer cancel()
	// The kernel takes no notice of the signal between cells.
	for sent := false; !x.over; {
		if x.begun && !sent {
			sent, _ = true, x.kernel.Signal(ctx, sigint) // what fails here fails below
		}
		if _, err := x.next(ctx); err != nil && !errors.Is(err, errLongLine) {
			return
		}
	}
}

func (c *call) execute() (err error) {
	var asked struct {
		Code     string            `json:"code"`
		Context  string            `json:"context_id"`
		Language string            `json:"language"`
		Env      map[string]string `json:"env_vars"`
	}
	if err := c.decode(&asked); err != nil {
		return err
	} else if err := checkLanguage(asked.Language); err != nil {
		return err
	}
	x := &cell{ID: strings.ToLower(rand.Text()), Code: asked.Code, Env: asked.Env}
	text, err := x.text()
	if err != nil {
		return err
	}
	id := cmp.Or(asked.Context, defaultContext)
	end, err := c.cells.take(c.ctx, c.box.ID()+" "+id)
	if err != nil {
		return err
	}
	defer end()
	if x.kernel, err = c.kernelOf(id); err != nil {
		return err
	}
	// The rules judge the code before it runs, as they do a model's tool call.
	message := sandbox.Message{Kind: event.KindToolCall, Tool: "run_code", CallID: x.ID, Text: text}
	if err := c.box.Say(c.ctx, []sandbox.Message{message}); err != nil {
		return err
	}
	if x.lines.output, err = x.kernel.Attach(c.ctx, false); err != nil {
		return gone(err)
	}
	defer x.lines.output.Close()

	// From here the client's leaving must not cut a request or its record short.
	steady, cancel := context.WithCancel(context.WithoutCancel(c.ctx))
	defer cancel()
	defer context.AfterFunc(c.ctx, func() { time.AfterFunc(2*unwinding, cancel) })()
	request, _ := json.Marshal(x) // it holds only strings
	// The first line's end closes any request that a pause cut short.
	if err := x.kernel.Write(steady, bytes.NewReader(fmt.Appendf(nil, "\n%s\n", request))); err != nil {
		return gone(err)
	}
	if err = c.relay(x); err != nil && !errors.Is(err, io.EOF) && c.box.Err() == nil {
		x.interrupt(steady)
	}
	message.Kind, message.Text, message.Failed = event.KindToolResult, strings.ToValidUTF8(string(x.recorded), ""), x.failed || err != nil
	if c.box.Err() == nil || err == nil {
		// This also waits until all that the cell did has been judged.
		err = cmp.Or(c.box.Say(steady, []sandbox.Message{message}), err)
	}
	if err != nil {
		c.tellError(x, err)
	}
	return nil
}

// relay sends no keep-alives, since the Python SDK's timeout is one on reading.
func (c *call) relay(x *cell) error {
	c.w.Header().Set("Content-Type", "application/x-ndjson")
	for c.ctx.Err() == nil {
		c.w.Flush()
		line, err := x.next(c.ctx)
		if line == nil {
			return err
		} else if _, err := c.w.Write(line); err != nil {
			return err
		}
	}
	return context.Cause(c.ctx)
}

// tellError ends an answer that has begun. A cell's error is the only form in which the SDKs keep a message.
func (c *call) tellError(x *cell, err error) {
	name, value := failedName, c.explain(err).Message
	if is[*sandbox.FrozenError](err) {
		name = frozenName
	} else if errors.Is(err, io.EOF) {
		name, value = deadName, fmt.Sprintf("the context's process ended (%s), and its state is lost", x.lines.epitaph())
	}
	_ = json.NewEncoder(c.w).Encode(map[string]string{"type": "error", "name": name, "value": value, "traceback": ""}) // the client may have left
}
