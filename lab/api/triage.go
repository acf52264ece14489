//go:build linux

package api

import (
	"net/http"
	"slices"
	"strings"

	"amberlab/lab/inquiry"
	"amberlab/replay/evidence"
	"amberlab/replay/triage"
)

func (c *call) triage() error {
	p := &c.params
	filter := triage.Filter{Labels: p.labels(), Rule: p.Get("rule"), Judged: p.flag("all") || p.Has("run")}
	if p.err != nil {
		return p.err
	}
	var runs []evidence.Folder
	for _, name := range p.Values["run"] {
		run, err := c.find(name, false)
		if err != nil {
			return err
		}
		runs = append(runs, run)
	}
	if runs == nil {
		// Most runs have nothing to judge, which is known without reading them again.
		err := c.eachRun(filter.Labels, "", func(r *record, result *evidence.Result) bool {
			if len(result.Findings) > 0 || result.FrozenBy != nil {
				runs = append(runs, r.folder)
			}
			return true
		})
		if err != nil {
			return err
		}
	}
	slices.Sort(runs)
	groups, err := inquiry.Triage(c.ctx, slices.Compact(runs), filter, func(err error) { c.warn(err.Error()) })
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, groups)
}

func (c *call) verdicts() error {
	all, err := triage.History(c.run)
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, append([]triage.Verdict{}, all...))
}

func (c *call) addVerdict() error {
	var asked VerdictRequest
	if err := c.decode(&asked); err != nil {
		return err
	}
	word, err := triage.ParseWord(asked.Verdict)
	if err != nil {
		return errorf(CodeBadRequest, "%v", err)
	}
	v := triage.Verdict{Verdict: word, Who: c.key.Name, Why: strings.TrimSpace(asked.Why)}
	if v.Why == "" {
		return errorf(CodeBadRequest, "a verdict needs its reason (give why)")
	}
	subject, err := inquiry.VerdictSubject(c.run, asked.Rule)
	if err != nil {
		return err
	}
	key, err := c.Home.Key()
	if err != nil {
		return err
	}
	if v, err = triage.Record(c.run, key, subject, v); err != nil {
		return err
	}
	return c.reply(http.StatusCreated, []triage.Verdict{v})
}
