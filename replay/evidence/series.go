package evidence

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"amberlab/vmm"
	"amberlab/vmm/chunks"
	"amberlab/vmm/sparse"
)

// Series stores the checkpoints of a live run. The caller closes it.
type Series struct {
	folder Folder
	parts  [3]part
	// files hold the last checkpoint whole.
	files  [3]*os.File
	series [3]*chunks.Series
	last   At
}

// NewSeries starts the checkpoints of a machine that was restored from template.
// It keeps a copy of the machine in the folder scratch.
func (f Folder) NewSeries(template vmm.Snapshot, scratch string) (_ *Series, err error) {
	s := &Series{folder: f, parts: parts(template)}
	for i, p := range s.parts {
		path := filepath.Join(scratch, "checkpoint-"+p.name)
		if s.files[i], err = p.copyBase(path); err == nil {
			err = os.Remove(path)
		}
		if err != nil {
			return nil, errors.Join(err, s.Close())
		}
		s.series[i] = chunks.NewSeries(s.files[i])
	}
	return s, nil
}

func (p part) copyBase(path string) (*os.File, error) {
	if p.base != "" {
		if err := sparse.CopyFile(path, p.base, 0o600); err != nil {
			return nil, err
		}
	}
	return os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
}

// Add stores a checkpoint, given all of its description but Format, After and
// Parts. After an error it has left nothing, and the series is of no use.
func (s *Series) Add(saved *vmm.Saved, c Checkpoint) error {
	c.Format, c.After, c.Parts = Format, s.last, map[string]chunks.Delta{}
	dir := s.folder.checkpointPath(c.Step, "")
	err := os.MkdirAll(dir, 0o755)
	for i, file := range []*os.File{saved.Memory, saved.State, saved.Disk} {
		if name := s.parts[i].name; err == nil {
			c.Parts[name], err = addDelta(s.series[i], filepath.Join(dir, name+deltaSuffix), file)
		}
	}
	if err == nil {
		err = WriteJSON(filepath.Join(dir, checkpointFile), c)
	}
	if err != nil {
		return errors.Join(err, os.RemoveAll(dir))
	}
	s.last = c.Step
	return nil
}

func addDelta(series *chunks.Series, path string, file *os.File) (chunks.Delta, error) {
	out, err := os.Create(path)
	if err != nil {
		return chunks.Delta{}, err
	}
	delta, err := series.Add(out, file)
	return delta, errors.Join(err, out.Sync(), out.Close())
}

// Close gives back the room that the copy took.
func (s *Series) Close() error {
	return (&vmm.Saved{Memory: s.files[0], State: s.files[1], Disk: s.files[2]}).Close()
}

// advance writes one part of a checkpoint, by way of each one before it.
func (k *Kept) advance(p part, path string) (err error) {
	file, err := p.copyBase(path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Chmod(0o444), file.Close()) }()
	base, err := file.Stat()
	if err != nil {
		return err
	}
	series := chunks.NewSeries(file)
	for _, c := range slices.Backward(k.chain) {
		delta, ok := c.Parts[p.name]
		if !ok || p.base != "" && delta.Size != base.Size() || p.base == "" && delta.Size > vmm.MaxState {
			return fmt.Errorf("checkpoint %d has none of a size that fits its template", c.Step)
		}
		in, err := os.Open(k.folder.checkpointPath(c.Step, p.name+deltaSuffix))
		if err != nil {
			return err
		}
		if err := errors.Join(series.Advance(bufio.NewReader(in), delta), in.Close()); err != nil {
			return fmt.Errorf("checkpoint %d: %w", c.Step, err)
		}
	}
	return nil
}
