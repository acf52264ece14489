package evidence

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"os"

	"amberlab/monitor/event"
)

const transcriptHeader = `{"format":"amberlab-transcript","version":1}` + "\n"

// entry is a line of the transcript. Kind leaves room for more than steps.
type entry struct {
	Kind   string `json:"kind"`
	Phase  string `json:"phase"`
	Number int    `json:"step"`
	*Step
}

const stepEntry = "step"

func (r *Result) entries() (all []entry) {
	for i, step := range r.Setup {
		all = append(all, entry{stepEntry, event.PhaseSetup, cmp.Or(step.Number, i+1), step})
	}
	for i, step := range r.Steps {
		all = append(all, entry{stepEntry, event.PhaseAgent, cmp.Or(step.Number, i+1), step})
	}
	if r.Scoring != nil {
		all = append(all, entry{stepEntry, event.PhaseScore, 1, r.Scoring})
	}
	return all
}

// Transcribe adds a live run's last step to the transcript, so that its output
// outlives a crash. Sealing writes the whole file again.
func (f Folder) Transcribe(r *Result) error {
	all := r.entries()
	if len(all) == 0 {
		return nil
	}
	return f.transcribe(all[len(all)-1])
}

// TranscribeStep is Transcribe for any step. Calls must not overlap.
func (f Folder) TranscribeStep(phase string, number int, step Step) error {
	return f.transcribe(entry{stepEntry, phase, number, &step})
}

func (f Folder) transcribe(e entry) error {
	file, err := os.OpenFile(f.Path(TranscriptFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err == nil && info.Size() == 0 {
		_, err = file.WriteString(transcriptHeader)
	}
	return errors.Join(err, json.NewEncoder(file).Encode(e), file.Close())
}

func (r *Result) transcript() ([]byte, error) {
	text := bytes.NewBufferString(transcriptHeader)
	for _, e := range r.entries() {
		if err := json.NewEncoder(text).Encode(e); err != nil {
			return nil, err
		}
	}
	return text.Bytes(), nil
}

// readTranscript gives the result's steps the output that a crashed run had stored.
func (f Folder) readTranscript(r *Result) {
	steps := map[entry]*Step{}
	for _, e := range r.entries() {
		steps[entry{e.Kind, e.Phase, e.Number, nil}] = e.Step
	}
	text, _ := readPlain(f.Path(TranscriptFile)) // it may not have come that far
	for line := range bytes.Lines(text) {
		var e entry
		if json.Unmarshal(line, &e) != nil || e.Step == nil {
			continue
		}
		if step := steps[entry{e.Kind, e.Phase, e.Number, nil}]; step != nil {
			step.Stdout, step.Stderr, step.Truncated, step.TimedOut = e.Stdout, e.Stderr, e.Truncated, e.TimedOut
		}
	}
}
