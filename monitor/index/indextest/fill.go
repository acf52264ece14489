package indextest

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"amberlab/monitor/index"
)

// Fleet is the size of a made-up fleet.
type Fleet struct {
	// Events is the total, which is rounded down to a multiple of Runs.
	Runs, Events int
	// Span is how far back the runs' starts reach. The default is a day.
	Span time.Duration
}

// seeds is the most runs that Fill writes as journals.
const seeds = 24

// Fill puts a fleet in c's index, which must hold no other run whose id starts
// with "seed-" or "copy-". A few runs are written by WriteRun and indexed as
// usual. ClickHouse makes the others from those, with their own ids, times and
// hosts, and they have empty folders. It returns the runs' ids.
func Fill(t testing.TB, c index.Config, f Fleet) (ids []string) {
	t.Helper()
	each, written := f.Events/f.Runs, min(f.Runs, seeds)
	for i := range written {
		ids = append(ids, fmt.Sprintf("seed-%02d", i))
		WriteRun(t, c.Runs, ids[i], i, each)
	}
	_, err := index.Sync(t.Context(), c)
	must(t, err)

	span := cmp.Or(f.Span, 24*time.Hour)
	// A copy lasts a hundred times as long as it took to write.
	moved := func(column string) string {
		return fmt.Sprintf("fromUnixTimestamp64Nano(start + 100 * (toUnixTimestamp64Nano(%s) - origin), 'UTC') AS %[1]s", column)
	}
	const host = "'host-' || toString(n % 4) AS host"
	var statements []string
	for from, batch := written, max(1, 500_000/each); from < f.Runs; from += batch {
		copies := fmt.Sprintf(`(SELECT toInt64(number) AS n, 'copy-' || leftPad(toString(n), 7, '0') AS copy, id AS seed,
				toUnixTimestamp64Nano(started) AS origin, origin - %d * (%d - n) AS start
			FROM numbers(%d, %d) AS numbers JOIN runs ON id = 'seed-' || leftPad(toString(number %% %d), 2, '0')) AS copies`,
			span.Nanoseconds()/int64(f.Runs), f.Runs, from, min(batch, f.Runs-from), written)
		for table, changes := range map[string]string{
			"events": ", " + moved("ts"), "findings": ", " + moved("ts"), "_verdicts": "",
			"_progress": ", " + host + ", " + moved("started") + ", " + moved("ended") + ", " + moved("last_event") + ", " + moved("indexed"),
		} {
			final := map[string]string{"_progress": "FINAL", "_verdicts": "FINAL"}[table]
			statements = append(statements, fmt.Sprintf(`INSERT INTO %s SELECT t.* REPLACE (copy AS run_id%s)
				FROM (SELECT * FROM %[1]s %[3]s WHERE startsWith(run_id, 'seed-')) AS t JOIN %s ON t.run_id = seed`, table, changes, final, copies))
		}
	}
	statements = append(statements, fmt.Sprintf(`INSERT INTO heartbeats (ts, host, host_id, live_runs, events, lag_seconds, backlog_bytes, failures, error)
		WITH number AS n SELECT now64(9) - intDiv(n, 4) * 10, %s, host, cityHash64(n) %% 5, cityHash64(n, 1) %% 9000,
			1 + cityHash64(n, 2) %% 400 / 1000, cityHash64(n, 3) %% 90000, n %% 997 = 5, if(n %% 997 = 5, 'connection refused', '')
		FROM numbers(%d)`, host, 4*span/(10*time.Second)))
	for i := written; i < f.Runs; i++ {
		id := fmt.Sprintf("copy-%07d", i)
		ids = append(ids, id)
		must(t, os.Mkdir(filepath.Join(c.Runs, id), 0o755))
		if verdicts, _ := readVerdicts(filepath.Join(c.Runs, ids[i%written])); verdicts != nil {
			WriteVerdicts(t, filepath.Join(c.Runs, id), verdicts...)
		}
	}
	must(t, index.Exec(t.Context(), c, statements...))
	return ids
}
