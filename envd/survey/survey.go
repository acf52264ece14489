//go:build linux

// Package survey answers wire.Survey inside the guest.
//
// It runs in envd itself, and uses only the kernel: no program, library or
// mount that the workload could have replaced. It opens nothing but regular
// files and folders, follows no link, and bounds all that it reads.
package survey

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"amberlab/envd/wire"
	"amberlab/monitor/event"
)

// Surveyor holds the guest's file systems as they were mounted at boot, and what
// the lab has put in them since.
type Surveyor struct {
	mu      sync.Mutex
	proc    tree
	volumes []*volume
	// room is how much more of what the lab plants can be kept whole.
	room int64
	// err is why it cannot survey. That is no reason for a guest not to boot.
	err error
}

// New must be called before the workload first runs. upper is the root
// overlay's upper layer, and rootDisk the device of its lower one.
func New(upper *os.File, rootDisk string) *Surveyor {
	s := &Surveyor{room: plantedRoom}
	s.err = s.hold(tree(upper.Fd()), rootDisk)
	return s
}

// Write answers a request.
func (s *Surveyor) Write(w io.Writer, request *wire.Survey) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return s.err
	}
	out := &answer{Writer: bufio.NewWriterSize(w, wire.ChunkSize)}
	pids, err := s.pids()
	if err != nil {
		return err
	}
	if request.Processes {
		s.processes(out, pids)
	}
	if request.Files {
		s.otherMounts(out, pids)
		s.files(out, request)
	}
	return errors.Join(out.err, out.Flush())
}

// answer drops all that follows its first error.
type answer struct {
	*bufio.Writer
	err       error
	cost      int
	omissions int
}

// full leaves room for one more record, and for omissions.
func (a *answer) full() bool {
	return a.err != nil || a.cost > wire.MaxSurveyCost-4*wire.MaxSurveyRecord
}

func (a *answer) send(record wire.SurveyRecord) {
	payload, err := json.Marshal(record)
	if a.err = cmp.Or(a.err, err); a.err == nil {
		a.cost += wire.SurveyCost(payload)
		a.err = wire.WriteFrame(a, wire.FrameRecords, payload)
	}
}

// omit may pass over an omission, once many have been named.
func (a *answer) omit(format string, args ...any) {
	const most = wire.MaxSurveyOmissions - 10
	if a.omissions++; a.omissions < most {
		a.cut(format, args...)
	} else if a.omissions == most {
		a.cut("more was left out than can be listed")
	}
}

// cut names an omission that ends a part of the survey.
func (a *answer) cut(format string, args ...any) {
	a.send(wire.SurveyRecord{Omission: encode(fmt.Sprintf(format, args...))})
}

func encode(s string) string { return event.Encode([]byte(s)) }
