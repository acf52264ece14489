package inquiry

import (
	"context"
	"fmt"

	"amberlab/envd/wire"
	"amberlab/replay/evidence"
	"amberlab/replay/examine"
)

// KeptMachine is Folder.MemberAt for a run that has ended.
func (l Lab) KeptMachine(folder evidence.Folder, at evidence.At) (*evidence.Kept, error) {
	if err := NeedSealed(folder); err != nil {
		return nil, err
	}
	return folder.MemberAt(l.Machine, at)
}

// Examination returns the one that the run holds, if that will do, and otherwise
// takes one in a copy of the machine.
func (l Lab) Examination(ctx context.Context, folder evidence.Folder, at evidence.At, request wire.Survey, fresh bool) (*examine.Examination, error) {
	if at == evidence.AtFreeze && !fresh && folder.Of(l.Machine) == folder {
		if x, err := l.storedExamination(folder, request); x != nil || err != nil {
			return x, err
		}
	}
	if err := l.MayExamine(folder, at, fresh); err != nil {
		return nil, err
	}
	return l.ExamineCopy(ctx, folder, at, request)
}

// MayExamine keeps a command that reads from starting a stranger's machine unasked.
func (l Lab) MayExamine(folder evidence.Folder, at evidence.At, fresh bool) error {
	if _, err := l.KeptMachine(folder, at); err != nil || fresh || l.SealedHere(folder) {
		return err
	}
	return mistakef("this lab did not seal run %s, and examining it %s would start its machine (give --fresh, where you would run its scenario)", folder.ID(), at.Phrase())
}

func (l Lab) storedExamination(folder evidence.Folder, request wire.Survey) (*examine.Examination, error) {
	annex, err := examine.Stored(folder)
	if annex == nil {
		return nil, err
	}
	x, err := examine.Load(annex)
	if err != nil {
		return nil, err
	}
	if seal, err := folder.Manifest(); err == nil && seal.Key != annex.Key {
		l.warn(fmt.Sprintf("the examination is signed by %s, which did not seal the run (--fresh makes a new one)", annex.Key))
	}
	if x.Keep(request.Under); !request.Files {
		x.Changes = nil
	}
	return x, nil
}
