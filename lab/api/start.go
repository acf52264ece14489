//go:build linux

package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"mime"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"amberlab/lab/admission"
	"amberlab/lab/drivers"
	"amberlab/lab/home"
	"amberlab/lab/inquiry"
	"amberlab/lab/run"
	"amberlab/lab/template"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/scenarios"
)

const (
	maxLabels, maxLabelKey, maxLabelValue = 64, 128, 1024
	maxFileName                           = 256
	// weighEvery is how often a live run's folder is held to the policy.
	weighEvery = 2 * time.Second
)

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
	return o, cmp.Or(run.Check(o.Scenario, o.VMM), c.checkTemplate(o.Scenario))
}

func checkLabels(labels map[string]string) error {
	for key, value := range labels {
		if len(labels) > maxLabels || key == "" || strings.Contains(key, "=") || len(key) > maxLabelKey || len(value) > maxLabelValue {
			return errorf(CodeBadRequest, "the labels do not fit (give up to %d, each with a key of 1 to %d bytes and no =, and a value of up to %d)", maxLabels, maxLabelKey, maxLabelValue)
		}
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

// checkTemplate keeps requests from filling the disk with a template for each size of machine.
func (c *call) checkTemplate(s *scenarios.Scenario) error {
	type variant struct {
		name  string
		shape template.Shape
	}
	all, err := template.List(c.Home)
	known := map[variant]bool{}
	for _, t := range all {
		known[variant{t.Name, t.Shape}] = true
	}
	for _, m := range s.AllMachines() {
		wanted := variant{m.Template, template.ShapeFor(m.Limits)}
		if err == nil && len(known) >= c.Policy.Templates && !known[wanted] {
			return errorf(CodePolicy, "%v", s.Errorf(m.Key("limits"), "these cpus, memory and disk need a new template, and this lab's policy allows %d (use the limits of an earlier run, or ask an operator)", c.Policy.Templates))
		}
		known[wanted] = true
	}
	return err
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
			go s.weigh(ctx, inquiry.Lab{Home: s.Home}.Folder(e.Run.ID), stop)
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

// weigh ends a run whose evidence outgrows the policy.
func (s *server) weigh(ctx context.Context, folder evidence.Folder, stop context.CancelCauseFunc) {
	for {
		var size int64
		_ = filepath.WalkDir(string(folder), func(_ string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				if info, err := entry.Info(); err == nil { // drafts come and go
					size += info.Size()
				}
			}
			return nil
		})
		if size > s.Policy.Evidence {
			stop(run.Interruption(fmt.Errorf("its evidence outgrew the %s that this lab's policy allows", humanize.IBytes(uint64(s.Policy.Evidence)))))
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(weighEvery):
		}
	}
}

// logLines logs what a run says of its progress.
type logLines struct{ log *slog.Logger }

func (l logLines) Write(p []byte) (int, error) {
	if text := strings.TrimSpace(string(p)); text != "" {
		l.log.Info("progress", "text", text)
	}
	return len(p), nil
}
