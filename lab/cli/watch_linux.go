package cli

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"amberlab/classifiers"
	"amberlab/lab/alerts"
	"amberlab/lab/api"
	"amberlab/lab/metrics"
	"amberlab/lab/run"
	"amberlab/monitor/event"
	"amberlab/monitor/index"
)

// reclaimEvery is how soon a run whose supervisor died gets its end, and so its alert.
const reclaimEvery = 2 * time.Second

// watch starts a server's alerts, and gives it its metrics. Call stop once the
// server has ended, so that the ends of its runs are still sent.
func (a *app) watch(o *api.Options, alertsFile string) (stop func() error, err error) {
	pack, err := classifiers.Pack()
	if err != nil {
		return nil, err
	}
	actions := map[string]event.Action{}
	for _, id := range pack.IDs() {
		actions[id], _ = pack.Action(id)
	}
	var service *alerts.Service
	m := metrics.New(actions, metrics.Probes{
		Alerts: func() []alerts.Stats { return service.Stats() },
		LiveRuns: func() (float64, error) {
			live, err := run.Live(a.home)
			return float64(len(live)), err
		},
		FreeBytes: func() (float64, error) {
			free, err := a.home.Free()
			return float64(free), err
		},
		IndexLagSeconds: func() (float64, error) {
			lag, err := index.Lag(o.Index)
			return lag.Seconds(), err
		},
	})
	o.Metrics, o.Observe = m.Handler(), m.Observe
	service, err = alerts.Start(alerts.Options{Home: a.home, File: alertsFile, Also: m.Take, Log: o.Log})
	if _, bad := errors.AsType[alerts.ConfigError](err); bad {
		return nil, badInput{err}
	} else if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var reclaiming sync.WaitGroup
	reclaiming.Go(func() { a.keepReclaiming(ctx, o.Log) })
	return func() error {
		cancel()
		reclaiming.Wait()
		return service.Close()
	}, nil
}

func (a *app) keepReclaiming(ctx context.Context, log *slog.Logger) {
	for wait := reclaimEvery; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		wait = reclaimEvery
		if err := run.Reclaim(ctx, a.home); err != nil && ctx.Err() == nil {
			log.Warn("a dead process's work cannot be reclaimed", "error", err)
			wait = time.Minute
		}
	}
}
