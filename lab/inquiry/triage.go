package inquiry

import (
	"cmp"
	"context"
	"fmt"

	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/replay/triage"
)

// Triage groups the cases of some runs. It tells unreadable of each run that it has to leave out.
func Triage(ctx context.Context, runs []evidence.Folder, filter triage.Filter, unreadable func(error)) ([]*triage.Group, error) {
	var cases []*triage.Case
	for _, run := range runs {
		one, err := triage.Open(ctx, run, filter)
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if err != nil {
			unreadable(fmt.Errorf("read run %s: %w", run.ID(), err))
		} else if one != nil {
			cases = append(cases, one)
		}
	}
	return triage.Sort(cases), nil
}

// VerdictSubject is triage.Subject for a run that is sealed and intact.
func VerdictSubject(run evidence.Folder, rule string) (*event.Finding, error) {
	if err := NeedSealed(run); err != nil {
		return nil, err
	}
	result, err := run.Result()
	if err := cmp.Or(err, run.Verify()); err != nil {
		return nil, err
	}
	finding, err := triage.Subject(result, rule)
	if err != nil {
		return nil, Mistake{err}
	}
	return finding, nil
}
