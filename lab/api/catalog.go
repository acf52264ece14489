//go:build linux

package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"amberlab/lab/home"
	"amberlab/monitor/event"
	"amberlab/monitor/journal"
	"amberlab/replay/evidence"
)

// markEvery is how many events lie between the places from which a journal can be read.
const markEvery = 1024

// catalog remembers what has been read of each run, so that asking again costs only what is new.
type catalog struct {
	home    home.Home
	records sync.Map
}

// record is what is known of one run.
type record struct {
	folder evidence.Folder
	// file is the journal that the rest is about, or nil if there was none yet.
	file fs.FileInfo
	// sealed is the summary of the stored result, once that has been read.
	sealed atomic.Pointer[evidence.Result]

	mu       sync.Mutex
	at       journal.Position
	result   *evidence.Result
	findings []Notice
	marks    []journal.Position
}

func (c *catalog) of(folder evidence.Folder) *record {
	file, _ := os.Stat(folder.Path(evidence.JournalFile))
	if known, ok := c.records.Load(folder); ok {
		// An import may replace a journal, and recovery may cut one short.
		if r := known.(*record); file != nil && r.file != nil && os.SameFile(file, r.file) && file.Size() >= r.file.Size() {
			return r
		}
	}
	r := &record{folder: folder, file: file, result: evidence.NewResult(folder), marks: []journal.Position{{}}}
	c.records.Store(folder, r)
	return r
}

// list returns the runs, newest first, and forgets those that are gone.
func (c *catalog) list() ([]evidence.Folder, error) {
	all, err := evidence.List(c.home.Runs())
	c.records.Range(func(folder, _ any) bool {
		if _, there := slices.BinarySearch(all, folder.(evidence.Folder)); !there {
			c.records.Delete(folder)
		}
		return true
	})
	slices.Reverse(all)
	return all, err
}

// readTo takes in the journal up to an event, or to its end. The caller holds mu.
func (r *record) readTo(ctx context.Context, seq uint64) error {
	if r.at.Seq >= seq {
		return nil
	}
	return readJournal(ctx, r.folder, &r.at, func(e *event.Event) (bool, error) {
		if r.result.Add(e); e.Kind == event.KindFinding && e.Finding != nil {
			r.findings = append(r.findings, noticeOf(&event.Run{ID: r.folder.ID(), Scenario: r.result.Scenario, Labels: r.result.Labels, Owner: r.result.Owner}, e))
		}
		if e.Seq%markEvery == 0 {
			r.marks = append(r.marks, r.at)
		}
		return e.Seq < seq, nil
	})
}

// readJournal visits the whole events after a place while visit wants more. It moves the place past each before the visit.
func readJournal(ctx context.Context, run evidence.Folder, at *journal.Position, visit func(*event.Event) (more bool, err error)) error {
	file, err := os.Open(run.Path(evidence.JournalFile))
	if _, gone := os.Stat(string(run)); gone != nil {
		return errorf(CodeNotFound, "run %s has been removed", run.ID())
	} else if errors.Is(err, fs.ErrNotExist) && !run.Sealed() {
		return nil // it has only just begun
	} else if err != nil {
		return err
	}
	defer file.Close()
	reader := journal.NewReader(file, *at)
	for ctx.Err() == nil {
		e, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("read run %s: %w", run.ID(), err)
		}
		*at = reader.Position()
		if more, err := visit(&e); err != nil || !more {
			return err
		}
	}
	return context.Cause(ctx)
}

// whole is Folder.Result.
func (r *record) whole(ctx context.Context) (*evidence.Result, error) {
	if r.folder.Sealed() {
		return r.folder.Result()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.readTo(ctx, math.MaxUint64); err != nil {
		return nil, err
	}
	if machine := new(evidence.Machine); r.result.Machine == nil && evidence.ReadJSON(r.folder.Path(evidence.MachineFile), evidence.Format, machine) == nil {
		r.result.Machine = machine
	}
	// Later events change the parts of a result in place.
	text, err := json.Marshal(r.result)
	copied := new(evidence.Result)
	return copied, errors.Join(err, json.Unmarshal(text, copied))
}

// summary is whole without the steps. It is not to be changed.
func (r *record) summary(ctx context.Context) (*evidence.Result, error) {
	if known := r.sealed.Load(); known != nil {
		return known, nil
	}
	sealed := r.folder.Sealed()
	result, err := r.whole(ctx)
	if err != nil {
		return nil, err
	}
	if result.Setup, result.Steps, result.Scoring = nil, nil, nil; sealed {
		r.sealed.Store(result)
	}
	return result, nil
}

// before returns a place in the journal that is not after an event, and is near it.
func (r *record) before(ctx context.Context, seq uint64) (journal.Position, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	err := r.readTo(ctx, seq-seq%markEvery)
	return r.marks[min(seq/markEvery, uint64(len(r.marks)-1))], err
}

// found returns the run's findings, oldest first.
func (r *record) found(ctx context.Context) ([]Notice, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	err := r.readTo(ctx, math.MaxUint64)
	return slices.Clip(r.findings), err
}
