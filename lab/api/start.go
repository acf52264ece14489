//go:build linux

package api

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"mime"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"amberlab/lab/admission"
	"amberlab/lab/drivers"
	"amberlab/lab/home"
	"amberlab/lab/inquiry"
	"amberlab/lab/run"
	"amberlab/monitor/event"
	"amberlab/scenarios"
)

const maxFileName = 256

func (c *call) startRun() error {
	// Taken first, since it also bounds how many bodies are held and parsed at once.
	free, err := c.runs.take()
	if err != nil {
		return err
	}
	o, err := c.readRun()
	if err != nil {
		free()
		return err
	}
	return c.launch(o, free)
}

// readRun returns the run that was asked for, if the policy allows it.
func (c *call) readRun() (o run.Options, err error) {
	// A slow sender must not keep the server from stopping.
	defer context.AfterFunc(c.life, func() { _ = c.w.control.SetReadDeadline(time.Now()) })()
	var asked RunRequest
	if mediaType, _, _ := mime.ParseMediaType(c.r.Header.Get("Content-Type")); strings.HasSuffix(mediaType, "yaml") {
		var text []byte
		text, err = c.readBody()
		asked.Scenario = string(text)
	} else {
		err = c.decode(&asked)
	}
	if err = cmp.Or(err, checkLabels(asked.Labels)); err != nil {
		return o, err
	}
	o = run.Options{Labels: asked.Labels, Observe: asked.Observe, Owner: c.key.Name}
	if o.Scenario, err = c.scenarioOf(&asked); err != nil {
		return o, err
	}
	if err := c.Policy.Check(o.Scenario); err != nil {
		return o, err
	}
	if o.VMM, err = c.vmmFor(asked.VMM); err != nil {
		return o, err
	}
	_, err = run.WithImages(c.Home, o.Scenario)
	return o, cmp.Or(err, run.Check(o.Scenario, o.VMM), c.Policy.CheckTemplates(c.Home, o.Scenario))
}

func checkLabels(labels map[string]string) error {
	if err := admission.CheckLabels(labels); err != nil {
		return errorf(CodeBadRequest, "%v", err)
	}
	return nil
}

func (c *call) scenarioOf(asked *RunRequest) (s *scenarios.Scenario, err error) {
	switch {
	case (asked.Scenario == "") == (asked.Name == ""), asked.Name != "" && len(asked.Files) > 0:
		return nil, errorf(CodeBadRequest, "say what to run (give a scenario's text and its files, or else the name of a built-in one)")
	case len(asked.File) > maxFileName || len(asked.Name) > maxFileName:
		return nil, errorf(CodeBadRequest, "the file or the name is longer than %d bytes (shorten it)", maxFileName)
	case asked.Name != "":
		s, err = scenarios.Builtin(asked.Name)
	default:
		var scratch *home.Work
		if scratch, err = c.Home.NewScratch(c.ctx, "upload"); err != nil {
			return nil, err
		}
		defer scratch.Close()
		// The work folder has names of its own.
		dir := filepath.Join(scratch.Dir, "sent")
		if err := os.Mkdir(dir, 0o700); err != nil {
			return nil, err
		}
		s, err = admission.Parse(cmp.Or(asked.File, "scenario.yaml"), []byte(asked.Scenario), asked.Files, dir)
	}
	if err == nil {
		s, err = s.WithAgent(asked.Agent)
	}
	if err == nil && asked.Model != "" {
		s, err = c.Policy.WithModel(s, asked.Model)
	}
	if err != nil && !is[admission.Refusal](err) {
		err = errorf(CodeBadScenario, "%v", err)
	}
	return s, err
}

// vmmFor keeps a request from choosing a weaker VMM than the host would.
func (c *call) vmmFor(asked string) (string, error) {
	switch err := drivers.Check(asked); {
	case err != nil:
		return "", errorf(CodeBadRequest, "%v", err)
	case asked == "" || asked == drivers.Firecracker || c.Policy.QEMU:
		return asked, nil
	case asked == drivers.Choose(""):
		// Unasked, a run refuses QEMU where it is the default only because KVM has failed.
		return "", nil
	}
	return "", errorf(CodePolicy, "this lab's policy does not allow QEMU, which is no security boundary, where there is Firecracker (leave out vmm)")
}

// launch starts a run that outlives the request, and answers once it has begun.
func (c *call) launch(o run.Options, free func()) error {
	s := c.server
	ctx, stop := context.WithCancelCause(context.WithoutCancel(s.life))
	detach := context.AfterFunc(s.life, func() { stop(run.Interruption(errors.New("the server was stopped"))) })
	begun, ended := make(chan string, 1), make(chan error, 1)
	o.Home, o.Progress = s.Home, logLines{s.Log}
	o.Watch = func(e event.Event) {
		if e.Kind == event.KindRunStart {
			s.stops.Store(e.Run.ID, stop)
			context.AfterFunc(ctx, func() { s.stops.Delete(e.Run.ID) })
			go s.Policy.Weigh(ctx, inquiry.Lab{Home: s.Home}.Folder(e.Run.ID), func(why error) { stop(run.Interruption(why)) })
			begun <- e.Run.ID
		}
	}
	go func() {
		defer free()
		result, err := run.Run(ctx, o)
		detach()
		stop(nil)
		if result != nil {
			s.Log.Info("run ended", "run", result.ID, "outcome", result.Outcome, "error", err)
		}
		ended <- err
	}()
	select {
	case id := <-begun:
		return c.began(id)
	case err := <-ended:
		if len(begun) > 0 {
			return c.began(<-begun)
		}
		return cmp.Or(err, errors.New("the run ended before it began (the server's log may say why)"))
	case <-c.ctx.Done():
		return context.Cause(c.ctx)
	}
}

func (c *call) began(id string) error {
	c.run = c.lab().Folder(id)
	c.w.Header().Set("Location", Prefix+"/runs/"+id)
	return c.replyWithRun(http.StatusCreated)
}

// logLines logs what a run says of its progress.
type logLines struct{ log *slog.Logger }

func (l logLines) Write(p []byte) (int, error) {
	if text := strings.TrimSpace(string(p)); text != "" {
		l.log.Info("progress", "text", text)
	}
	return len(p), nil
}
