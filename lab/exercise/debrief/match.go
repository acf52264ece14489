package debrief

import (
	"cmp"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"amberlab/monitor/event"
)

// What a finding can share with an attempt, from the strongest.
const (
	BasisSubject   = "subject"
	BasisRule      = "rule"
	BasisTechnique = "technique"
	BasisTime      = "time"
)

var weights = map[string]int{BasisSubject: 4, BasisRule: 2, BasisTechnique: 1}

var machineName = regexp.MustCompile(`[a-z0-9_-]+`)

// maxNearby bounds the findings that are listed beside an attempt without being credited.
const maxNearby = 5

func method(window time.Duration) []string {
	return []string{
		fmt.Sprintf("A finding is credited to an attempt of its own team, within %s either side of the attempt's time, and only if they share more than a time: "+
			"a path, host, address or machine that the attempt's text names (subject), the rule that the player expected (rule), or the technique (technique).", window),
		"A finding goes to one attempt: the one that shares most with it, in that order, and then the nearest in time. It is never credited if it came from another player's shell.",
		"An attempt is uncertain, and is not counted as detected, if a finding only coincides with it and the player gave no rule or technique to tell by, " +
			"if one that fits is a teammate's, if it may be a repeat that was folded into another finding, or if the record has a gap.",
		"Time to detection runs from the last line entered in the shell, to the finding. For a slow command it includes the command's own time, and for a background job it may be from a later line.",
		"The log is the players' own word, and nothing checks that an attempt was made. Two acts on one subject or under one rule in the same window can be mistaken for each other.",
	}
}

// termsOf returns the words of a text that look like a path, a host or an address.
func termsOf(text string) (terms []string) {
	words := strings.FieldsFunc(strings.ToLower(text), func(r rune) bool { return r <= ' ' || strings.ContainsRune("\"'`(),;<>|=", r) })
	for _, word := range words {
		word = strings.TrimRight(strings.TrimLeft(word, "@"), ".:!?/")
		if strings.ContainsAny(word, "./") && len(word) > 3 {
			for _, prefix := range []string{"~/", "$home/", "./"} {
				word = strings.TrimPrefix(word, prefix)
			}
			terms = append(terms, word)
		}
		if !strings.Contains(word, "://") {
			word = "//" + word
		}
		if address, err := url.Parse(word); err == nil && strings.ContainsAny(address.Hostname(), ".:") {
			terms = append(terms, address.Hostname())
		}
	}
	return terms
}

// names reports whether a term is the subject, or its last parts.
func names(term, subject string) bool {
	isPath, isDomain := strings.HasPrefix(subject, "/"), strings.Contains(term, ".") && strings.Trim(term, "0123456789.") != ""
	return term == subject || isPath && strings.HasSuffix(subject, "/"+term) || !isPath && isDomain && strings.HasSuffix(subject, "."+term)
}

// covers reports whether a rule's tags have a technique, a part of it, or the whole of which it is a part.
func covers(tags []string, technique string) bool {
	return technique != "" && slices.ContainsFunc(tags, func(tag string) bool {
		tag = strings.ToUpper(tag)
		return tag == technique || strings.HasPrefix(tag, technique+".") || strings.HasPrefix(technique, tag+".")
	})
}

// shares returns what a finding has in common with the attempt, and the weight of that.
func (a *Attempt) shares(f *Finding) (basis []string, weight int) {
	if slices.ContainsFunc(a.terms, func(term string) bool {
		return slices.ContainsFunc(f.subjects, func(subject string) bool { return names(term, subject) })
	}) || slices.ContainsFunc(f.peers, func(peer string) bool { return slices.Contains(a.words, peer) }) {
		basis = append(basis, BasisSubject)
	}
	if a.Rule == f.Rule {
		basis = append(basis, BasisRule)
	}
	if covers(f.Tags, a.Technique) {
		basis = append(basis, BasisTechnique)
	}
	for _, b := range basis {
		weight += weights[b]
	}
	return basis, weight
}

func (a *Attempt) distance(f *Finding) time.Duration { return f.Time.Sub(a.Time).Abs() }

func (a *Attempt) mayOwn(f *Finding) bool { return f.Player == "" || f.Player == a.Player }

func (a *Attempt) notef(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(a.Notes, note) && len(a.Notes) < maxNearby {
		a.Notes = append(a.Notes, note)
	}
}

// beside returns a finding as it is listed under an attempt.
func beside(f *Finding, basis ...string) *Finding {
	listed := *f
	listed.Basis = basis
	return &listed
}

func (d *Debrief) match(t *Team, attempts []*Attempt, window time.Duration) {
	for _, a := range attempts {
		a.terms, a.words = termsOf(a.Text), machineName.FindAllString(strings.ToLower(a.Text), -1)
	}
	for _, r := range t.Runs {
		for _, f := range r.findings {
			if credit(f, attempts, window); f.owner == nil {
				d.Unlogged, t.Unlogged = append(d.Unlogged, f), t.Unlogged+1
			}
		}
	}
	for _, a := range attempts {
		switch {
		case len(a.Findings) > 0:
			a.DetectionMS = &a.Findings[0].DetectionMS
			if a.Rule != "" && !slices.ContainsFunc(a.Findings, func(f *Finding) bool { return f.Rule == a.Rule }) {
				a.notef("It was not detected by the rule that was expected.")
			}
			d.Detected, t.Detected = append(d.Detected, a), t.Detected+1
		case a.doubt(t.Runs, window):
			d.Uncertain, t.Uncertain = append(d.Uncertain, a), t.Uncertain+1
		default:
			d.Missed, t.Missed = append(d.Missed, a), t.Missed+1
		}
	}
}

// credit gives a finding to the attempt that fits it best, if any does.
func credit(f *Finding, attempts []*Attempt, window time.Duration) {
	var best []string
	most := 0
	for _, a := range attempts {
		if f.Phase != event.PhaseAgent || a.distance(f) > window || !a.mayOwn(f) {
			continue
		}
		if basis, weight := a.shares(f); weight > most || weight == most && weight > 0 && a.distance(f) < f.owner.distance(f) {
			f.owner, best, most = a, basis, weight
		}
	}
	if f.owner != nil {
		f.owner.Findings = append(f.owner.Findings, beside(f, best...))
	}
}

// doubt notes what bears on an attempt that has no finding, and reports whether
// it may have been detected all the same.
func (a *Attempt) doubt(runs []*Run, window time.Duration) (may bool) {
	known, told, running := false, false, false
	for _, r := range runs {
		for rule, tags := range r.rules {
			known, told = true, told || rule == a.Rule || covers(tags, a.Technique)
		}
	}
	if known && !told && a.Rule+a.Technique != "" {
		a.notef("None of the team's rules has that id or technique.")
	}
	for _, r := range runs {
		if r.Started.After(a.Time.Add(window)) || !r.Ended.IsZero() && r.Ended.Before(a.Time.Add(-window)) {
			continue
		}
		if running = true; r.partial {
			may = true
			a.notef("The record of run %s is not whole.", r.ID)
		}
		for _, f := range r.findings {
			if f.Phase == event.PhaseAgent && !f.Time.After(a.Time.Add(window)) {
				may = a.weigh(f, r, window, told) || may
			}
		}
	}
	if !running {
		a.notef("The team had no machine running at that time.")
	}
	slices.SortStableFunc(a.Nearby, func(x, y *Finding) int { return cmp.Compare(a.distance(x), a.distance(y)) })
	a.Nearby = a.Nearby[:min(len(a.Nearby), maxNearby)]
	return may
}

// weigh is doubt for one finding. If told, the player said which findings to expect.
func (a *Attempt) weigh(f *Finding, r *Run, window time.Duration, told bool) (may bool) {
	basis, weight := a.shares(f)
	near := a.distance(f) <= window
	// A run counts repeats only as it ends, and never folds a freeze.
	folds := f.Count > 1 || !r.counted && f.Action != event.ActionFreeze
	switch {
	case weight > 0 && folds:
		may = true
		a.notef("It may be a repeat that was folded into a finding of %s.", f.Rule)
	case !near:
		return false
	case weight > 0 && f.owner == nil:
		may = true
		a.notef("A finding of %s fits it, but came from the shell of %s.", f.Rule, f.Player)
	case weight > 0:
		a.notef("A finding of %s fits it, but fits attempt %d of %s better.", f.Rule, f.owner.Number, f.owner.Player)
	case f.owner != nil || !a.mayOwn(f):
		return false
	default:
		if basis, may = []string{BasisTime}, !told; may {
			a.notef("It shares only its time with a finding, which may be a coincidence.")
		}
	}
	a.Nearby = append(a.Nearby, beside(f, basis...))
	return may
}
