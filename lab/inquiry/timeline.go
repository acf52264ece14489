package inquiry

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/replay/timeline"
)

// maxContext keeps the lines that wait for a finding in bounded memory.
const maxContext = 10_000

// CheckKinds refuses a kind that no event has.
func CheckKinds(kinds []event.Kind) error {
	for _, kind := range kinds {
		if !slices.Contains(event.Kinds, kind) {
			return mistakef("--kind %q is no kind of event (choose from %s)", kind, strings.Trim(fmt.Sprint(event.Kinds), "[]"))
		}
	}
	return nil
}

// CheckFilter refuses a filter that can fit no run.
func CheckFilter(f timeline.Filter) error {
	switch {
	case f.Since < 0 || f.Until < 0 || f.Until != 0 && f.Until < f.Since:
		return mistakef("--since %s and --until %s leave no time (count both from the run's start)", f.Since, f.Until)
	case f.Context < 0 || f.Context > maxContext:
		return mistakef("--context %d is out of range (give 0 to %d)", f.Context, maxContext)
	}
	return CheckKinds(f.Kinds)
}

// CheckAround refuses a Filter.Around that names nothing in the run.
func CheckAround(folder evidence.Folder, around string) error {
	if around == "" {
		return nil
	}
	result, err := folder.Result()
	if err != nil {
		return err
	}
	if seq, err := strconv.ParseUint(around, 10, 64); err == nil {
		if seq < 1 || seq > result.Events {
			return mistakef("run %s has no event %d (give 1 to %d)", result.ID, seq, result.Events)
		}
	} else if !slices.ContainsFunc(result.Findings, func(f event.Finding) bool { return f.Rule == around }) {
		return mistakef("run %s has no finding of %q (`amberlab show` lists its findings)", result.ID, around)
	}
	return nil
}

// TimelineJSON adds the events of a run's timeline to a list.
func TimelineJSON(ctx context.Context, list *JSONList, folder evidence.Folder, f timeline.Filter) error {
	_, err := timeline.Tell(ctx, folder, f, false, func(l timeline.Line) error {
		if l.Event == nil {
			return nil
		}
		return list.Add(l.Event)
	})
	return err
}
