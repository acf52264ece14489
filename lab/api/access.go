//go:build linux

package api

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"amberlab/lab/keys"
	"amberlab/lab/sandbox"
	"amberlab/monitor/event"
	"amberlab/monitor/journal"
	"amberlab/replay/evidence"
)

// recheck is how soon a key's end reaches a request that is open.
const recheck = time.Second

// secretOf returns the key that a request bears, and whether that is in a WebSocket's subprotocols.
func secretOf(r *http.Request) (secret string, offered bool) {
	if scheme, secret, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(secret), false
	}
	for protocol := range strings.SplitSeq(strings.Join(r.Header.Values("Sec-WebSocket-Protocol"), ","), ",") {
		if secret, ok := strings.CutPrefix(strings.TrimSpace(protocol), KeyProtocol); ok && wantsWebSocket(r) {
			return secret, true
		}
	}
	return "", false
}

func (s *server) authenticate(secret string) (keys.Key, error) {
	if strings.HasPrefix(secret, sandbox.TokenPrefix) {
		box, err := s.sandboxes.ByToken(secret)
		if err != nil {
			return keys.Key{}, errorf(CodeUnauthorized, "%v", err)
		}
		return keys.Key{ID: box.ID(), Name: box.Info().Owner, Role: token}, nil
	}
	key, err := s.keys.Authenticate(secret)
	remedy := "ask an operator for one from `amberlab keys create`"
	if key.Exercise != "" {
		remedy = "an exercise's keys end with it; if it has not ended, ask its lead for another"
	}
	switch {
	case err == nil:
		return key, nil
	case secret == "":
		return key, errorf(CodeUnauthorized, "this needs a key (send it as Authorization: Bearer KEY; %s)", remedy)
	case errors.Is(err, keys.ErrExpired):
		return key, errorf(CodeKeyExpired, "%v (%s)", err, remedy)
	case errors.Is(err, keys.ErrUnknown), errors.Is(err, keys.ErrRevoked):
		return key, errorf(CodeUnauthorized, "%v (%s)", err, remedy)
	}
	s.Log.Error("read a key", "error", err)
	return key, errorf(CodeUnavailable, "the key could not be checked (the server's log says why)")
}

// whileUsable returns a context that ends when the key does.
func (s *server) whileUsable(ctx context.Context, secret string) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(recheck):
			}
			if _, err := s.authenticate(secret); err != nil {
				cancel(err)
			}
		}
	}()
	return ctx, cancel
}

// mayControl says whether the caller may act on the request's run, or start its machine.
func (c *call) mayControl() error {
	if c.key.Role == keys.Operator || c.key.Role == keys.Researcher && c.owns(c.run) {
		return nil
	}
	return errorf(CodeForbidden, "only an operator, or the researcher who started run %s, may control it or start its machine (ask one of them)", c.run.ID())
}

// owns goes by the journal's first event. A name in another lab's run is not one of this lab's.
func (c *call) owns(run evidence.Folder) bool {
	first := ""
	_, _ = journal.Walk(run.Path(evidence.JournalFile), func(e event.Event) error { // what cannot be read has no owner
		if e.Kind == event.KindRunStart && e.Run != nil {
			first = e.Run.Owner
		}
		return io.EOF
	})
	return first != "" && first == c.key.Name && (!run.Sealed() || c.lab().SealedHere(run))
}

// find returns the run that a name picks. If live, no run that has ended is `last` while one has not.
func (c *call) find(name string, live bool) (evidence.Folder, error) {
	all, err := evidence.List(c.Home.Runs())
	if err != nil {
		return "", err
	}
	if name != "last" {
		return evidence.Find(all, name)
	}
	for _, mustWork := range []bool{live, false} {
		for _, run := range slices.Backward(all) {
			if (!mustWork || c.Home.Working(run.ID())) && (c.key.Role != keys.Researcher || c.owns(run)) {
				return run, nil
			}
		}
	}
	if c.key.Role == keys.Researcher {
		return "", errorf(CodeNotFound, "%s has started no run, and a researcher's last is their own newest (name a run by its id)", c.key.Name)
	}
	return evidence.Find(nil, name)
}
