package fleet

import (
	"context"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"amberlab/lab/campaign"
	"amberlab/lab/campaign/store"
)

// stored is an attempt as the store has it, under its planned run's key and its
// number. Only the worker that makes it writes it: at its start, when it has news,
// and at its end.
type stored struct {
	campaign.Attempt
	// Plan is the hash of the one that it was made for.
	Plan string `json:"plan"`

	tag string
}

// attempts is a copy of those under a prefix, by their keys in the store.
type attempts struct {
	bucket *store.Bucket
	prefix string
	known  map[string]stored
}

// refresh returns those that have changed.
func (a *attempts) refresh(ctx context.Context) ([]stored, error) {
	tags, err := a.bucket.List(ctx, a.prefix)
	if err != nil {
		return nil, err
	}
	keys := slices.DeleteFunc(slices.Sorted(maps.Keys(tags)), func(key string) bool {
		old, ok := a.known[key]
		return ok && old.tag == tags[key]
	})
	changed := make([]stored, len(keys))
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(32)
	for i, key := range keys {
		changed[i].tag = tags[key]
		reads.Go(func() error { return a.bucket.ReadJSON(ctx, key, &changed[i]) })
	}
	if err := reads.Wait(); err != nil {
		return nil, err
	}
	if a.known == nil {
		a.known = map[string]stored{}
	}
	for i, key := range keys {
		a.known[key] = changed[i]
	}
	return changed, nil
}

const lostMessage = "its worker was lost"

// settled returns them in order. One that never ended is the lab's error once
// another has followed it, or once none can be live.
func (a *attempts) settled(noneLive bool) []stored {
	var all []stored
	for _, key := range slices.Sorted(maps.Keys(a.known)) {
		all = append(all, a.known[key])
	}
	for i := range all {
		if all[i].Status == campaign.Running && (noneLive || i+1 < len(all) && all[i+1].Key == all[i].Key) {
			all[i].Status, all[i].Message = campaign.Failed, lostMessage
		}
	}
	return all
}

func (a *attempts) state(record campaign.Record, noneLive bool) *campaign.State {
	state := &campaign.State{Record: record}
	for _, s := range a.settled(noneLive) {
		state.Add(s.Attempt)
	}
	return state
}
