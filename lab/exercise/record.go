package exercise

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"amberlab/lab/home"
	"amberlab/replay/evidence"
)

// The files in an exercise's folder.
const (
	SourceFile  = "exercise.yaml"
	LogFile     = "log.jsonl"
	DebriefFile = "debrief.html"
)

const logFormat = 1

// The kinds of Entry.
const (
	KindPlan       = "plan"       // the first: Format, Name, Who as the lead, Window, Teams
	KindRun        = "run"        // Team's Run began. After a reset: Who, and the checkpoint's Name
	KindBegin      = "begin"      // the keys were handed out: Ends
	KindCheckpoint = "checkpoint" // Team, Who, Name, Run, Step
	KindAttempt    = "attempt"    // Attempt
	KindResume     = "resume"     // Who let Team go on
	KindEnd        = "end"
)

// Entry is a line of an exercise's log.
type Entry struct {
	Format  int           `json:"format,omitempty"`
	Kind    string        `json:"kind"`
	Time    time.Time     `json:"ts"`
	Name    string        `json:"name,omitempty"`
	Who     string        `json:"who,omitempty"`
	Team    string        `json:"team,omitempty"`
	Run     string        `json:"run,omitempty"`
	Step    evidence.At   `json:"step,omitempty"`
	Ends    time.Time     `json:"ends,omitzero"`
	Window  time.Duration `json:"window_ns,omitempty"`
	Teams   []Team        `json:"teams,omitempty"`
	Attempt *Attempt      `json:"attempt,omitempty"`
}

// log is locked for as long as its exercise has a process.
type log struct {
	mu   sync.Mutex
	file *os.File
	size int64
}

func createLog(dir string) (*log, error) {
	file, err := os.OpenFile(filepath.Join(dir, LogFile), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(unix.Flock(int(file.Fd()), unix.LOCK_EX), syncFolder(dir), syncFolder(filepath.Dir(dir))); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &log{file: file}, nil
}

func syncFolder(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// add returns once the entry is on disk. One that fails leaves nothing behind.
func (l *log) add(e Entry) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	e.Time = time.Now().UTC()
	line, err := json.Marshal(e)
	if err != nil {
		return err
	}
	if _, err = l.file.WriteAt(append(line, '\n'), l.size); err == nil {
		err = l.file.Sync()
	}
	if err != nil {
		return fmt.Errorf("write the exercise's log: %w", errors.Join(err, l.file.Truncate(l.size)))
	}
	l.size += int64(len(line)) + 1
	return nil
}

// The values of Record.Outcome.
const (
	OutcomeRunning    = "running"
	OutcomeCompleted  = "completed"
	OutcomeEndedEarly = "ended early"
	OutcomeCutShort   = "cut short" // its process died
	OutcomeNotBegun   = "never began"
)

// Record is what is stored of an exercise.
type Record struct {
	ID      string `json:"id"`
	Name    string `json:"name"`
	Outcome string `json:"outcome"`
	Lead    string `json:"lead"`
	// Ends is when it was meant to end.
	Began  time.Time `json:"began,omitzero"`
	Ends   time.Time `json:"ends,omitzero"`
	Ended  time.Time `json:"ended,omitzero"`
	Folder string    `json:"folder"`

	Window  time.Duration `json:"-"`
	Teams   []Team        `json:"-"`
	Entries []Entry       `json:"-"`
	// Damaged has the numbers of the lines that could not be read.
	Damaged []int `json:"-"`
}

// ErrNoSuchExercise marks a name that does not pick one exercise.
var ErrNoSuchExercise = errors.New("there is no such exercise")

// List returns the ids of a home's exercises, oldest first.
func List(h home.Home) (ids []string, err error) {
	entries, err := os.ReadDir(h.Exercises())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if entry.IsDir() {
			ids = append(ids, entry.Name())
		}
	}
	return ids, err
}

// Find reads the exercise of an id, the newest of a name, or for "last" the newest of all.
func Find(h home.Home, name string) (*Record, error) {
	ids, err := List(h)
	if err != nil {
		return nil, err
	}
	for _, id := range slices.Backward(ids) {
		if parts := strings.SplitN(id, "-", 4); name == "last" || name == id || name == parts[len(parts)-1] {
			return Read(h, id)
		}
	}
	return nil, fmt.Errorf("%w as %q (`amberlab exercise list` shows them)", ErrNoSuchExercise, name)
}

// Read reads an exercise as far as it has come.
func Read(h home.Home, id string) (*Record, error) {
	r := &Record{ID: id, Folder: filepath.Join(h.Exercises(), id), Outcome: OutcomeCutShort}
	path := filepath.Join(r.Folder, LogFile)
	if lock, err := home.TryLock(path, unix.LOCK_SH); err == nil {
		defer lock.Close()
	} else if errors.Is(err, home.ErrLocked) {
		r.Outcome = OutcomeRunning
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	// The last part is empty, or was being written and so was never acknowledged.
	lines := bytes.Split(text, []byte{'\n'})
	var plan Entry
	if json.Unmarshal(lines[0], &plan) != nil || plan.Format < 1 {
		return nil, fmt.Errorf("read %s: its first line is not that of an exercise's log", path)
	} else if plan.Format > logFormat {
		return nil, fmt.Errorf("read %s: it has format %d, and this amberlab knows up to %d (upgrade amberlab)", path, plan.Format, logFormat)
	}
	r.Name, r.Lead, r.Window, r.Teams = plan.Name, plan.Who, plan.Window, plan.Teams
	for i, line := range lines[:len(lines)-1] {
		var e Entry
		if json.Unmarshal(line, &e) != nil || e.Kind == KindAttempt && e.Attempt == nil {
			r.Damaged = append(r.Damaged, i+1)
			continue
		}
		r.add(e)
	}
	return r, nil
}

func (r *Record) add(e Entry) {
	r.Entries = append(r.Entries, e)
	switch e.Kind {
	case KindBegin:
		r.Began, r.Ends = e.Time, e.Ends
	case KindEnd:
		if r.Ended, r.Outcome = e.Time, OutcomeCompleted; r.Began.IsZero() {
			r.Outcome = OutcomeNotBegun
		} else if r.Ended.Before(r.Ends) {
			r.Outcome = OutcomeEndedEarly
		}
	}
}
