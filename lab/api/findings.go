//go:build linux

package api

import (
	"cmp"
	"math"
	"net/http"
	"slices"
	"strconv"

	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/replay/triage"
)

func noticeOf(run *event.Run, e *event.Event) Notice {
	n := Notice{Kind: e.Kind, Run: run.ID, Seq: e.Seq, Time: e.Time, Scenario: run.Scenario, Labels: run.Labels, Owner: run.Owner}
	if n.Labels == nil {
		n.Labels = map[string]string{}
	}
	if e.Finding != nil {
		n.Finding = new(*e.Finding)
	}
	if e.Kind == event.KindRunEnd {
		n.Outcome, n.Reason, n.Score = run.Outcome, run.Reason, run.Score
	}
	return n
}

func (c *call) findings() error {
	p, streams := &c.params, c.streams()
	labels, limit := p.labels(), int(p.number("limit", 100, 1, maxPage))
	after := int64(p.number("after", uint64(c.board.latest()), 0, math.MaxInt64))
	if p.err != nil {
		return p.err
	}
	if streams {
		return c.followFindings(labels, after)
	}
	list := []Notice{}
	err := c.eachRun(labels, "", func(r *record, result *evidence.Result) bool {
		// A run that began long ago may have the newest finding, so only its end rules it out.
		if len(result.Findings) == 0 || len(list) == limit && !result.Ended.IsZero() && result.Ended.Before(list[limit-1].Time) {
			return true
		}
		found, err := r.found(c.ctx)
		if list = append(list, found...); err != nil {
			c.warn(err.Error())
		}
		slices.SortFunc(list, func(a, b Notice) int { return cmp.Or(b.Time.Compare(a.Time), cmp.Compare(b.Seq, a.Seq)) })
		list = list[:min(len(list), limit)]
		return true
	})
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, list)
}

func (c *call) followFindings(labels map[string]string, after int64) error {
	ready := false
	return c.stream(func() (bool, error) {
		if !ready {
			ready = true
			return false, c.send("ready", strconv.FormatInt(after, 10), struct{}{})
		}
		news, err := c.board.since(c.ctx, after)
		for _, n := range news {
			if after = n.id; err == nil && n.Kind != "" && triage.HasLabels(&evidence.Result{Labels: n.Labels}, labels) {
				err = c.send(string(n.Kind), strconv.FormatInt(n.id, 10), n.Notice)
			}
		}
		return false, err
	})
}
