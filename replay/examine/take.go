package examine

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"strings"

	"amberlab/envd/wire"
)

// Guest is a machine whose workload is stopped.
type Guest interface {
	Survey(ctx context.Context, request wire.Survey, w io.Writer) error
}

// Take examines a guest. It keeps content in a nameless file in scratch.
func Take(ctx context.Context, guest Guest, request wire.Survey, scratch string) (*Examination, error) {
	spool, err := os.CreateTemp(scratch, "content-")
	if err != nil {
		return nil, err
	}
	x := &Examination{content: map[string]*io.SectionReader{}, files: []*os.File{spool}}
	err = os.Remove(spool.Name())
	if request.Processes && err == nil {
		x.Processes = []wire.Process{}
		err = (&receiver{x: x, omissions: &x.ProcessOmissions}).ask(ctx, guest, wire.Survey{Processes: true})
	}
	if request.Processes = false; request.Files && err == nil {
		x.Changes = []wire.Change{}
		err = (&receiver{x: x, omissions: &x.FileOmissions, spool: spool, room: request.MaxContent}).ask(ctx, guest, request)
	}
	if err != nil {
		return nil, errors.Join(err, x.Close())
	}
	x.sort()
	return x, nil
}

type receiver struct {
	x         *Examination
	omissions *[]string
	spool     *os.File
	// room is how much more content may come.
	room int64

	// file is the one whose content is arriving, from start in the spool.
	file       *wire.File
	start, end int64
	sum        hash.Hash
}

func (r *receiver) ask(ctx context.Context, guest Guest, request wire.Survey) error {
	answer, to := io.Pipe()
	ended := make(chan error, 1)
	go func() {
		err := guest.Survey(ctx, request, to)
		_ = to.Close()
		ended <- err
	}()
	err := r.receive(bufio.NewReaderSize(answer, wire.MaxFrame))
	if err != nil {
		err = fmt.Errorf("take the guest's answer: %w", err)
	}
	_ = answer.CloseWithError(err)
	return cmp.Or(<-ended, err)
}

func (r *receiver) receive(answer io.Reader) error {
	for {
		t, payload, err := wire.ReadFrame(answer, wire.MaxSurveyRecord)
		switch {
		case errors.Is(err, io.EOF):
			r.endContent()
			return nil
		case err != nil:
		case t == wire.FrameRecords:
			r.endContent()
			err = r.record(payload)
		case t == wire.FrameStdout && r.file != nil && len(payload) > 0 && r.end-r.start+int64(len(payload)) <= r.file.Size:
			r.sum.Write(payload)
			r.end += int64(len(payload))
			_, err = r.spool.Write(payload)
		default:
			err = errors.New("it has content that belongs to no file")
		}
		if err != nil {
			return err
		}
	}
}

func (r *receiver) record(payload []byte) error {
	record, err := r.x.add(payload, r.omissions)
	switch {
	case err != nil:
		return err
	case record.Content != nil:
		return r.beginContent(record.Content)
	case record.Process != nil:
		// Stopping the workload wakes its processes, so these say nothing of the run.
		if p := &r.x.Processes[len(r.x.Processes)-1]; p.State == "running" || strings.Contains(p.State, "sleep") {
			p.State = "alive"
		}
	case record.Change != nil:
		for _, f := range sides(record.Change) {
			f.SHA256 = "" // it is not for the guest to say
		}
	}
	return nil
}

func (r *receiver) beginContent(c *wire.Content) error {
	if c.Change >= 0 && c.Change < len(r.x.Changes) {
		if r.file = r.x.Changes[c.Change].After; c.Before {
			r.file = r.x.Changes[c.Change].Before
		}
	}
	if r.file == nil || r.file.Type != wire.TypeFile || r.file.SHA256 != "" {
		return errors.New("it has content that belongs to no file")
	}
	if r.file.Size > r.room {
		return errors.New("it has more content than was asked for")
	}
	r.room, r.start, r.sum = r.room-r.file.Size, r.end, sha256.New()
	return nil
}

// endContent keeps only a file that came whole.
func (r *receiver) endContent() {
	if r.file != nil && r.end-r.start == r.file.Size {
		r.file.SHA256 = hex.EncodeToString(r.sum.Sum(nil))
		r.x.content[r.file.SHA256] = io.NewSectionReader(r.spool, r.start, r.file.Size)
	}
	r.file = nil
}
