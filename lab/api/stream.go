//go:build linux

package api

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"amberlab/lab/inquiry"
)

const (
	eventStream = "text/event-stream"
	// poll is how often a journal is looked at, and heartbeat how often a quiet stream says that it lives.
	poll      = 100 * time.Millisecond
	heartbeat = 15 * time.Second
)

// streams says whether a stream was asked for. If so, an id to resume from becomes the parameter "after".
func (c *call) streams() bool {
	if !c.accepts(eventStream) {
		return false
	}
	if id := c.r.Header.Get("Last-Event-ID"); id != "" {
		c.params.Set("after", id)
	}
	return true
}

// stream calls next until that is done. Its last call comes after the server's own runs are sealed.
func (c *call) stream(next func() (done bool, err error)) error {
	c.endTurn()
	c.w.Header().Set("Content-Type", eventStream)
	c.w.Header().Set("X-Accel-Buffering", "no") // for a proxy
	c.w.WriteHeader(http.StatusOK)
	if c.w.streaming = true; c.r.Method == http.MethodHead {
		return nil
	}
	beat := time.NewTicker(heartbeat)
	defer beat.Stop()
	for ending := false; ; {
		endTurn, err := c.share.streams.wait(c.ctx)
		if err != nil {
			return err
		}
		done, err := next()
		endTurn()
		if err = cmp.Or(err, c.w.inTime(c.w.control.Flush)); err != nil || done {
			return err
		} else if ending {
			return errStopping
		}
		select {
		case <-c.ctx.Done():
			return context.Cause(c.ctx)
		case <-c.board.closed:
			ending = true
		case <-beat.C:
			_, _ = io.WriteString(c.w, ": alive\n\n") // the flush reports a failure
		case <-time.After(poll):
		}
	}
}

// send writes one server-sent event. JSON has no line break with which a guest could begin another.
func (c *call) send(name, id string, v any) error {
	data, err := inquiry.EncodeJSON(v, "")
	if err != nil {
		return err
	}
	if id != "" {
		id = "id: " + id + "\n"
	}
	_, err = fmt.Fprintf(c.w, "event: %s\n%sdata: %s\n\n", name, id, data)
	return err
}
