//go:build linux

package e2b

import (
	"cmp"
	"context"
	"crypto/rand"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"connectrpc.com/connect"

	"amberlab/lab/sandbox"
)

const (
	// A sandbox may have maxWatchers that are polled, each with maxBacklog bytes of changes that have not been fetched.
	maxWatchers, maxBacklog = 32, 1 << 20
	// changeSize is what a change counts for, besides its name.
	changeSize = 64
	// maxDescribed bounds a poll that describes each file, which takes a step for each.
	maxDescribed = 100
	// lastPoll is how long a watcher that has ended waits to be asked why.
	lastPoll = 10 * time.Minute
)

type watchRequest struct {
	Path         string `json:"path"`
	Recursive    bool   `json:"recursive"`
	IncludeEntry bool   `json:"includeEntry"`
}

type fileEvent struct {
	Name  string `json:"name"`
	Type  string `json:"type"`
	Entry *entry `json:"entry,omitempty"`
}

// watched is a folder, as one user watches it.
type watched struct {
	*sandbox.Watcher
	watchRequest
	as sandbox.As
}

func (c *call) watch(in *watchRequest) (w watched, err error) {
	w = watched{watchRequest: *in, as: c.caller()}
	w.Path = c.locate(cmp.Or(w.Path, "."))
	w.Watcher, err = c.box.Watch(c.ctx, w.as, w.Path, w.Recursive)
	return w, err
}

// eventOf describes the file as it is now, if it is still there.
func (c *call) eventOf(w watched, change sandbox.Change) fileEvent {
	e := fileEvent{Name: change.Name, Type: "EVENT_TYPE_" + strings.ToUpper(change.Op)}
	if w.IncludeEntry && change.Op != "remove" && change.Op != "rename" {
		if f, err := c.box.Stat(c.ctx, w.as, path.Join(w.Path, change.Name)); err == nil {
			e.Entry = entryOf(f)
		}
	}
	return e
}

func (c *call) watchDir(in *watchRequest, stream *connect.ServerStream[map[string]any]) error {
	w, err := c.watch(in)
	if err != nil {
		return err
	}
	defer w.Close()
	send := func(kind string, fields any) error { return stream.Send(&map[string]any{kind: fields}) }
	for err = send("start", empty{}); err == nil; {
		var change sandbox.Change
		if change, err = nextOrPing(c, w.Next, func() error { return send("keepalive", empty{}) }); err == nil {
			err = send("filesystem", c.eventOf(w, change))
		}
	}
	return err
}

// watchers are those that the synchronous Python SDK polls, by sandbox and then by id.
type watchers struct {
	mu  sync.Mutex
	all map[string]map[string]*poller
}

// poller keeps changes until they are fetched. The lock of its watchers guards it.
type poller struct {
	watched
	stop    context.CancelFunc
	changes []sandbox.Change
	backlog int
	err     error
}

func (ws *watchers) add(box, id string, p *poller) bool {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.all == nil {
		ws.all = map[string]map[string]*poller{}
	}
	if ws.all[box] == nil {
		ws.all[box] = map[string]*poller{}
	}
	for otherID, other := range ws.all[box] {
		if other.err != nil && len(ws.all[box]) >= maxWatchers {
			other.stop()
			delete(ws.all[box], otherID)
		}
	}
	if len(ws.all[box]) >= maxWatchers {
		return false
	}
	ws.all[box][id] = p
	return true
}

func (ws *watchers) remove(box, id string) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if p := ws.all[box][id]; p != nil {
		p.stop()
	}
	if delete(ws.all[box], id); len(ws.all[box]) == 0 {
		delete(ws.all, box)
	}
}

// collect runs until the watcher is removed, or its sandbox stops.
func (ws *watchers) collect(ctx context.Context, box, id string, p *poller) {
	defer p.Close()
	for ended := false; !ended; {
		change, err := p.Next(ctx)
		ws.mu.Lock()
		if p.backlog += len(change.Name) + changeSize; err == nil && p.backlog > maxBacklog {
			err = failf(http.StatusTooManyRequests, "the watcher has stopped, since too many changes were not fetched (watch again, and ask more often)")
		} else if err == nil {
			p.changes = append(p.changes, change)
		}
		p.err, ended = err, err != nil
		ws.mu.Unlock()
	}
	time.AfterFunc(lastPoll, func() { ws.remove(box, id) })
}

// fetch gives why a watcher has ended only once all its changes have been fetched.
func (ws *watchers) fetch(box, id string) (w watched, changes []sandbox.Change, err error) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	p := ws.all[box][id]
	if p == nil {
		return w, nil, failf(http.StatusNotFound, "there is no such watcher (it was stopped, or the server has restarted)")
	} else if len(p.changes) == 0 {
		return w, nil, p.err
	}
	n := len(p.changes)
	if p.IncludeEntry {
		n = min(n, maxDescribed)
	}
	changes, p.changes = p.changes[:n], slices.Clone(p.changes[n:])
	for _, change := range changes {
		p.backlog -= len(change.Name) + changeSize
	}
	return p.watched, changes, nil
}

type watcherID struct {
	ID string `json:"watcherId"`
}

func (c *call) createWatcher(in *watchRequest) (watcherID, error) {
	w, err := c.watch(in)
	if err != nil {
		return watcherID{}, err
	}
	ctx, stop := context.WithCancel(context.Background())
	id, p := rand.Text(), &poller{watched: w, stop: stop}
	if !c.watchers.add(c.box.ID(), id, p) {
		stop()
		w.Close()
		return watcherID{}, failf(http.StatusTooManyRequests, "the sandbox has %d watchers (stop one)", maxWatchers)
	}
	go c.watchers.collect(ctx, c.box.ID(), id, p)
	return watcherID{id}, nil
}

func (c *call) watcherEvents(in *watcherID) (map[string][]fileEvent, error) {
	w, changes, err := c.watchers.fetch(c.box.ID(), in.ID)
	events, known := []fileEvent{}, map[sandbox.Change]fileEvent{}
	for _, change := range changes {
		if _, ok := known[change]; !ok {
			known[change] = c.eventOf(w, change)
		}
		events = append(events, known[change])
	}
	return map[string][]fileEvent{"events": events}, err
}

func (c *call) removeWatcher(in *watcherID) (empty, error) {
	c.watchers.remove(c.box.ID(), in.ID)
	return empty{}, nil
}
