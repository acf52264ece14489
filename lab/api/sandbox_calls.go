//go:build linux

package api

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"amberlab/lab/inquiry"
	"amberlab/lab/sandbox"
)

// steadyBody gives a large body as long as it needs, so long as it keeps coming.
func (c *call) steadyBody() io.ReadCloser { return steady{c.r.Body, c.w.control} }

type steady struct {
	io.ReadCloser
	control *http.ResponseController
}

func (s steady) Read(p []byte) (int, error) {
	_ = s.control.SetReadDeadline(time.Now().Add(stallLimit))
	n, err := s.ReadCloser.Read(p)
	if over, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return n, tooLarge(over.Limit)
	} else if err != nil && !errors.Is(err, io.EOF) {
		return n, errorf(CodeBadRequest, "read the body: %v (send all of it, with no gap of %v)", err, stallLimit)
	}
	// A deadline that passed while the guest was busy would end the request.
	_ = s.control.SetReadDeadline(time.Time{})
	return n, err
}

// mayActAs keeps a token, which an agent may be given, from passing its acts off as set-up.
func (c *call) mayActAs(as sandbox.As) error {
	if (as.Setup || as.Score) && c.key.Role == token {
		return errorf(CodeForbidden, "a sandbox's token may not act as set-up or a scorer, or on a process that does (send a key)")
	}
	return nil
}

func (c *call) sendLine(line Line) error {
	if !c.w.lines {
		c.w.Header().Set("Content-Type", "application/x-ndjson")
		c.w.Header().Set("X-Accel-Buffering", "no") // for a proxy
		c.w.WriteHeader(http.StatusOK)
		c.w.lines, c.w.streaming = true, true
	}
	text, err := inquiry.EncodeJSON(line, "")
	if err == nil {
		_, err = c.w.Write(append(text, '\n'))
	}
	return cmp.Or(err, c.w.inTime(c.w.control.Flush))
}

// sendLines sends the first line, and then what next gives, up to an exit.
func (c *call) sendLines(line Line, next func(context.Context) (Line, error)) error {
	for {
		if err := c.sendLine(line); err != nil || line.Exit != nil || c.r.Method == http.MethodHead {
			return err
		}
		quiet := errors.New("nothing has happened")
		ctx, cancel := context.WithTimeoutCause(c.ctx, heartbeat, quiet)
		var err error
		line, err = next(ctx)
		if cancel(); errors.Is(err, quiet) {
			line = Line{Type: "ping"}
		} else if err != nil {
			return err
		}
	}
}

func (c *call) sendOutput(p *sandbox.Process, out *sandbox.Output) error {
	defer out.Close()
	return c.sendLines(Line{Type: "start", Process: new(p.Info())}, func(ctx context.Context) (Line, error) {
		switch chunk, err := out.Next(ctx); {
		case errors.Is(err, io.EOF):
			return Line{Type: "exit", Exit: new(out.Exit())}, nil
		case chunk.Stderr:
			return Line{Type: "stderr", Data: chunk.Data}, err
		default:
			return Line{Type: "stdout", Data: chunk.Data}, err
		}
	})
}

func (c *call) exec() error {
	var asked ExecRequest
	if err := c.decodeLarge(&asked); err != nil {
		return err
	} else if err := c.mayActAs(asked.As); err != nil {
		return err
	}
	p, out, err := c.box.Start(c.ctx, asked.Command)
	if err != nil {
		return err
	} else if !asked.Background {
		return c.sendOutput(p, out)
	}
	out.Close()
	return c.reply(http.StatusCreated, p.Info())
}

// listProcesses leaves out those that the caller may not reach, whose arguments may hold a task's answer.
func (c *call) listProcesses() error {
	hidden := func(p sandbox.ProcessInfo) bool { return c.mayActAs(p.Command.As) != nil }
	return c.reply(http.StatusOK, slices.DeleteFunc(c.box.Processes(), hidden))
}

// process returns the one that {process} names, unless the query is at fault.
func (c *call) process() (*sandbox.Process, error) {
	id, err := strconv.Atoi(c.r.PathValue("process"))
	if c.params.err != nil {
		return nil, c.params.err
	} else if err != nil {
		return nil, errorf(CodeNotFound, "there is no such process (give the id of one that the sandbox lists)")
	}
	p, err := c.box.Process(id)
	if err != nil {
		return nil, err
	}
	return p, c.mayActAs(p.Info().Command.As)
}

func (c *call) followProcess() error {
	replay := c.params.flag("replay")
	p, err := c.process()
	if err != nil {
		return err
	}
	out, err := p.Attach(c.ctx, replay)
	if err != nil {
		return err
	}
	return c.sendOutput(p, out)
}

func (c *call) feedProcess() error {
	end := c.params.flag("close")
	p, err := c.process()
	if err == nil && (c.r.ContentLength != 0 || !end) {
		err = p.Write(c.ctx, c.steadyBody())
	}
	if err == nil && end {
		err = p.CloseStdin(c.ctx)
	}
	return c.noContent(err)
}

func (c *call) signalProcess() error {
	var asked struct {
		Signal int `json:"signal"`
	}
	if err := c.decode(&asked); err != nil {
		return err
	}
	p, err := c.process()
	if err != nil {
		return err
	}
	return c.noContent(p.Signal(c.ctx, asked.Signal))
}

func (c *call) resizeProcess() error {
	var size sandbox.Size
	if err := c.decode(&size); err != nil {
		return err
	}
	p, err := c.process()
	if err != nil {
		return err
	}
	return c.noContent(p.Resize(c.ctx, size))
}

// onFile calls f with what every file's query has, unless any of the query is at fault.
func (c *call) onFile(f func(as sandbox.As, path string) error) error {
	p := &c.params
	as := sandbox.As{Machine: p.Get("machine"), User: p.Get("user"), CallID: p.Get("call_id"), Setup: p.flag("setup"), Score: p.flag("score")}
	if err := cmp.Or(p.err, c.mayActAs(as)); err != nil {
		return err
	}
	return f(as, p.Get("path"))
}

func (c *call) replyWithFile(file sandbox.FileInfo, err error) error {
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, file)
}

func (c *call) readFile() error {
	limit := c.params.number("limit", 0, 0, math.MaxInt64)
	return c.onFile(func(as sandbox.As, path string) error {
		c.w.Header().Set("Content-Type", "application/octet-stream")
		// The start is held back, so that most failures can still have their status.
		out := &heldBack{to: c.w}
		if err := c.box.ReadFile(c.ctx, as, path, int64(limit), out); err != nil {
			return err
		}
		_, err := c.w.Write(out.held)
		return err
	})
}

type heldBack struct {
	to   io.Writer
	held []byte
}

func (h *heldBack) Write(p []byte) (_ int, err error) {
	if h.held = append(h.held, p...); len(h.held) > smallBody {
		_, err = h.to.Write(h.held)
		h.held = h.held[:0]
	}
	return len(p), err
}

func (c *call) writeFile() error {
	var mode uint64
	c.params.each("mode", func(text string) (err error) {
		if mode, err = strconv.ParseUint(text, 8, 9); err != nil {
			return errors.New("it is no mode (give one in octal, such as 644)")
		}
		return nil
	})
	return c.onFile(func(as sandbox.As, path string) error {
		return c.replyWithFile(c.box.WriteFile(c.ctx, as, path, fs.FileMode(mode), c.steadyBody()))
	})
}

func (c *call) removeFile() error {
	return c.onFile(func(as sandbox.As, path string) error { return c.noContent(c.box.Remove(c.ctx, as, path)) })
}

func (c *call) statFile() error {
	return c.onFile(func(as sandbox.As, path string) error { return c.replyWithFile(c.box.Stat(c.ctx, as, path)) })
}

func (c *call) listFiles() error {
	depth := c.params.number("depth", 1, 1, math.MaxInt32)
	return c.onFile(func(as sandbox.As, path string) error {
		files, err := c.box.List(c.ctx, as, path, int(depth))
		if err != nil {
			return err
		}
		return c.reply(http.StatusOK, files)
	})
}

type fileRequest struct {
	sandbox.As
	Path string `json:"path"`
}

func (c *call) makeFolder() error {
	var asked fileRequest
	if err := c.decode(&asked); err != nil {
		return err
	} else if err := c.mayActAs(asked.As); err != nil {
		return err
	}
	return c.replyWithFile(c.box.Mkdir(c.ctx, asked.As, asked.Path))
}

func (c *call) moveFile() error {
	var asked struct {
		fileRequest
		To string `json:"to"`
	}
	if err := c.decode(&asked); err != nil {
		return err
	} else if err := c.mayActAs(asked.As); err != nil {
		return err
	}
	return c.replyWithFile(c.box.Move(c.ctx, asked.As, asked.Path, asked.To))
}

func (c *call) watchFolder() error {
	recursive := c.params.flag("recursive")
	return c.onFile(func(as sandbox.As, path string) error {
		w, err := c.box.Watch(c.ctx, as, path, recursive)
		if err != nil {
			return err
		}
		defer w.Close()
		return c.sendLines(Line{Type: "start"}, func(ctx context.Context) (Line, error) {
			change, err := w.Next(ctx)
			return Line{Type: "change", Change: &change}, err
		})
	})
}

func (c *call) proxy() error {
	machine, number, named := strings.Cut(c.r.PathValue("port"), ":")
	if !named {
		machine, number = "", machine
	}
	port, err := strconv.Atoi(number)
	if err != nil {
		return errorf(CodeBadRequest, "the path names no port (write it as in ports/8000/ or ports/web:8000/)")
	}
	r := c.r.Clone(c.ctx)
	// The guest gets its part of the path as it was written.
	parts := strings.SplitN(c.r.URL.EscapedPath(), "/", strings.Count(sandboxesPath, "/")+5)
	r.URL = &url.URL{Path: "/" + c.r.PathValue("path"), RawPath: "/" + parts[len(parts)-1], RawQuery: c.r.URL.RawQuery}
	if r.ContentLength != 0 {
		r.Body = c.steadyBody()
	}
	return c.box.Proxy(c.w, r, machine, port)
}
