package evidence

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"amberlab/monitor/event"
	"amberlab/monitor/journal"
)

// Recover seals a run whose supervisor died, up to its last whole record, and
// marks it as recovered. It does nothing to a folder that is sealed or absent,
// and then does not ask for the key.
func (f Folder) Recover(key func() (*Key, error)) error {
	if _, err := os.Stat(string(f)); errors.Is(err, fs.ErrNotExist) || f.Sealed() {
		return nil
	}
	members, err := f.Members()
	if err != nil {
		return err
	}
	allKept := true
	for _, m := range members {
		if err := f.Of(m.Name).dropHalves(); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		_, err := f.Of(m.Name).Snapshot()
		allKept = allKept && err == nil
	}
	w, err := f.resumeJournal()
	if err != nil {
		return err
	}
	defer w.Close()
	died := "the supervisor died before the run ended"
	if _, err := os.Stat(f.Path(DamagedFile)); err == nil {
		died = fmt.Sprintf("the supervisor died, and the journal was damaged after event %d (%s holds the rest)", w.Position().Seq, DamagedFile)
		_ = os.Remove(f.Path(ResultFile)) // if there is one, it tells of more than the journal now does
	}
	result, err := f.Result()
	if err != nil {
		return err
	}
	result.Recovered = true
	f.readTranscript(result)
	snapshot, err := f.Snapshot()
	if err == nil {
		result.Machine = &snapshot.Machine
	}
	if result.Outcome == OutcomeRunning {
		end := result.End(event.OutcomeIncomplete, died, nil)
		if freezer := result.Freezer(); freezer != nil && allKept {
			end = result.End(event.OutcomeFrozen, freezer.Message, nil)
		}
		for _, e := range []event.Event{{Source: event.SourceLab, Kind: event.KindLoss, Detail: died}, end} {
			if err := w.Append(&e); err != nil {
				return err
			}
			result.Add(&e)
		}
	}
	if err := w.Close(); err != nil {
		return err
	}
	signer, err := key()
	if err != nil {
		return err
	}
	return f.SealAs(signer, result, w.Position())
}

// dropHalves removes what was being written at the crash. Half a machine is of
// no use, and the seal may need its room.
func (f Folder) dropHalves() error {
	wholeWith := map[string]string{f.Path(SnapshotDir): snapshotFile}
	checkpoints, _ := os.ReadDir(f.Path(CheckpointsDir)) // most runs have none
	for _, entry := range checkpoints {
		wholeWith[f.Path(CheckpointsDir, entry.Name())] = checkpointFile
	}
	var errs []error
	for dir, last := range wholeWith {
		if _, err := os.Stat(filepath.Join(dir, last)); errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, os.RemoveAll(dir))
		}
	}
	entries, err := os.ReadDir(string(f))
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), draftSuffix) {
			errs = append(errs, os.Remove(f.Path(entry.Name())))
		}
	}
	return errors.Join(append(errs, err)...)
}

func (f Folder) resumeJournal() (*journal.Writer, error) {
	path := f.Path(JournalFile)
	_ = os.Chmod(path, 0o644) // a seal that was cut short left it read-only
	w, err := journal.Resume(path)
	if errors.Is(err, fs.ErrNotExist) {
		return journal.Create(path)
	} else if !errors.Is(err, journal.ErrDamaged) {
		return w, err
	}
	if err := journal.Salvage(path); err != nil {
		return nil, err
	}
	return journal.Resume(path)
}
