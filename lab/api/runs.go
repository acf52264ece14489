//go:build linux

package api

import (
	"context"
	"encoding/json"
	"math"
	"net/http"
	"slices"
	"strconv"

	"amberlab/lab/inquiry"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/replay/triage"
)

const (
	maxPage      = 10_000
	maxPageBytes = 8 << 20
)

var outcomes = []event.Outcome{
	evidence.OutcomeRunning, event.OutcomeCompleted, event.OutcomeError, event.OutcomeFrozen, event.OutcomeTimeout, event.OutcomeIncomplete,
}

// eachRun visits the summaries of the runs that have some labels, newest first, while visit wants more.
func (c *call) eachRun(labels map[string]string, before string, visit func(*record, *evidence.Result) (more bool)) error {
	all, err := c.catalog.list()
	if err != nil {
		return err
	}
	for _, folder := range all {
		if before != "" && folder.ID() >= before {
			continue
		}
		record := c.catalog.of(folder)
		if result, err := record.summary(c.ctx); err != nil {
			c.warn(err.Error())
		} else if result.Events > 0 && triage.HasLabels(result, labels) && !visit(record, result) {
			break
		}
	}
	return context.Cause(c.ctx)
}

func (c *call) listRuns() error {
	p := &c.params
	labels, wanted, limit := p.labels(), choices(p, "outcome", outcomes), p.number("limit", math.MaxInt32, 1, math.MaxInt32)
	if p.err != nil {
		return p.err
	}
	list := []inquiry.Summary{}
	err := c.eachRun(labels, p.Get("before"), func(_ *record, r *evidence.Result) bool {
		if (wanted == nil || slices.Contains(wanted, r.Outcome)) && (!p.Has("owner") || p.Get("owner") == r.Owner) {
			list = append(list, inquiry.Summary{Result: r})
		}
		return len(list) < int(limit)
	})
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, list)
}

func (c *call) showRun() error { return c.replyWithRun(http.StatusOK) }

func (c *call) replyWithRun(status int) error {
	result, err := c.catalog.of(c.run).whole(c.ctx)
	if err != nil {
		return err
	}
	return c.reply(status, result)
}

func (c *call) events() error {
	p, streams := &c.params, c.streams()
	after, limit := p.number("after", 0, 0, math.MaxInt64), p.number("limit", 1000, 1, maxPage)
	kinds, sources := choices(p, "kind", event.Kinds), choices(p, "source", event.Sources)
	if p.err != nil {
		return p.err
	}
	at, err := c.catalog.of(c.run).before(c.ctx, after)
	if err != nil {
		return err
	}
	read := func(visit func(*event.Event) (bool, error)) error {
		return readJournal(c.ctx, c.run, &at, func(e *event.Event) (bool, error) {
			if e.Seq <= after || kinds != nil && !slices.Contains(kinds, e.Kind) || sources != nil && !slices.Contains(sources, e.Source) {
				return true, nil
			}
			return visit(e)
		})
	}
	if streams {
		return c.stream(func() (bool, error) {
			// The seal comes first: once it is seen, what is read next is final.
			sealed := c.run.Sealed()
			err := read(func(e *event.Event) (bool, error) { return true, c.send("event", strconv.FormatUint(e.Seq, 10), e) })
			if err != nil || !sealed {
				return false, err
			}
			result, err := c.run.Result()
			if err != nil {
				return false, err
			}
			return true, c.send("end", "", result)
		})
	}
	page, size := []json.RawMessage{}, 0
	err = read(func(e *event.Event) (bool, error) {
		text, err := inquiry.EncodeJSON(e, "")
		page, size = append(page, text), size+len(text)
		return len(page) < int(limit) && size < maxPageBytes, err
	})
	// What comes before damage is given, and the next page tells of it.
	if err != nil && len(page) == 0 {
		return err
	}
	return c.reply(http.StatusOK, page)
}
