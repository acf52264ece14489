//go:build linux

package api

import (
	"bufio"
	"cmp"
	"context"
	"math"
	"net/http"

	"amberlab/lab/host"
	"amberlab/lab/inquiry"
	"amberlab/monitor/event"
	"amberlab/replay/bundle"
	"amberlab/replay/evidence"
	"amberlab/replay/examine"
	"amberlab/replay/timeline"
)

// lab is the home as this caller may use it. Every copy of a machine passes its Admit.
func (c *call) lab() inquiry.Lab {
	return inquiry.Lab{Home: c.Home, Machine: c.params.Get("machine"), Warn: c.warn, Admit: func(_ context.Context, purpose string) (func(), error) {
		if err := cmp.Or(c.mayControl(), host.NeedRoot(purpose)); err != nil {
			return nil, err
		}
		return c.copies.take()
	}}
}

// forCopy returns a context that also ends as soon as the server is told to stop.
func (c *call) forCopy() (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(c.ctx)
	detach := context.AfterFunc(c.life, func() { cancel(errStopping) })
	context.AfterFunc(ctx, func() { detach() })
	return ctx, cancel
}

func (c *call) verify() error {
	var required []evidence.PublicKey
	c.params.each("key", func(text string) error {
		key, err := evidence.ParsePublicKey(text)
		required = append(required, key)
		return err
	})
	if c.params.err != nil {
		return c.params.err
	}
	// One that has ended and lost its manifest has a fault to report.
	if result, err := c.catalog.of(c.run).summary(c.ctx); err == nil && result.Outcome == evidence.OutcomeRunning || c.Home.Working(c.run.ID()) {
		if err := inquiry.NeedSealed(c.run); err != nil {
			return err
		}
	}
	report, err := c.lab().Verify(&bundle.Contents{Run: c.run}, required, true)
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, report)
}

func (c *call) timeline() error {
	p := &c.params
	f := timeline.Filter{
		At: p.at(), Notable: p.flag("notable"), All: p.flag("all"), Kinds: choices(p, "kind", event.Kinds),
		Process: uint32(p.number("process", 0, 0, math.MaxUint32)), Tree: uint32(p.number("tree", 0, 0, math.MaxUint32)),
		Machine: p.Get("machine"), Path: p.Get("path"), Since: p.duration("since"), Until: p.duration("until"),
		Around: p.Get("around"), Context: int(p.number("context", 10, 0, math.MaxInt32)),
	}
	p.each("step", f.Step.Set)
	if err := cmp.Or(p.err, inquiry.CheckFilter(f), inquiry.CheckAround(c.run, f.Around), c.run.CheckMachine(f.Machine)); err != nil {
		return err
	}
	if c.accepts("text/plain") {
		c.w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		out := bufio.NewWriter(c.w)
		if _, err := timeline.Write(c.ctx, out, c.run, f); err != nil {
			return err
		}
		return out.Flush()
	}
	c.w.Header().Set("Content-Type", "application/json")
	list := inquiry.NewJSONList(c.w)
	if err := inquiry.TimelineJSON(c.ctx, list, c.run, f); err != nil {
		return err
	}
	return list.End()
}

func (c *call) diff() (err error) {
	p := &c.params
	question, list := inquiry.DiffQuestion{At: p.at(), Fresh: p.flag("fresh")}, p.flag("list")
	if p.Has("from") {
		question.From = new(evidence.At)
		p.each("from", question.From.Set)
	}
	if question.Survey, err = inquiry.FileSurvey(p.Values["path"], examine.DefaultContent); err != nil || p.err != nil {
		return cmp.Or(p.err, err)
	}
	ctx, cancel := c.forCopy()
	defer cancel(nil)
	diff, err := c.lab().Diff(ctx, c.run, question)
	if err != nil {
		return err
	}
	defer diff.Close()
	for _, warning := range diff.Warnings() {
		c.warn(warning)
	}
	c.w.Header().Set("Content-Type", "application/json")
	return diff.WriteJSON(c.w, !list)
}

func (c *call) processes() error {
	p := &c.params
	at, fresh := p.at(), p.flag("fresh")
	var pids []uint32
	for _, pid := range p.numbers("pid", 0, math.MaxUint32) {
		pids = append(pids, uint32(pid))
	}
	if p.err != nil {
		return p.err
	}
	ctx, cancel := c.forCopy()
	defer cancel(nil)
	list, err := c.lab().Processes(ctx, c.run, at, fresh, pids)
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, list)
}
