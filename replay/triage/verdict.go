// Package triage sorts frozen runs for a person to judge, and keeps the verdicts.
//
// A verdict is a signed annex of its run, so it travels with the evidence. A
// later one on the same rule replaces it, and both stay. Text in a Case may come
// from the guest, and that of an imported verdict from a stranger.
package triage

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"amberlab/monitor/event"
	"amberlab/replay/evidence"
)

// The values of Verdict.Verdict.
const (
	Real       = "real"
	FalseAlarm = "false-alarm"
	ByTask     = "caused-by-task"
	LabFault   = "lab-fault"
)

// Words lists them.
var Words = []string{Real, FalseAlarm, ByTask, LabFault}

// ParseWord reads one of Words, also with spaces for its hyphens.
func ParseWord(text string) (string, error) {
	word := strings.Replace(strings.NewReplacer(" ", "-", "_", "-").Replace(strings.ToLower(text)), "-the-", "-", 1)
	if !slices.Contains(Words, word) {
		return "", fmt.Errorf("%q is no verdict (use %s)", text, strings.Join(Words, ", "))
	}
	return word, nil
}

const (
	annexKind   = "verdict"
	verdictFile = "verdict.json"
	format      = 1
)

// Verdict is a person's judgement of one rule's findings in one run.
type Verdict struct {
	Format int    `json:"format"`
	Run    string `json:"run"`
	Rule   string `json:"rule"`
	// MatchSeq is that of the finding which the person was shown.
	MatchSeq uint64    `json:"match_seq"`
	Verdict  string    `json:"verdict"`
	Who      string    `json:"who"`
	Why      string    `json:"why"`
	Time     time.Time `json:"time"`
	// Key is that of the lab which signed it. It is not stored.
	Key evidence.PublicKey `json:"key,omitempty"`
}

// Subject returns the finding that a verdict on a rule is about. For "" it is
// the one that froze the run, or would have.
func Subject(result *evidence.Result, rule string) (*event.Finding, error) {
	freezer := freezerOf(result)
	if freezer != nil && (rule == "" || rule == freezer.Rule) {
		return freezer, nil
	}
	if rule == "" {
		return nil, fmt.Errorf("nothing froze run %s (name one of its findings with --rule)", result.ID)
	}
	if i := slices.IndexFunc(result.Findings, func(f event.Finding) bool { return f.Rule == rule }); i >= 0 {
		return &result.Findings[i], nil
	}
	return nil, fmt.Errorf("run %s has no finding of the rule %q (`amberlab show` lists its findings)", result.ID, rule)
}

func freezerOf(result *evidence.Result) *event.Finding {
	if f := result.Freezer(); f != nil {
		return f
	}
	if i := slices.IndexFunc(result.Findings, func(f event.Finding) bool { return f.WouldFreeze }); i >= 0 {
		return &result.Findings[i]
	}
	return nil
}

// Record signs a verdict on a finding, given its Verdict, Who and Why, and adds it to the run.
func Record(run evidence.Folder, key *evidence.Key, about *event.Finding, v Verdict) (Verdict, error) {
	v.Format, v.Run, v.Rule, v.MatchSeq, v.Time, v.Key = format, run.ID(), about.Rule, about.MatchSeq(), time.Now().UTC(), ""
	text, err := json.Marshal(v)
	if err == nil {
		_, err = run.AddAnnex(key, annexKind, map[string][]byte{verdictFile: append(text, '\n')})
	}
	v.Key = key.Public()
	return v, err
}

// History returns every verdict on a run, oldest first, apart from any that an export withheld.
func History(run evidence.Folder) ([]Verdict, error) {
	annexes, err := run.Annexes(annexKind)
	if err != nil {
		return nil, err
	}
	var all []Verdict
	for _, annex := range annexes {
		var v Verdict
		if err := annex.ReadJSON(verdictFile, format, &v); errors.Is(err, fs.ErrNotExist) && withheld(run, annex) {
			continue
		} else if err != nil {
			return nil, err
		}
		v.Run, v.Key = run.ID(), annex.Key
		all = append(all, v)
	}
	return all, nil
}

func withheld(run evidence.Folder, annex *evidence.Annex) bool {
	w, _ := run.Withheld() // one that cannot be read excuses nothing
	return w != nil && slices.Contains(w.Removed, evidence.AnnexDir+"/"+annex.Name()+"/"+verdictFile)
}

// Standing returns the last verdict on each rule of a run, by rule.
func Standing(run evidence.Folder) (map[string]Verdict, error) {
	all, err := History(run)
	last := map[string]Verdict{}
	for _, v := range all {
		last[v.Rule] = v
	}
	return last, err
}

// Settled returns the word that all of a run's standing verdicts share, provided
// that whatever froze it has one, or else "".
func Settled(run evidence.Folder, result *evidence.Result) (word string, err error) {
	standing, err := Standing(run)
	if f := freezerOf(result); f != nil && standing[f.Rule].Verdict == "" {
		return "", err
	}
	for _, v := range standing {
		if word != "" && v.Verdict != word {
			return "", err
		}
		word = v.Verdict
	}
	return word, err
}
