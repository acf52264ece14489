package index_test

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	ch "github.com/ClickHouse/clickhouse-go/v2"

	"amberlab/monitor/clickhouse"
	"amberlab/monitor/event"
	"amberlab/monitor/index"
	"amberlab/monitor/index/indextest"
	"amberlab/monitor/journal"
)

func onEachServer(b *testing.B, measure func(b *testing.B, dsn clickhouse.DSN, antique bool)) {
	b.Run("debian-18.16", func(b *testing.B) {
		server := indextest.StartDebian(b)
		index.Antique(b, server.DSN)
		measure(b, server.DSN, true)
	})
	b.Run("bridge-26.7", func(b *testing.B) { measure(b, indextest.Server(b).DSN, false) })
}

func median(all []float64) float64 { return slices.Sorted(slices.Values(all))[len(all)/2] }

// bareRows returns events as the values that clickhouse-go takes, for only the columns that they use.
func bareRows(events []event.Event) (columns []string, rows [][]any) {
	columns, rows = []string{"run_id"}, make([][]any, len(events))
	for i := range rows {
		rows[i] = []any{"bare"}
	}
	for field := range reflect.TypeFor[event.Event]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		used := false
		for i := 0; i < len(events) && !used; i++ {
			used = !reflect.ValueOf(&events[i]).Elem().FieldByIndex(field.Index).IsZero()
		}
		if !used || name == "run" || name == "finding" {
			continue
		}
		columns = append(columns, name)
		for i := range events {
			v := reflect.ValueOf(&events[i]).Elem().FieldByIndex(field.Index)
			value := v.Interface()
			switch typed := value.(type) {
			case event.Kind, event.Source:
				value = v.String()
			case int:
				value = int64(typed)
			case *int:
				if value = (*int64)(nil); typed != nil {
					value = new(int64(*typed))
				}
			case []event.Ancestor:
				tuples := [][]any{}
				for _, a := range typed {
					tuples = append(tuples, []any{a.PID, a.Comm})
				}
				value = tuples
			}
			rows[i] = append(rows[i], value)
		}
	}
	return columns, rows
}

// BenchmarkIngest sets the whole way from a journal to a server against a bare
// batch insert of as many events, from memory, into the same table.
func BenchmarkIngest(b *testing.B) {
	const count, perBatch, rounds = 480_000, 60_000, 3
	source := b.TempDir()
	indextest.WriteRun(b, source, "a", 2, count)
	onEachServer(b, func(b *testing.B, dsn clickhouse.DSN, antique bool) {
		c := indextest.Config(b, b.TempDir())
		c.DSN = dsn
		add := begin(b, c, ".written")
		var events []event.Event
		_, err := journal.Walk(filepath.Join(source, "a", journal.FileName), func(e event.Event) error {
			if antique {
				if e.Ancestry = nil; e.Run != nil {
					e.Run.Labels = nil
				}
			}
			if e.Seq > 1 {
				add(e)
			}
			// The collector would spend more on holding them all than either side does on its work.
			if len(events) < perBatch {
				events = append(events, e)
			}
			return nil
		})
		must(b, err)
		columns, rows := bareRows(events)
		options, err := ch.ParseDSN(string(dsn))
		must(b, err)
		conn, err := ch.Open(options)
		must(b, err)
		defer conn.Close()
		_, err = index.Sync(b.Context(), c)
		must(b, err)
		must(b, index.Stop(b.Context(), c))
		// The indexer's loop runs here, so that both sides have one priority.
		f := index.NewFollower(b, c, nil)
		must(b, f.CatchUp())

		var bare, ours, ratios []float64
		rate := func(insert func()) float64 {
			began := time.Now()
			insert()
			return count / time.Since(began).Seconds()
		}
		for round := range rounds {
			bare = append(bare, rate(func() {
				for range count / perBatch {
					batch, err := conn.PrepareBatch(b.Context(), "INSERT INTO events ("+strings.Join(columns, ", ")+")")
					must(b, err)
					for _, row := range rows {
						if err := batch.Append(row...); err != nil {
							b.Fatal(err)
						}
					}
					must(b, batch.Send())
				}
			}))
			must(b, os.Symlink(".written", filepath.Join(c.Runs, fmt.Sprint("round-", round))))
			ours = append(ours, rate(func() { must(b, f.CatchUp()) }))
			ratios = append(ratios, ours[round]/bare[round])
		}
		if got, want := direct(b, dsn, "SELECT count() FROM events"), fmt.Sprint(2*rounds*count); got != want {
			b.Fatalf("%s events are stored, want %s", got, want)
		}
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(median(bare), "bare-events/s")
		b.ReportMetric(median(ours), "events/s")
		b.ReportMetric(median(ratios), "ingest/bare")
		if median(ratios) < 0.8 {
			b.Errorf("ingest is at %.2f of a bare insert (%.0f and %.0f events a second), and the target is 0.8", median(ratios), median(ours), median(bare))
		}
	})
}

// BenchmarkDelay times how long after it is journalled an event can be queried, by
// someone who does not ask the indexer to catch up.
func BenchmarkDelay(b *testing.B) {
	onEachServer(b, func(b *testing.B, dsn clickhouse.DSN, _ bool) {
		c := indextest.Config(b, b.TempDir())
		c.DSN = dsn
		add := begin(b, c, "a")
		_, err := index.Sync(b.Context(), c)
		must(b, err)
		var delays []float64
		for i := range 15 {
			// Each trial begins just after a poll, which is the worst time.
			began := time.Now()
			add(work(100)...)
			eventually(b, "the events", func() bool { return direct(b, dsn, "SELECT max(seq) FROM events") == fmt.Sprint(101+100*i) })
			delays = append(delays, time.Since(began).Seconds())
		}
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(median(delays), "p50-s")
		b.ReportMetric(slices.Max(delays), "max-s")
		if slices.Max(delays) > 2 {
			b.Errorf("an event took %.2f s, and the target is 2", slices.Max(delays))
		}
	})
}
