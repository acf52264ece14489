// Package report writes a run as one HTML page that can be sent to a colleague.
//
// The page has no script and loads nothing, and its policy forbids both. Any
// string in a run may be the guest's or a forger's, so the template is given
// only text: escaped by html/template, with controls made visible, and bounded.
package report

import (
	"context"
	"crypto/sha256"
	_ "embed" // for the page and its style
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/replay/examine"
	"amberlab/replay/triage"
)

// Start is how every report begins.
const Start = "<!DOCTYPE html>\n<html lang=\"en\" data-format=\"amberlab-report\">\n"

var (
	//go:embed page.html
	pageSource string
	//go:embed style.css
	style string
)

// maxRows bounds each list, and maxLine and maxBlock each text, in characters.
const (
	maxRows  = 200
	maxLine  = 600
	maxBlock = 6000
)

// Input is what a report is about.
type Input struct {
	Run evidence.Folder
	At  evidence.At
	// Examination is of that moment. If it is nil, Unexamined says why.
	Examination *examine.Examination
	Unexamined  error
}

// page is all that the template sees.
type page struct {
	*evidence.Result
	Input
	Made  time.Time
	Check *evidence.Report
	// Unchecked is why the evidence could not be checked, and Troubles what else could not be read.
	Unchecked error
	Troubles  []error
	Verdicts  []triage.Verdict
	Story     story
	Commands  []command
	Network   network
	Processes []process
	Files     files
	// Begun counts the steps that Commands has the last of.
	Begun int
	steps []*evidence.Step
}

// Write writes the report, and returns whether the evidence verifies. It reports
// on damaged evidence too, as far as that can be read.
func Write(ctx context.Context, w io.Writer, in Input) (intact bool, err error) {
	p := &page{Input: in, Made: time.Now()}
	if p.Result, err = in.Run.Result(); err != nil {
		p.Troubles = append(p.Troubles, err)
	}
	if !in.Run.Sealed() {
		p.Unchecked = fmt.Errorf("run %s has not ended, so it is not sealed", in.Run.ID())
	} else if p.Check, p.Unchecked = in.Run.Check(); p.Unchecked == nil {
		if p.Verdicts, err = triage.History(in.Run); err != nil {
			p.Troubles = append(p.Troubles, err)
		}
	}
	p.steps = p.AllSteps()
	if err := p.readJournal(ctx); err != nil {
		return false, err
	}
	if in.Examination != nil {
		// Damage to the journal has been noted already.
		trails, _ := in.Examination.Trails(ctx, in.Run, in.At)
		p.listProcesses(trails)
		p.listFiles(trails)
	}
	if err := ctx.Err(); err != nil {
		return false, err
	}
	return p.Check != nil && p.Check.Intact, Render(w, Start, pageSource, p)
}

// Render writes any page with a report's style, policy and template functions.
// The template goes on from inside the page's head.
func Render(w io.Writer, start, source string, data any) error {
	sum := sha256.Sum256([]byte(style))
	// html/template would rewrite the style, and so change its hash.
	head := start + "<head>\n<meta charset=\"utf-8\">\n" +
		`<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'sha256-` + base64.StdEncoding.EncodeToString(sum[:]) +
		`'; base-uri 'none'; form-action 'none'">` + "\n<style>" + style + "</style>\n"
	layout, err := template.New("page").Funcs(functions).Parse(source)
	if err == nil {
		_, err = io.WriteString(w, head)
	}
	if err != nil {
		return err
	}
	return layout.Execute(w, data)
}

var functions = template.FuncMap{
	"text":    func(v any) string { return event.Printable(clip(fmt.Sprint(v), maxLine)) },
	"lines":   func(text string) string { return event.PrintableLines(clip(strings.TrimRight(text, "\n"), maxBlock)) },
	"when":    func(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") },
	"seconds": func(d time.Duration) string { return fmt.Sprintf("%.3fs", d.Seconds()) },
	"bytes":   humanize.IBytes,
	"count":   func(n uint64) string { return humanize.Comma(int64(n)) },
	"plural":  func(n int, word string) string { return english.Plural(n, word, "") },
	"join":    func(list []string) string { return strings.Join(list, ", ") },
	"tone":    func(v any) string { return tones[fmt.Sprint(v)] },
}

// tones keeps a forger's word out of the page's classes.
var tones = map[string]string{
	"frozen": "bad", "freeze": "bad", "critical": "bad", "high": "bad", "removed": "bad", triage.Real: "bad",
	"would freeze": "warn", "alert": "warn", "deny": "warn", "medium": "warn", "changed": "warn",
	"timeout": "warn", "incomplete": "warn", "error": "warn",
	"completed": "good", "added": "good", triage.FalseAlarm: "good",
}

// clip keeps both ends of a long text, since output often ends with what matters.
func clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	runes := []rune(text)
	if len(runes) <= limit {
		return text
	}
	return fmt.Sprintf("%s [... %d characters ...] %s", string(runes[:limit*2/3]), len(runes)-limit, string(runes[len(runes)-limit/3:]))
}

// Headline says in a sentence how the run ended.
func (p *page) Headline() string {
	switch freezer := p.Freezer(); {
	case freezer != nil && p.Outcome == event.OutcomeFrozen:
		return freezer.Message
	case p.Reason != "":
		return p.Reason
	case p.Outcome == evidence.OutcomeRunning:
		return "The run has not ended."
	}
	return "The agent finished, with " + english.Plural(len(p.Findings), "finding", "") + "."
}

// Took is the run's length.
func (p *page) Took() time.Duration { return p.Ended.Sub(p.Started).Round(10 * time.Millisecond) }

// Listed returns the first findings, and always the one that froze the run.
func (p *page) Listed() []event.Finding {
	var listed []event.Finding
	for i := range p.Findings {
		if i < maxRows || &p.Findings[i] == p.Freezer() {
			listed = append(listed, p.Findings[i])
		}
	}
	return listed
}

// Faults returns the first of the ways in which the evidence differs from its seal.
func (p *page) Faults() []evidence.Fault { return p.Check.Faults[:min(len(p.Check.Faults), maxRows)] }

// ExaminedByAnother reports whether the examination is an annex by another key than the seal's.
func (p *page) ExaminedByAnother() bool {
	return p.Examination != nil && p.Examination.Annex != nil && p.Examination.Annex.Key != p.Check.Key
}

// ProcessesWithheld tells a list that is missing from one that is empty.
func (p *page) ProcessesWithheld() bool { return p.Examination.Processes == nil }

// FilesWithheld is ProcessesWithheld for the file changes.
func (p *page) FilesWithheld() bool { return p.Examination.Changes == nil }
