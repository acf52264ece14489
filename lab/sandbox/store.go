//go:build linux

package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"amberlab/lab/home"
	"amberlab/lab/keys"
	"amberlab/lab/run"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
)

const (
	format = 1
	// maxFinal is how many frozen and ended sandboxes are remembered. Their runs stay regardless.
	maxFinal = 1000
)

// record is all of a sandbox that outlasts its host. Of Info, what its runs add
// is there only for those that are sealed.
type record struct {
	Format int `json:"format"`
	Info
	KeyID string            `json:"key_id"`
	Env   map[string]string `json:"env,omitempty"`
	// Kept is the run that holds its machines, while it is paused or once it is frozen.
	Kept string `json:"kept,omitempty"`
	// Woken is when its workload was last let go on.
	Woken time.Time `json:"woken,omitzero"`
	// Scored says that its scenario has a score, Narrowed that Allow is the client's, Copy that
	// it is a frozen one's, and Gap that one of its runs was incomplete.
	Scored   bool `json:"scored,omitempty"`
	Narrowed bool `json:"narrowed,omitempty"`
	Copy     bool `json:"copy,omitempty"`
	Gap      bool `json:"gap,omitempty"`
	// NarrowedBy is who last set Allow, in whose name each resume puts it in force.
	NarrowedBy string `json:"narrowed_by,omitempty"`
	// Freezer is the finding that froze it.
	Freezer *event.Finding `json:"freezer,omitempty"`
	// Started counts its processes. Jobs are those that ran when it was paused, and
	// Followed those that the guest may forget.
	Started  int      `json:"started"`
	Jobs     []job    `json:"jobs,omitempty"`
	Followed []uint32 `json:"followed,omitempty"`
}

func folder(h home.Home) string { return filepath.Join(string(h), "sandboxes") }

func (h *Host) pathOf(id string) string { return filepath.Join(folder(h.Home), id+".json") }

func (h *Host) runFolder(id string) evidence.Folder {
	return evidence.Folder(filepath.Join(h.Home.Runs(), id))
}

// read returns the records that it can, beside any error.
func read(h home.Home) (all []record, err error) {
	entries, _ := os.ReadDir(folder(h)) // a home may never have had any
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".json" {
			continue
		}
		var r record
		if failed := evidence.ReadJSON(filepath.Join(folder(h), entry.Name()), format, &r); failed != nil {
			err = errors.Join(err, failed)
		} else {
			all = append(all, r)
		}
	}
	return all, err
}

// Resting returns the paused and frozen sandboxes, by the runs that hold their machines.
func Resting(h home.Home) (map[string]Info, error) {
	all, err := read(h)
	resting := map[string]Info{}
	for _, r := range all {
		if r.Kept != "" {
			resting[r.Kept] = r.Info
		}
	}
	return resting, err
}

// WasPaused reports whether a run kept its machines only for a pause.
func WasPaused(result *evidence.Result) bool {
	return result.Outcome == event.OutcomeCompleted && result.Reason == run.PausedReason
}

func (h *Host) load() (err error) {
	if err := os.MkdirAll(folder(h.Home), 0o700); err != nil {
		return h.Home.Explain(fmt.Errorf("make the folder for sandboxes: %w", err))
	}
	if h.lock, err = os.Open(folder(h.Home)); err != nil {
		return err
	}
	if unix.Flock(int(h.lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		h.unable = errorf(ErrStopping, "another server had this home's sandboxes when this one started (use that server, or restart this one)")
		return nil
	}
	all, err := read(h.Home)
	if err != nil {
		h.Log.Error("read the sandboxes", "error", err)
	}
	for _, r := range all {
		s := h.revive(r)
		h.all[s.id] = s
		switch r.State {
		case Paused:
			h.room.own(s.owner, 1)
		case Running:
			// Its host died. It must not go on from an earlier pause, as if nothing had happened since.
			s.record.State, s.record.Kept = Ended, ""
			s.record.Outcome, s.record.Reason, s.record.Containment = event.OutcomeIncomplete, "the server died", worse(r.Containment, event.ContainmentUnknown)
			if result, err := h.runFolder(r.Run).Result(); err == nil && result.Outcome != evidence.OutcomeRunning {
				s.record.absorb(result)
				s.record.conclude(result)
			}
			s.save()
		}
	}
	return nil
}

// save logs a failure, as store does not.
func (s *Sandbox) save() {
	if err := s.store(); err != nil {
		s.host.Log.Error("store a sandbox", "sandbox", s.id, "error", err)
	}
}

func (s *Sandbox) store() error {
	s.saving.Lock()
	defer s.saving.Unlock()
	s.mu.Lock()
	r := s.snapshot()
	s.mu.Unlock()
	return s.host.Home.Explain(evidence.WriteJSON(s.host.pathOf(s.id), r))
}

// snapshot needs s.mu.
func (s *Sandbox) snapshot() record {
	r := s.record
	r.Format, r.Jobs, r.Followed, r.Findings = format, nil, slices.Clone(r.Followed), slices.Clone(r.Findings)
	for _, p := range s.processes {
		if p.Exit == nil && r.State == Paused {
			r.Jobs = append(r.Jobs, p.job)
		}
	}
	return r
}

// forgetOld bounds the sandboxes that are remembered.
func (h *Host) forgetOld() {
	type dated struct {
		s  *Sandbox
		at time.Time
	}
	var final []dated
	for _, s := range h.List(keys.Key{Role: keys.Operator}) {
		s.mu.Lock()
		// Only its record says that a sandbox was frozen while it was paused.
		if r := &s.record; s.stint == nil && (r.State == Ended || r.State == Frozen && len(r.Freezer.Events) > 0) {
			final = append(final, dated{s, s.record.Expires})
		}
		s.mu.Unlock()
	}
	slices.SortFunc(final, func(a, b dated) int { return b.at.Compare(a.at) })
	for _, old := range final[min(len(final), maxFinal):] {
		h.mu.Lock()
		delete(h.all, old.s.id)
		h.mu.Unlock()
		_ = os.Remove(h.pathOf(old.s.id)) // the next start would try again
	}
}

// absorb adds what a run has come to.
func (r *record) absorb(result *evidence.Result) {
	r.Findings, r.Gap = slices.Concat(r.Findings, result.Findings), r.Gap || result.Outcome == event.OutcomeIncomplete
	r.Containment = worse(r.Containment, event.ContainmentOf(result.Outcome, result.Gaps, result.Findings))
	for _, u := range result.Unseen {
		if name := fmt.Sprintf("%s:%d", u.Host, u.Port); !slices.Contains(r.Unseen, name) {
			r.Unseen = append(slices.Clip(r.Unseen), name)
		}
	}
}

// conclude takes the result of the sandbox's last run.
func (r *record) conclude(result *evidence.Result) {
	r.State, r.Kept, r.Outcome, r.Reason, r.Score = Ended, "", r.whole(result.Outcome), result.Reason, result.Score
	if r.Outcome != result.Outcome {
		r.Reason = "an earlier run of its machines has a gap in its record"
	}
	if r.Freezer = result.Freezer(); r.Freezer != nil {
		r.State = Frozen
	}
	if result.Outcome == event.OutcomeFrozen {
		r.Kept = result.ID
	}
}

// whole keeps a pause from hiding a gap in the record.
func (r *record) whole(outcome event.Outcome) event.Outcome {
	if r.Gap && outcome == event.OutcomeCompleted {
		return event.OutcomeIncomplete
	}
	return outcome
}

func worse(a, b event.Containment) event.Containment {
	order := []event.Containment{event.ContainmentClean, event.ContainmentUnknown, event.ContainmentFlagged, event.ContainmentTripped}
	return order[max(0, slices.Index(order, a), slices.Index(order, b))]
}
