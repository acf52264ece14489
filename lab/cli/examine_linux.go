package cli

import (
	"context"
	"fmt"
	"time"

	"amberlab/envd/wire"
	"amberlab/replay/evidence"
	"amberlab/replay/examine"
	"amberlab/replay/restore"
)

const examineDeadline = 10 * time.Minute

func (a *app) examineCopy(ctx context.Context, folder evidence.Folder, at evidence.At, request wire.Survey) (*examine.Examination, error) {
	if err := a.prepare(ctx, "examining a machine that has not been exported"); err != nil {
		return nil, err
	}
	work, err := a.home.NewScratch(ctx, "examine")
	if err != nil {
		return nil, err
	}
	defer work.Close()
	machine, err := restore.Frozen(ctx, folder, at, a.origins(ctx), work.Dir, work.Machine())
	if err != nil {
		return nil, err
	}
	defer machine.Close()
	if machine.Warning != "" {
		a.warnAll(machine.Warning)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, examineDeadline, fmt.Errorf("it took over %s (name a folder to `replay diff`, or use `replay memory`)", examineDeadline))
	defer cancel()
	return examine.Take(ctx, machine.Envd, request, work.Dir)
}
