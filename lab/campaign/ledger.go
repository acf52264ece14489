package campaign

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"amberlab/lab/home"
	"amberlab/replay/evidence"
)

const recordFile = "campaign.json"

// ErrBusy says that another process has the campaign.
var ErrBusy = errors.New("it is running already (wait for it, or give this one another name)")

// Ledger keeps a campaign's state in a home, and holds it against other processes.
// It outlasts the evidence, which `gc` may remove.
type Ledger struct {
	State
	home       home.Home
	lock, file *os.File
}

// OpenLedger takes up the campaign of a name, or begins one. The caller closes it.
func OpenLedger(h home.Home, name string, how Opening) (_ *Ledger, err error) {
	dir := filepath.Join(Dir(h), name)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	l := &Ledger{home: h}
	if l.lock, err = home.TryLock(dir, unix.LOCK_EX); errors.Is(err, home.ErrLocked) {
		return nil, fmt.Errorf("open the campaign %s: %w", name, ErrBusy)
	} else if err != nil {
		return nil, err
	}
	if err := l.open(dir, name, how); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

func (l *Ledger) open(dir, name string, how Opening) (err error) {
	last := new(Record)
	if err := evidence.ReadJSON(filepath.Join(dir, recordFile), Format, last); errors.Is(err, fs.ErrNotExist) || how.Fresh {
		last = nil
	} else if err != nil {
		return err
	}
	l.Record = how.Open(name, last)
	if err := evidence.WriteJSON(filepath.Join(dir, recordFile), l.Record); err != nil {
		return err
	}
	if l.file, err = os.OpenFile(filepath.Join(dir, l.ID+".jsonl"), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600); err != nil {
		return err
	}
	data, err := io.ReadAll(l.file)
	if err != nil {
		return err
	}
	// A line that a crash cut short is found again in the evidence.
	whole := data[:bytes.LastIndexByte(data, '\n')+1]
	if err := l.file.Truncate(int64(len(whole))); err != nil {
		return err
	}
	known, number := map[string]bool{}, 0
	for line := range bytes.Lines(whole) {
		var a Attempt
		if number++; json.Unmarshal(line, &a) != nil || a.Format != Format {
			return fmt.Errorf("%s:%d: this is no attempt of format %d (remove the line, and it is read again from the evidence)", l.file.Name(), number, Format)
		}
		known[a.Run] = true
		l.Add(a)
	}
	if last == nil {
		return nil
	}
	return l.adopt(known)
}

// adopt takes in the runs that were sealed after their campaign's last word.
func (l *Ledger) adopt(known map[string]bool) error {
	runs, err := evidence.List(l.home.Runs())
	if err != nil {
		return err
	}
	for _, run := range runs {
		if run.ID() < l.Started.Format(stampLayout) || known[run.ID()] {
			continue
		}
		// A child has its parent's labels.
		result, err := run.Result()
		if err != nil || result.Labels[LabelID] != l.ID || result.Parent != "" {
			continue
		}
		a, err := ReadAttempt(run)
		if err != nil {
			return err
		}
		if a.Status == Running {
			continue // another process is sealing it, and it has no result
		} else if a.Status == Failed && result.Recovered {
			a.Status = Interrupted
		}
		if err := l.Append(a); err != nil {
			return err
		}
	}
	return nil
}

// Append stores an attempt. The state has it even if the disk does not.
func (l *Ledger) Append(a Attempt) error {
	l.Add(a)
	line, err := json.Marshal(a)
	if err == nil {
		_, err = l.file.Write(append(line, '\n'))
	}
	if err := errors.Join(err, l.file.Sync()); err != nil {
		return l.home.Explain(fmt.Errorf("note the end of run %s: %w", a.Run, err))
	}
	return nil
}

// Close lets another process have the campaign.
func (l *Ledger) Close() error {
	if l.file != nil {
		defer l.file.Close()
	}
	return l.lock.Close()
}
