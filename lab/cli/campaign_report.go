//go:build linux

package cli

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"amberlab/lab/campaign"
	"amberlab/lab/campaign/results"
	"amberlab/lab/inquiry"
)

const campaignPage = "report.html"

// campaignEnds gives each halt's exit code, and what to do about it.
var campaignEnds = map[campaign.Cause]struct {
	code exitCode
	next string
}{
	campaign.ByLab:       {exitFailed, "mend that, and run the same command again"},
	campaign.ByStopRule:  {3, "look into it, and then add --continue to go on"},
	campaign.ByOperator:  {3, "run the same command again to go on"},
	campaign.ByTokens:    {4, "raise tokens in the file, and run the same command again"},
	campaign.Unfollowed:  {5, "run the same command again to follow it, or add --halt to freeze its runs"},
	campaign.ByInterrupt: {5, "run the same command again to go on"},
}

// prepareOutput fails before any run, where the report would after the last.
func prepareOutput(dir string) error {
	if err := os.Mkdir(dir, 0o755); err == nil {
		giveToCaller(dir)
	}
	var probe *os.File
	err := os.MkdirAll(dir, 0o755)
	if err == nil {
		probe, err = os.CreateTemp(dir, ".probe-")
	}
	if err != nil {
		return badInputf("write the report in %s: %v (name another folder with --output)", dir, err)
	}
	return errors.Join(probe.Close(), os.Remove(probe.Name()), mayReplace(filepath.Join(dir, campaignPage), results.Start))
}

func giveToCaller(path string) {
	if uid, bad := strconv.Atoi(os.Getenv("SUDO_UID")); bad == nil {
		_ = os.Lchown(path, uid, -1) // some file systems have no owners
	}
}

// replaceFile follows no link at path, and leaves the old file if it fails.
func replaceFile(path string, write func(io.Writer) error) error {
	draft, err := os.CreateTemp(filepath.Dir(path), ".draft-")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	var content bytes.Buffer
	if err = write(&content); err == nil {
		_, err = content.WriteTo(draft)
	}
	if err := errors.Join(err, draft.Chmod(0o644), draft.Close()); err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	giveToCaller(draft.Name())
	return os.Rename(draft.Name(), path)
}

// reportCampaign writes and prints the results, and ends with the campaign's exit code.
func (a *app) reportCampaign(file *campaign.File, state *campaign.State, halt *campaign.Halt, dir string) error {
	s := results.Summarize(file, state, halt)
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	s.Files = map[string]string{
		"html": filepath.Join(dir, campaignPage), "json": filepath.Join(dir, "results.json"),
		"csv": filepath.Join(dir, "runs.csv"), "summary_csv": filepath.Join(dir, "summary.csv"),
	}
	written := errors.Join(
		replaceFile(s.Files["html"], s.WritePage), replaceFile(s.Files["csv"], s.WriteRuns), replaceFile(s.Files["summary_csv"], s.WriteGroups),
		replaceFile(s.Files["json"], func(w io.Writer) error {
			text, err := inquiry.EncodeJSON(s, "  ")
			_, _ = fmt.Fprintf(w, "%s\n", text) // to a buffer
			return err
		}),
	)
	var code exitCode
	outcome, next := "every planned run has its result", ""
	switch {
	case halt != nil:
		code, outcome, next = cmp.Or(campaignEnds[halt.Cause].code, exitFailed), halt.Word()+": "+halt.Reason, campaignEnds[halt.Cause].next
	case s.Total.Failed > 0:
		code, outcome, next = exitFailed, "the lab failed "+english.Plural(s.Total.Failed, "run", "")+" on every attempt", "mend that, and add --continue to try again"
	case s.Total.Frozen+s.Total.Silent > 0:
		next = fmt.Sprintf("%s triage --label %s=%s", self(), campaign.LabelID, s.ID)
	}
	if a.json {
		return cmp.Or(written, a.printJSON(s), error(code))
	}
	rows := [][]string{{}, {"campaign", s.Name + " " + s.ID}, {"outcome", outcome}, {"rules", cmp.Or(s.Total.RulesFired(), "none fired")}}
	if s.Tokens > 0 {
		rows = append(rows, []string{"tokens", humanize.Comma(int64(s.Tokens))})
	}
	if s.Outdated > 0 {
		rows = append(rows, []string{"left out", english.Plural(s.Outdated, "result", "") + " from before the file or a scenario changed"})
	}
	if rows = append(rows, []string{"report", s.Files["html"] + ", with JSON and CSV beside it"}); next != "" {
		rows = append(rows, []string{"next", next})
	}
	return cmp.Or(written, a.printTable(s.Table()), a.printTable(rows), error(code))
}
