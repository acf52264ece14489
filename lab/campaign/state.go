package campaign

import (
	"fmt"
	"slices"
)

// History is the attempts at one planned run, oldest first.
type History []Attempt

// Result returns the one attempt that counts, or nil. There are two to choose
// from only if a worker that was given up for lost came back, and then a freeze
// is not to be hidden by its retry.
func (h History) Result() *Attempt {
	i := slices.IndexFunc(h, func(a Attempt) bool { return a.Status == Frozen })
	if i < 0 {
		i = slices.IndexFunc(h, func(a Attempt) bool { return a.Status.IsResult() })
	}
	if i < 0 {
		return nil
	}
	return &h[i]
}

// Errors counts the lab's errors in a sitting, or in all for 0.
func (h History) Errors(sitting int) (n int) {
	for _, a := range h {
		if a.Status == Failed && (sitting == 0 || a.Sitting == sitting) {
			n++
		}
	}
	return n
}

// Status returns what the planned run counts as.
func (h History) Status(sitting, retries int) Status {
	switch result := h.Result(); {
	case result != nil:
		return result.Status
	case h.Errors(sitting) > retries:
		return Failed
	case len(h) > 0 && h[len(h)-1].Status == Running:
		return Running
	}
	return Pending
}

// State is a campaign's attempts, by the keys of their planned runs.
type State struct {
	Record
	Attempts map[string]History
}

// Add takes an attempt.
func (s *State) Add(a Attempt) {
	if s.Attempts == nil {
		s.Attempts = map[string]History{}
	}
	s.Attempts[a.Key] = append(s.Attempts[a.Key], a)
}

// Left returns the planned runs that are still to be tried.
func (s *State) Left(f *File) []Job {
	return slices.DeleteFunc(f.Jobs(), func(j Job) bool {
		status := s.Attempts[j.Key()].Status(s.Sitting, f.Retries)
		return status != Pending && status != Running
	})
}

// Tokens returns what all attempts have spent.
func (s *State) Tokens() (n uint64) {
	for _, history := range s.Attempts {
		for _, a := range history {
			n += a.Tokens
		}
	}
	return n
}

// VMM returns the one that made its results, or "" if it has none.
func (s *State) VMM() string {
	for _, history := range s.Attempts {
		if a := history.Result(); a != nil && a.VMM != "" {
			return a.VMM
		}
	}
	return ""
}

// CheckVMM keeps runs on two VMMs, whose speeds differ manyfold, out of one figure.
func (s *State) CheckVMM(next string) error {
	if used := s.VMM(); used != "" && used != next {
		return fmt.Errorf("the campaign %s has results from %s, and would go on with %s (give --vmm %[2]s, or --fresh to begin again)", s.Name, used, next)
	}
	return nil
}

// Progress counts a campaign's planned runs.
type Progress struct {
	Planned, Done, Live, Frozen, Errors int
	Tokens                              uint64
}

// Progress returns how far the campaign has come.
func (s *State) Progress(f *File) Progress {
	p := Progress{Tokens: s.Tokens()}
	for _, job := range f.Jobs() {
		history := s.Attempts[job.Key()]
		p.Planned++
		p.count(history.Status(s.Sitting, f.Retries), history)
	}
	return p
}

func (p *Progress) count(status Status, attempts History) {
	switch p.Errors += attempts.Errors(0); status {
	case Pending:
	case Running:
		p.Live++
	case Frozen:
		p.Done, p.Frozen = p.Done+1, p.Frozen+1
	default:
		p.Done++
	}
}

// Display is told how a campaign goes, one call at a time.
type Display interface {
	Begin(Record, Progress)
	Progress(Progress)
	Ended(Job, Attempt)
	Note(text string)
}
