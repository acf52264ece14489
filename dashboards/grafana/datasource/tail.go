package datasource

import (
	"context"
	"crypto/rand"
	"fmt"
	"hash/maphash"
	"slices"
	"sync"
	"time"

	"github.com/grafana/grafana-plugin-sdk-go/backend"
	"github.com/grafana/grafana-plugin-sdk-go/data"
	"github.com/grafana/grafana-plugin-sdk-go/live"

	"amberlab/dashboards/grafana/macro"
)

const (
	pollEvery = 2 * time.Second
	// recent is how long ago a time range may end and still be taken to mean "until now".
	recent = 2 * time.Minute
	// maxTails bounds the channels that are remembered. One that is running goes on without its entry.
	maxTails = 256
	// maxTailRows bounds what each of them remembers.
	maxTailRows = 10_000
)

var rowSeed = maphash.MakeSeed()

// A tail puts a live query again and again, and sends the rows that were not in
// the last answer. A cursor on time would miss the rows that are indexed late.
type tail struct {
	path  string
	model model
	scope macro.Scope

	mu   sync.Mutex
	last map[uint64]int // how often each row was in the last answer
}

// tails has a channel for each answer to a live query, so that a stream starts where its answer ended.
type tails struct {
	mu   sync.Mutex
	list []*tail
}

func (ts *tails) add(t *tail) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if len(ts.list) == maxTails {
		ts.list = slices.Delete(ts.list, 0, 1)
	}
	ts.list = append(ts.list, t)
}

func (ts *tails) find(path string) *tail {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if i := slices.IndexFunc(ts.list, func(t *tail) bool { return t.path == path }); i >= 0 {
		return ts.list[i]
	}
	return nil
}

func canFollow(format string) bool { return format == "" || format == "table" || format == "logs" }

// follow names a channel in the frame, to which Grafana's front end then subscribes.
func (d *Datasource) follow(m model, scope macro.Scope, frame *data.Frame) *data.Frame {
	t := &tail{path: "tail/" + rand.Text(), model: m, scope: scope}
	frame = t.news(frame)
	d.tails.add(t)
	frame.Meta.Channel = live.Channel{Scope: live.ScopeDatasource, Namespace: d.uid, Path: t.path}.String()
	return frame
}

// news gives the rows that the last answer lacked, oldest first, as Grafana's buffer expects.
func (t *tail) news(answer *data.Frame) *data.Frame {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := map[uint64]int{}
	var fresh []int
	for row := range answer.Rows() {
		var h maphash.Hash
		h.SetSeed(rowSeed)
		for _, field := range answer.Fields {
			fmt.Fprintf(&h, "%q", textAt(field, row))
		}
		sum := h.Sum64()
		if now[sum]++; now[sum] > t.last[sum] {
			fresh = append(fresh, row)
		}
	}
	t.last = now
	return oldestFirst(pick(answer, fresh))
}

// SubscribeStream admits whoever has a channel's name, which cannot be guessed.
func (d *Datasource) SubscribeStream(_ context.Context, req *backend.SubscribeStreamRequest) (*backend.SubscribeStreamResponse, error) {
	if d.tails.find(req.Path) == nil {
		return &backend.SubscribeStreamResponse{Status: backend.SubscribeStreamStatusNotFound}, nil
	}
	return &backend.SubscribeStreamResponse{Status: backend.SubscribeStreamStatusOK}, nil
}

// PublishStream refuses: a browser cannot add rows.
func (*Datasource) PublishStream(context.Context, *backend.PublishStreamRequest) (*backend.PublishStreamResponse, error) {
	return &backend.PublishStreamResponse{Status: backend.PublishStreamStatusPermissionDenied}, nil
}

// RunStream sends new rows until the last subscriber leaves. After an error
// Grafana calls it again, and it goes on where it was.
func (d *Datasource) RunStream(ctx context.Context, req *backend.RunStreamRequest, sender *backend.StreamSender) error {
	t := d.tails.find(req.Path)
	if t == nil {
		return nil // the plugin has restarted, and the next refresh opens another channel
	}
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pollEvery):
		}
		scope := t.scope
		if passed := time.Since(scope.To); passed > 0 {
			scope.From, scope.To = scope.From.Add(passed), scope.To.Add(passed)
		}
		answer, err := d.run(ctx, t.model, scope)
		if ctx.Err() != nil {
			return nil
		}
		if err != nil {
			return backend.DownstreamError(err)
		}
		if fresh := t.news(answer); fresh.Rows() > 0 {
			if err := sender.SendFrame(fresh, data.IncludeAll); err != nil {
				return err
			}
		}
	}
}
