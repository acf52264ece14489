// Package alerts tells receivers of findings and of the ends of runs, by signed
// webhook or in Slack's form.
//
// Delivery is at least once, with an id that stays the same. Each receiver has
// its own queue and goroutine, and none is ever waited for. A receiver's URL and
// secrets reach no log, error or stored file. What a guest wrote is data in a
// webhook, and is made inert for Slack.
package alerts

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"path/filepath"
	"sync"
	"time"

	"amberlab/lab/feed"
	"amberlab/lab/home"
	"amberlab/monitor/event"
)

// DefaultFile is where a home's alerts are configured, unless another file is named.
func DefaultFile(h home.Home) string { return filepath.Join(string(h), "alerts.yaml") }

// Options describe a Service.
type Options struct {
	Home home.Home
	// File is the alerts file. If it is empty, DefaultFile is used as soon as it exists.
	File string
	// Also, if not nil, sees every event, so that the journals are read only once.
	Also feed.Visit
	Log  *slog.Logger

	// tick is the time between looks at the journals, and the unit of other waits.
	tick time.Duration
}

// ConfigError marks a fault in the alerts file.
type ConfigError struct{ error }

// Service follows a home's runs, and its alerts file. The caller closes it.
type Service struct {
	o          Options
	dispatcher *dispatcher
	feed       *feed.Feed
	// complaints holds the last error of each job, so that none is logged twice in a row.
	complaints map[string]string
	close      func() error
}

// Start fails if the alerts file is at fault. Once it has started, a fault there leaves the old receivers in place.
func Start(o Options) (*Service, error) {
	o.tick = cmp.Or(o.tick, 200*time.Millisecond)
	s := &Service{o: o, dispatcher: newDispatcher(o.Home, o.Log), complaints: map[string]string{}}
	s.dispatcher.firstRetry = 5 * o.tick
	err := s.reload()
	s.feed = feed.New(o.Home, s.dispatcher.state.Feed)
	if err != nil {
		return nil, errors.Join(err, s.dispatcher.close(s.feed))
	}
	s.save() // from here on a crash loses nothing
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { s.run(ctx) })
	s.close = sync.OnceValue(func() error {
		stop()
		running.Wait()
		ctx, cancel := context.WithTimeout(context.Background(), 15*o.tick)
		defer cancel()
		for more := true; more && ctx.Err() == nil; {
			more = s.poll()
		}
		s.dispatcher.drain(ctx)
		return s.dispatcher.close(s.feed)
	})
	return s, nil
}

// Stats returns the counts of each receiver.
func (s *Service) Stats() []Stats { return s.dispatcher.stats() }

// Close sends what it can in a few seconds, and stores the rest. It may be called again.
func (s *Service) Close() error { return s.close() }

func (s *Service) run(ctx context.Context) {
	for loaded := time.Now(); ctx.Err() == nil; {
		if time.Since(loaded) > 10*s.o.tick {
			s.complain("the receivers stay as they were", s.reload())
			loaded = time.Now()
		}
		if !s.poll() {
			sleep(ctx, s.o.tick, nil)
		}
	}
}

func (s *Service) poll() (more bool) {
	more, err := s.feed.Poll(func(run *event.Run, e *event.Event) {
		if s.o.Also != nil {
			s.o.Also(run, e)
		}
		s.dispatcher.take(run, e)
	})
	s.complain("a journal cannot be followed", err)
	s.save()
	return more
}

func (s *Service) save() { s.complain("sending goes on from memory", s.dispatcher.save(s.feed)) }

func (s *Service) reload() error {
	config, err := Load(cmp.Or(s.o.File, DefaultFile(s.o.Home)))
	switch {
	case errors.Is(err, fs.ErrNotExist) && s.o.File == "" && s.dispatcher.digest == "":
		return nil
	case err != nil:
		return ConfigError{err}
	}
	return s.dispatcher.configure(config)
}

func (s *Service) complain(job string, err error) {
	var text string
	if err != nil {
		text = event.Printable(err.Error())
	}
	if text != "" && text != s.complaints[job] {
		s.o.Log.Warn("alerts: "+job, "error", text)
	}
	s.complaints[job] = text
}
