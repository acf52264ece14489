package index

import (
	"context"
	"fmt"
	"os"
	"time"

	"amberlab/monitor/clickhouse"
)

const heartbeatEvery = 10 * time.Second

type heartbeatRow struct {
	Time     time.Time `json:"ts"`
	Host     string    `json:"host"`
	HostID   string    `json:"host_id"`
	LiveRuns uint32    `json:"live_runs"`
	Events   uint64    `json:"events"`
	Lag      float64   `json:"lag_seconds"`
	Backlog  uint64    `json:"backlog_bytes"`
	Damaged  uint32    `json:"damaged"`
	Failures uint32    `json:"failures"`
	Error    string    `json:"error"`
}

// health is what has happened since the last heartbeat.
type health struct {
	heartbeatRow
	last time.Time
}

func (h *health) stored(b *batch) {
	if h.Events += uint64(b.events.Len()); !b.oldest.IsZero() {
		h.Lag = max(h.Lag, time.Since(b.oldest).Seconds())
	}
}

// failed counts a failure, and returns it in short.
func (h *health) failed(err error) string {
	h.Failures++
	h.Error = fmt.Sprintf("%.1000s", err)
	return h.Error
}

// beat stores a heartbeat if one is due. Call it after a catchUp that succeeded.
func (f *follower) beat(ctx context.Context) error {
	if time.Since(f.health.last) < heartbeatEvery {
		return nil
	}
	row := f.health.heartbeatRow
	row.Time, row.Host, row.HostID, row.LiveRuns = time.Now(), f.store.host.Name, f.store.host.ID, uint32(f.live())
	for _, r := range f.open {
		if r.problem != nil {
			row.Damaged++
		} else if info, err := os.Stat(r.journal()); err == nil && r.admitted {
			row.Backlog += uint64(max(0, info.Size()-r.Position.Offset))
		}
	}
	// Whatever becomes of it, nothing is counted twice.
	f.health = health{last: row.Time}
	rows := clickhouse.NewRows[heartbeatRow]("heartbeats")
	rows.Add(&row)
	return f.store.db.Insert(ctx, &rows.Block)
}
