package remote

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"amberlab/lab/api"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
)

// maxLine bounds one line of a stream. The last holds a run's whole result.
const maxLine = 1 << 30

// Follow visits each of the supervisor's events once, and returns the result
// when the run is sealed. It resumes a stream that breaks, as over a restart of the server.
func (c *Client) Follow(ctx context.Context, id string, visit func(*event.Event)) (*evidence.Result, error) {
	r := Request{Path: RunPath(id, "events"), Query: url.Values{"source": {string(event.SourceLab)}}, Accept: "text/event-stream"}
	var result *evidence.Result
	take := func(kind, id string, data []byte) error {
		switch kind {
		case "event":
			var e event.Event
			if err := json.Unmarshal(data, &e); err != nil {
				return err
			}
			r.lastEventID = id
			visit(&e)
		case "end":
			return cmp.Or(json.Unmarshal(data, &result), io.EOF)
		case "error":
			failure := &Error{}
			return cmp.Or[error](json.Unmarshal(data, failure), failure)
		}
		return nil
	}
	for broken := time.Now(); ; {
		heard, err := c.stream(ctx, r, take)
		if result != nil && errors.Is(err, io.EOF) {
			return result, nil
		}
		if result = nil; ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		if refused, ok := errors.AsType[*Error](err); ok && !refused.passing() {
			return nil, err
		}
		if heard {
			broken = time.Now()
			c.warn(fmt.Sprintf("lost the connection to %s, and trying again for %s", c.URL(), c.patience))
		} else if time.Since(broken) > c.patience {
			return nil, err
		}
		select {
		case <-ctx.Done():
		case <-time.After(c.patience / 120):
		}
	}
}

// passing is true of what a server that is restarting, or its proxy, answers.
func (e *Error) passing() bool {
	return e.Code == api.CodeUnavailable || e.Code == api.CodeBusy || e.Code == "" && e.Status >= http.StatusInternalServerError
}

// stream reads server-sent events until take or the connection fails. It reports whether a stream began.
func (c *Client) stream(ctx context.Context, r Request, take func(kind, id string, data []byte) error) (heard bool, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	// The server sends a comment now and then, so silence is a dead connection.
	watchdog := time.AfterFunc(c.silence, func() { cancel(fmt.Errorf("no word in %s", c.silence)) })
	defer watchdog.Stop()
	body, err := c.Open(ctx, r)
	if err != nil {
		return false, err
	}
	defer body.Close()
	lines := bufio.NewScanner(fed{body, func() { watchdog.Reset(c.silence) }})
	lines.Buffer(nil, maxLine)
	var kind, id string
	var data [][]byte
	for lines.Scan() {
		field, value, _ := bytes.Cut(lines.Bytes(), []byte(":"))
		value = bytes.TrimPrefix(value, []byte(" "))
		switch string(field) {
		case "event":
			kind = string(value)
		case "id":
			id = string(value)
		case "data":
			data = append(data, bytes.Clone(value))
		}
		if len(lines.Bytes()) > 0 {
			continue
		}
		if data != nil {
			if err := take(kind, id, bytes.Join(data, []byte("\n"))); err != nil {
				return heard, err
			}
		}
		kind, data, heard = "", nil, true
	}
	return heard, c.unreachable(cmp.Or(lines.Err(), io.ErrUnexpectedEOF))
}

// fed calls feed after each read.
type fed struct {
	io.Reader
	feed func()
}

func (f fed) Read(p []byte) (int, error) {
	defer f.feed()
	return f.Reader.Read(p)
}
