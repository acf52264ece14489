package evidence

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"amberlab/vmm"
	"amberlab/vmm/chunks"
)

const (
	// CheckpointsDir has a folder for each checkpoint, named by its step.
	CheckpointsDir = "checkpoints"
	checkpointFile = "checkpoint.json"
	deltaSuffix    = ".delta"
)

// At names a moment at which a run's machine was kept: the end of that step of
// the agent's, from 1, or AtFreeze. It is a flag's value too.
type At int

// AtFreeze is the moment at which the run was frozen.
const AtFreeze At = 0

func (at At) String() string {
	if at == AtFreeze {
		return "freeze"
	}
	return strconv.Itoa(int(at))
}

// Phrase words the moment for a sentence.
func (at At) Phrase() string {
	if at == AtFreeze {
		return "at the freeze"
	}
	return "after step " + at.String()
}

// Set reads what String gives.
func (at *At) Set(text string) error {
	step, err := strconv.Atoi(text)
	if text != AtFreeze.String() && (err != nil || step < 1) {
		return errors.New("it is no step (give the number of one of the agent's steps, from 1, or the word freeze)")
	}
	*at = At(step)
	return nil
}

// Type names the value in a command's help.
func (*At) Type() string { return "STEP" }

// ErrNotKept marks a moment at which a run kept no machine.
var ErrNotKept = errors.New("the machine was not kept")

type notKept string

func (e notKept) Error() string { return string(e) }

func (notKept) Is(target error) bool { return target == ErrNotKept }

// Checkpoint describes the machine at the end of a step. It is stored as its
// difference from the checkpoint before, and the first as that from the template.
type Checkpoint struct {
	Format  int     `json:"format"`
	Machine Machine `json:"machine"`
	Step    At      `json:"step"`
	// After is the step of the checkpoint before, or 0.
	After At `json:"after"`
	// Seq is the last event of the journal that came before it.
	Seq       uint64                  `json:"seq"`
	Delivered uint64                  `json:"delivered"`
	Parts     map[string]chunks.Delta `json:"parts"`
}

// Checkpoints lists the steps after which the machine was kept, in order.
func (f Folder) Checkpoints() []At {
	entries, _ := os.ReadDir(f.Path(CheckpointsDir)) // most runs have none
	var steps []At
	for _, entry := range entries {
		var at At
		if at.Set(entry.Name()) != nil || at == AtFreeze {
			continue
		}
		if _, err := os.Stat(f.checkpointPath(at, checkpointFile)); err == nil {
			steps = append(steps, at)
		}
	}
	return steps
}

func (f Folder) checkpointPath(at At, name string) string {
	return f.Path(CheckpointsDir, fmt.Sprintf("%06d", int(at)), name)
}

// Kept is a run's machine at one moment.
type Kept struct {
	At      At
	Machine Machine
	// Seq is the last event of the journal that came before a checkpoint, and 0
	// for the freeze.
	Seq uint64
	// Delivered is the number of the guest sensor's last record that had been
	// journalled. The machine still holds any later ones.
	Delivered uint64

	folder   Folder
	snapshot *Snapshot
	// chain starts with the checkpoint itself, and ends with the run's first.
	chain []*Checkpoint
}

// MachineAt returns the machine that the run kept at a moment. If there is none,
// the error is ErrNotKept, and says what there is.
func (f Folder) MachineAt(at At) (*Kept, error) {
	k := &Kept{At: at, folder: f}
	var err error
	if at == AtFreeze {
		if k.snapshot, err = f.Snapshot(); errors.Is(err, fs.ErrNotExist) {
			return nil, f.notKept(at)
		} else if err != nil {
			return nil, err
		}
		k.Machine, k.Delivered = k.snapshot.Machine, k.snapshot.Delivered
		return k, nil
	}
	for step := at; step > 0; {
		var c Checkpoint
		if err := ReadJSON(f.checkpointPath(step, checkpointFile), Format, &c); errors.Is(err, fs.ErrNotExist) && step == at {
			return nil, f.notKept(at)
		} else if err != nil {
			return nil, err
		}
		if c.Step != step || c.After >= step {
			return nil, fmt.Errorf("read %s: its steps are out of order", f.checkpointPath(step, checkpointFile))
		}
		k.chain, step = append(k.chain, &c), c.After
	}
	if len(k.chain) == 0 {
		return nil, f.notKept(at)
	}
	k.Machine, k.Seq, k.Delivered = k.chain[0].Machine, k.chain[0].Seq, k.chain[0].Delivered
	return k, nil
}

func (f Folder) notKept(at At) error {
	what, remedy := "no snapshot", "only a frozen run keeps its machine"
	if at != AtFreeze {
		what, remedy = "no checkpoint "+at.Phrase(), "give its scenario `checkpoints: true`; a step that does not end has none"
	}
	switch steps := f.Checkpoints(); len(steps) {
	case 0:
	case 1:
		remedy = fmt.Sprintf("it has a checkpoint for --at %d", steps[0])
	default:
		remedy = fmt.Sprintf("it has checkpoints for --at %d to %d", steps[0], steps[len(steps)-1])
	}
	return notKept(fmt.Sprintf("run %s has %s (%s)", f.ID(), what, remedy))
}

// Unpack writes the machine's files into dir. It needs no root and no VMM.
func (k *Kept) Unpack(template vmm.Snapshot, dir string) (vmm.Snapshot, error) {
	all := parts(template)
	// A VMM is given a copy of the disk.
	if err := k.needRoom(dir, all[0], all[1], all[2], all[2]); err != nil {
		return vmm.Snapshot{}, fmt.Errorf("unpack the machine: %w", err)
	}
	var paths [3]string
	for i, p := range all {
		paths[i] = filepath.Join(dir, p.name)
		if err := k.unpack(p, paths[i]); err != nil {
			return vmm.Snapshot{}, err
		}
	}
	return vmm.Snapshot{Memory: paths[0], State: paths[1], Disk: paths[2]}, nil
}

// UnpackMemory writes only the machine's RAM, as a new file.
func (k *Kept) UnpackMemory(template vmm.Snapshot, path string) error {
	return k.unpack(parts(template)[0], path)
}

// UnpackDisk writes only the machine's writable disk, as a new file.
func (k *Kept) UnpackDisk(template vmm.Snapshot, path string) error {
	return k.unpack(parts(template)[2], path)
}

func (k *Kept) unpack(p part, path string) error {
	err := k.needRoom(filepath.Dir(path), p)
	if err == nil {
		err = k.write(p, path)
	}
	if err != nil {
		return fmt.Errorf("unpack the machine's %s: %w", p.name, err)
	}
	return nil
}

func (k *Kept) write(p part, path string) error {
	if k.snapshot == nil {
		return k.advance(p, path)
	}
	index, ok := k.snapshot.Parts[p.name]
	if !ok {
		return errors.New("the snapshot has no such part")
	}
	return p.unpack(path, k.folder.Path(SnapshotDir, p.name+packSuffix), index)
}
