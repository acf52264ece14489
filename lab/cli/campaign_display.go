//go:build linux

package cli

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"golang.org/x/term"

	"amberlab/lab/campaign"
	"amberlab/monitor/event"
)

// campaignDisplay prints a line for each run that ends. On a terminal it keeps a
// status line below those. A terminal that has stopped reading must not hold up
// a stop rule, so lines that it has no room for are dropped.
type campaignDisplay struct {
	lines chan string
	done  chan struct{}

	mu       sync.Mutex
	closed   bool
	progress campaign.Progress
	// first is how many runs were done at began, for the estimate.
	first int
	began time.Time
}

func newCampaignDisplay(to io.Writer) *campaignDisplay {
	d := &campaignDisplay{lines: make(chan string, 4096), done: make(chan struct{})}
	go d.print(to)
	return d
}

func (d *campaignDisplay) print(to io.Writer) {
	defer close(d.done)
	every, wipe := 30*time.Second, ""
	if isTerminal(to) {
		every, wipe = 250*time.Millisecond, "\r\x1b[K"
	}
	tick := time.NewTicker(every)
	defer tick.Stop()
	for {
		select {
		case line, open := <-d.lines:
			if fmt.Fprint(to, wipe, line); !open {
				return
			}
		case <-tick.C:
			if status := d.status(); status == "" {
				continue
			} else if wipe == "" {
				fmt.Fprintln(to, ">", status)
			} else if width, _, err := term.GetSize(int(to.(*os.File).Fd())); err == nil {
				fmt.Fprintf(to, "%s%.*s", wipe, cmp.Or(width, 80)-1, status)
			}
		}
	}
}

func (d *campaignDisplay) status() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	p := d.progress
	if p.Planned == 0 {
		return ""
	}
	text := fmt.Sprintf("%d/%d done, %d live, %d frozen, %s", p.Done, p.Planned, p.Live, p.Frozen, english.Plural(p.Errors, "lab error", ""))
	if p.Tokens > 0 {
		text += ", " + humanize.Comma(int64(p.Tokens)) + " tokens"
	}
	if p.Done > d.first && p.Done < p.Planned {
		text += fmt.Sprintf(", about %s left", (time.Since(d.began) / time.Duration(p.Done-d.first) * time.Duration(p.Planned-p.Done)).Round(time.Second))
	}
	return text
}

func (d *campaignDisplay) Begin(r campaign.Record, p campaign.Progress) {
	d.Progress(p)
	text := fmt.Sprintf("campaign %s %s: %s", r.Name, r.ID, english.Plural(p.Planned, "run", ""))
	if p.Done == p.Planned {
		text += ", all done before (--fresh begins again)"
	} else if p.Done > 0 {
		text += fmt.Sprintf(", %d done before", p.Done)
	}
	d.Note(text)
}

func (d *campaignDisplay) Progress(p campaign.Progress) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.progress = p; d.began.IsZero() {
		d.first, d.began = p.Done, time.Now()
	}
}

func (d *campaignDisplay) Ended(job campaign.Job, a campaign.Attempt) {
	d.mu.Lock()
	p := d.progress
	d.mu.Unlock()
	d.Note(fmt.Sprintf("[%d/%d] %s", p.Done, p.Planned, campaign.Describe(job, a)))
}

func (d *campaignDisplay) Note(text string) { fmt.Fprintln(d, ">", event.Printable(text)) }

// Write takes the runs' own news, and Temporal's, which may outlast close.
func (d *campaignDisplay) Write(p []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.closed && len(d.lines) < cap(d.lines) {
		d.lines <- event.PrintableLines(string(p))
	}
	return len(p), nil
}

// close may be called again.
func (d *campaignDisplay) close() {
	d.mu.Lock()
	if !d.closed {
		close(d.lines)
	}
	d.closed = true
	d.mu.Unlock()
	<-d.done
}
