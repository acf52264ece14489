package evidence

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"sync"

	"amberlab/vmm"
	"amberlab/vmm/chunks"
	"amberlab/vmm/room"
	"amberlab/vmm/sparse"
)

const (
	snapshotFile = "snapshot.json"
	packSuffix   = ".chunks"
)

// Snapshot describes a frozen machine, which is stored as its difference from
// its template.
type Snapshot struct {
	Format  int     `json:"format"`
	Machine Machine `json:"machine"`
	// Delivered is the number of the guest sensor's last record in the journal.
	// The frozen machine still holds any later ones.
	Delivered uint64 `json:"delivered"`
	// Parts has the index of "memory", "state" and "disk".
	Parts map[string]chunks.Index `json:"parts"`
}

// part is one file of a snapshot. The state has no base: it is small, and its
// fields move about.
type part struct {
	name, base string
}

func parts(template vmm.Snapshot) [3]part {
	return [3]part{{"memory", template.Memory}, {"state", ""}, {"disk", template.Disk}}
}

// SaveSnapshot stores a machine that was saved whole, or against template's memory.
func (f Folder) SaveSnapshot(saved *vmm.Saved, template vmm.Snapshot, machine Machine, delivered uint64) error {
	if err := room.Insist(string(f), 0, func() error { return os.Mkdir(f.Path(SnapshotDir), 0o755) }); err != nil {
		return err
	}
	s := Snapshot{Format: Format, Machine: machine, Delivered: delivered, Parts: map[string]chunks.Index{}}
	files, changed := [3]*os.File{saved.Memory, saved.State, saved.Disk}, [3][]bool{saved.Changed}
	// One part waits for the disk while another has the processor.
	var indexes [3]chunks.Index
	var errs [3]error
	var packers sync.WaitGroup
	for i, p := range parts(template) {
		packers.Go(func() { indexes[i], errs[i] = p.pack(f.Path(SnapshotDir, p.name+packSuffix), files[i], changed[i]) })
	}
	packers.Wait()
	for i, p := range parts(template) {
		index, err := indexes[i], errs[i]
		if err != nil {
			// Half a snapshot is of no use, and the seal may need its room.
			return errors.Join(fmt.Errorf("store the machine's %s: %w", p.name, err), os.RemoveAll(f.Path(SnapshotDir)))
		}
		s.Parts[p.name] = index
	}
	if err := WriteJSON(f.Path(SnapshotDir, snapshotFile), s); err != nil {
		return errors.Join(err, os.RemoveAll(f.Path(SnapshotDir)))
	}
	return nil
}

// SetDelivered changes the stored snapshot's Delivered, before the seal.
func (f Folder) SetDelivered(delivered uint64) error {
	s, err := f.Snapshot()
	if err != nil {
		return err
	}
	s.Delivered = delivered
	return WriteJSON(f.Path(SnapshotDir, snapshotFile), s)
}

func (p part) pack(path string, file *os.File, changed []bool) (index chunks.Index, err error) {
	var base *os.File
	if p.base != "" {
		if base, err = os.Open(p.base); err != nil {
			return index, err
		}
		defer base.Close()
	}
	pack, err := room.Create(path, 0o644)
	if err != nil {
		return index, err
	}
	if changed != nil {
		index, err = chunks.PackListed(room.Writer{File: pack}, file, changed)
	} else {
		index, err = chunks.Pack(room.Writer{File: pack}, file, base)
	}
	return index, errors.Join(err, pack.Sync(), pack.Close())
}

// Snapshot reads the description of the run's snapshot. If there is none, the
// error is fs.ErrNotExist.
func (f Folder) Snapshot() (*Snapshot, error) {
	var s Snapshot
	if err := ReadJSON(f.Path(SnapshotDir, snapshotFile), Format, &s); err != nil {
		return nil, err
	}
	return &s, nil
}

// UnpackSnapshot writes the frozen machine's files into dir.
func (f Folder) UnpackSnapshot(s *Snapshot, template vmm.Snapshot, dir string) (vmm.Snapshot, error) {
	return (&Kept{folder: f, snapshot: s}).Unpack(template, dir)
}

func (p part) unpack(path, packPath string, index chunks.Index) error {
	// The index may be a stranger's, and says how much will be written.
	most := int64(vmm.MaxState)
	if base, err := os.Stat(p.base); err == nil {
		most = base.Size()
	}
	if index.Size > most {
		return errors.New("it is larger than its template allows")
	}
	if p.base != "" {
		if err := sparse.CopyFile(path, p.base, 0o600); err != nil {
			return err
		}
	}
	pack, err := os.Open(packPath)
	if err != nil {
		return err
	}
	defer pack.Close()
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(chunks.Apply(file, bufio.NewReader(pack), index), file.Chmod(0o444), file.Close())
}
