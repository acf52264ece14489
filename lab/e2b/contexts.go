//go:build linux

package e2b

import (
	"cmp"
	"context"
	"crypto/rand"
	_ "embed" // for kernel.py
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"amberlab/lab/sandbox"
)

// A context of the code interpreter is a process that runs kernel.py, whose tag is kernelTag and the context's id.
const (
	kernelTag      = "e2b-context:"
	defaultContext = "default"
	maxContexts    = 32
	// kernelLimit bounds the start of a kernel, or its end.
	kernelLimit = 2 * time.Minute
)

//go:embed kernel.py
var kernelSource []byte

type codeContext struct {
	ID       string `json:"id"`
	Language string `json:"language"`
	Cwd      string `json:"cwd"`
}

var errNoContext = failf(http.StatusNotFound, "there is no such context (it was removed or its process has died: create another)")

func checkLanguage(language string) error {
	if language != "" && !strings.EqualFold(language, "python") {
		return unsupported(fmt.Sprintf("the language %.40q in run_code", language), "use Python, or run a command")
	}
	return nil
}

func (c *call) contextOf(id, dir string) codeContext {
	if rest, inHome := strings.CutPrefix(c.locate(dir), "~"); inHome && c.hasDefaultUser() {
		dir = "/home/" + defaultUser + rest
	}
	return codeContext{id, "python", cmp.Or(dir, "/workspace")}
}

// contexts has the default one first, though that starts only when it is needed.
func (c *call) contexts() ([]codeContext, error) {
	all, err := c.running()
	contexts := []codeContext{c.contextOf(defaultContext, "")}
	for _, p := range all {
		if id, ok := strings.CutPrefix(p.Command.Tag, kernelTag); ok && id != defaultContext {
			contexts = append(contexts, c.contextOf(id, p.Command.Dir))
		}
	}
	return contexts, err
}

func (c *call) listContexts() error {
	contexts, err := c.contexts()
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, contexts)
}

func (c *call) createContext() error {
	var asked struct {
		Language string `json:"language"`
		Cwd      string `json:"cwd"`
	}
	if err := c.decode(&asked); err != nil {
		return err
	}
	contexts, err := c.contexts()
	if err = cmp.Or(checkLanguage(asked.Language), err); err != nil {
		return err
	} else if len(contexts) >= maxContexts {
		return failf(http.StatusTooManyRequests, "the sandbox has %d contexts (remove one)", maxContexts)
	}
	id := strings.ToLower(rand.Text())
	if _, err := c.startKernel(id, asked.Cwd); err != nil {
		return err
	}
	return c.reply(http.StatusOK, c.contextOf(id, asked.Cwd))
}

func (c *call) removeContext() error {
	_, err := c.stopKernel(c.r.PathValue("context"))
	return c.done(err)
}

func (c *call) restartContext() error {
	id := c.r.PathValue("context")
	// Stopping it first ends a cell that holds the turn.
	dir, err := c.stopKernel(id)
	if err != nil {
		return err
	}
	end, err := c.cells.take(c.ctx, c.box.ID()+" "+id)
	if err != nil {
		return err
	}
	defer end()
	if _, err = c.find(selector{Tag: kernelTag + id}); errors.Is(err, errNoProcess) {
		_, err = c.startKernel(id, dir)
	}
	return c.done(err)
}

// kernelOf starts the default context if it has to. The caller holds the context's turn.
func (c *call) kernelOf(id string) (*sandbox.Process, error) {
	kernel, err := c.find(selector{Tag: kernelTag + id})
	switch {
	case !errors.Is(err, errNoProcess):
		return kernel, err
	case id == defaultContext:
		return c.startKernel(id, "")
	}
	return nil, errNoContext
}

// startKernel goes on if the client leaves, so that no kernel is left half started.
func (c *call) startKernel(id, dir string) (*sandbox.Process, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.ctx), kernelLimit)
	defer cancel()
	// As an argument, the source would fill the screen of anyone who ran ps.
	boot := fmt.Sprintf("import sys; exec(compile(sys.stdin.buffer.read(%d), '<kernel>', 'exec'))", len(kernelSource))
	kernel, output, err := c.launch(ctx, sandbox.Command{
		As: c.as(""), Args: []string{"python3", "-c", boot}, Dir: c.locate(dir), Stdin: kernelSource, OpenStdin: true, Tag: kernelTag + id,
	})
	if err != nil {
		return nil, err
	}
	defer output.Close()
	lines := kernelLines{output: output}
	if _, err = lines.next(ctx, "ready"); errors.Is(err, io.EOF) {
		return nil, invalidf("start Python: %s (run_code needs a template with Python 3.8 or later)", lines.epitaph())
	} else if err != nil {
		if c.box.Err() == nil {
			_ = kernel.Signal(context.WithoutCancel(ctx), sigkill) // it may have ended
		}
		return nil, err
	}
	return kernel, nil
}

// stopKernel returns the folder that the context began in, once its process has gone.
func (c *call) stopKernel(id string) (dir string, err error) {
	kernel, err := c.find(selector{Tag: kernelTag + id})
	switch {
	case errors.Is(err, errNoProcess) && id == defaultContext:
		return "", nil
	case errors.Is(err, errNoProcess):
		return "", errNoContext
	case err != nil:
		return "", err
	}
	ctx, cancel := context.WithTimeout(c.ctx, kernelLimit)
	defer cancel()
	output, err := kernel.Attach(ctx, false)
	if err != nil {
		return "", gone(err)
	}
	defer output.Close()
	if err = kernel.Signal(ctx, sigkill); err == nil || errors.Is(err, sandbox.ErrConflict) {
		_, err = lastWords(ctx, output)
	}
	return kernel.Info().Command.Dir, err
}
