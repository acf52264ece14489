package index_test

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"amberlab/monitor/clickhouse"
	"amberlab/monitor/index"
	"amberlab/monitor/index/indextest"
)

func as(user string, dsn clickhouse.DSN) clickhouse.DSN {
	return clickhouse.DSN(strings.Replace(string(dsn), "//amberlab:", "//"+user+":", 1))
}

// TestModernServer takes the real schema through clickhouse-go to the real engine.
func TestModernServer(t *testing.T) {
	t.Parallel()
	settings := indextest.Server(t)
	host := func(t *testing.T) index.Config {
		c := indextest.Config(t, t.TempDir())
		c.Settings = settings
		return c
	}
	c := host(t)
	t.Run("views", func(t *testing.T) { checkViews(t, c) })
	t.Run("select", func(t *testing.T) { checkSelect(t, c) })
	t.Run("fleet", func(t *testing.T) { checkFleet(t, c) })

	t.Run("answers_as_the_embedded_engine_does", func(t *testing.T) {
		here, there := indextest.Config(t, t.TempDir()), host(t)
		index.WriteEveryField(t, here.Runs, "hard")
		must(t, os.CopyFS(there.Runs, os.DirFS(here.Runs)))
		const scalars = "SELECT 1.5 AS f, -1 AS i, 'é' AS s, NULL::Nullable(Int8) AS n, [toDate('2026-01-02')] AS d, toDecimal32(1.25, 2) AS x, 1e21 AS big"
		for sql, formats := range map[string][]index.Format{
			"SELECT * FROM events WHERE run_id = 'hard' ORDER BY seq":            {index.FormatTSVHeader, index.FormatCSVHeader},
			"SELECT * FROM findings WHERE run_id = 'hard'":                       {index.FormatTSV},
			"SELECT * EXCEPT (host_id, indexed) FROM runs WHERE run_id = 'hard'": {index.FormatTSV, index.FormatCSV},
			"SELECT seq, ts, uid FROM events WHERE run_id = 'hard' ORDER BY 1":   {index.FormatJSON},
			"SELECT seq FROM events WHERE 0":                                     {index.FormatJSON, index.FormatTSVHeader, index.FormatTable},
			scalars:                                                              {index.FormatTSV, index.FormatCSV, index.FormatJSON, index.FormatTable},
		} {
			for _, format := range formats {
				var want, got strings.Builder
				must(t, errors.Join(index.Query(t.Context(), here, sql, format, &want), index.Query(t.Context(), there, sql, format, &got)))
				if got.String() != want.String() {
					t.Errorf("%s as %s\n got %.1500q\nwant %.1500q", sql, format, &got, &want)
				}
			}
		}
	})

	decoy := indextest.Listen(t, func(net.Conn) { t.Error("a query reached the decoy") })
	t.Run("holds_a_viewer_to_limits", func(t *testing.T) {
		try := func(user, sql string) error {
			c := c
			c.ReadDSN = as(user, c.DSN)
			_, err := index.Select(t.Context(), c, clickhouse.Request{SQL: sql})
			return err
		}
		for _, user := range []string{"reader", "plain"} {
			for sql, want := range map[string]string{
				"SELECT 1 SETTINGS max_memory_usage = 0":                  "cannot change settings",
				"FROM (SELECT 1 SETTINGS readonly = 0) SELECT *":          "cannot change settings",
				"SELECT file('/config.xml')":                              "host's files",
				"SELECT arrayMap({f:Identifier}, ['/config.xml'])":        "cannot be an Identifier",
				"DESCRIBE url('http://" + decoy + "')":                    "table function url",
				"SELECT * FROM executable('x', LineAsString, 'a String')": "table function executable",
				"SELECT (": "Syntax error",
				"SELECT `fi\\x6ce` /* ' */ ('\\'', '/config.xml')":                          "host's files",
				"DESCRIBE format(TSV, 'b Int8, a String ALIAS file(''/config.xml'')', '1')": "table function format",
				"WITH 1 AS a INSERT INTO events (seq) SELECT a":                             "readonly",
				"SELECT * FROM file('config.xml', LineAsString)":                            "host's files",
				"/* SELECT */ SYSTEM STOP MERGES":                                           "read-only",
				"SELECT throwIf(format('{}!', 'a') = 'a!', 'scalar ran')":                   "FUNCTION_THROW_IF",
				"SELECT throwIf(getSetting('max_execution_time') = 30, 'on')":               "on",
			} {
				if mistake, ok := errors.AsType[*index.QueryError](try(user, sql)); !ok || !strings.Contains(mistake.Message, want) || strings.Contains(mistake.Message, "formatQuery") {
					t.Errorf("%s, as %s = %v, want a refusal with %q", sql, user, mistake, want)
				}
			}
		}
		for user, want := range map[string]string{"lax": "readonly = 2", "amberlab": "--read-dsn"} {
			if err := try(user, "SELECT 1"); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("as %s: %v, want an error with %q", user, err, want)
			}
		}
	})

	// Neither the scalar function file nor executable is here: grants do not refuse them first.
	t.Run("grants_hold_without_the_text_check", func(t *testing.T) {
		for _, sql := range []string{
			"DESCRIBE file('config.xml', LineAsString)", "DESCRIBE url('http://' || '" + decoy + "')", "DESCRIBE remote('" + decoy + "', system.one)",
			"SELECT * FROM (SELECT * FROM file('config.xml', LineAsString) SETTINGS readonly = 0)",
			"SELECT * FROM (SELECT * FROM url('http://" + decoy + "', LineAsString) SETTINGS readonly = 0)",
		} {
			// The owner's SQL is not screened.
			_, err := clickhouse.Select(t.Context(), c.ReadDSN, clickhouse.Request{SQL: sql}, clickhouse.OwnerLimits)
			if err == nil || !strings.Contains(err.Error(), "ACCESS_DENIED") {
				t.Errorf("%s = %v", sql, err)
			}
		}
	})

	t.Run("hosts_leave_each_other_alone", func(t *testing.T) {
		a, b := host(t), host(t)
		const held = "SELECT run_id, sum(events) FROM event_counts WHERE run_id LIKE 'x-%' GROUP BY 1 ORDER BY 1"
		indextest.WriteRun(t, a.Runs, "x-both", 0, 30)
		expect(t, a, held, "x-both|30")
		must(t, os.CopyFS(b.Runs, os.DirFS(a.Runs))) // as by a bundle
		indextest.WriteRun(t, a.Runs, "x-a", 3, 20)
		indextest.WriteRun(t, b.Runs, "x-b", 3, 40)
		for _, c := range []index.Config{a, b} {
			if settled, err := index.Sync(t.Context(), c); len(settled) != 2 {
				t.Errorf("Sync = %q, %v", settled, err)
			}
		}
		const all = "x-a|20\nx-b|40\nx-both|30"
		expect(t, b, held, all)
		expect(t, b, "SELECT count(), uniqExact(host_id) FROM runs WHERE id LIKE 'x-%'", "3|2")
		expect(t, b, "SELECT run_id FROM verdicts WHERE run_id LIKE 'x-%' ORDER BY 1", "x-a\nx-b\nx-both")

		must(t, os.RemoveAll(filepath.Join(b.Runs, "x-b")))
		must(t, os.RemoveAll(filepath.Join(b.Runs, "x-both")))
		_, err := index.Reindex(t.Context(), b, false)
		must(t, err)
		expect(t, b, held, all)
		_, err = index.Reindex(t.Context(), b, true)
		must(t, err)
		expect(t, b, held, "x-a|20\nx-both|30")

		must(t, index.Exec(t.Context(), a, "ALTER TABLE events UPDATE detail = 'stale' WHERE run_id = 'x-a'"))
		if runs, err := index.Reindex(t.Context(), a, false); runs != 2 {
			t.Errorf("Reindex = %d, %v", runs, err)
		}
		expect(t, a, held, "x-a|20\nx-both|30")
		expect(t, a, "SELECT count() FROM events WHERE detail = 'stale'", "0")
		expect(t, a, "SELECT run_id FROM verdicts WHERE run_id LIKE 'x-%' ORDER BY 1", "x-a\nx-both")
	})

	t.Run("two_hosts_race_for_one_run", func(t *testing.T) {
		a, b := host(t), host(t)
		indextest.WriteRun(t, a.Runs, "raced", 1, 25)
		must(t, os.CopyFS(b.Runs, os.DirFS(a.Runs)))
		// The second does all its work after the first has looked, and before it has claimed.
		raced := false
		must(t, index.NewFollower(t, a, func(what string) {
			if what == "_progress" && !raced {
				raced = true
				if err := index.NewFollower(t, b, nil).CatchUp(); err != nil {
					t.Error(err)
				}
			}
		}).CatchUp())
		expect(t, c, "SELECT (SELECT count() FROM events WHERE run_id = 'raced'), count() FROM _progress FINAL WHERE run_id = 'raced'", "25|1")
	})

	t.Run("two_hosts_fail_after_claiming_one_run", func(t *testing.T) {
		a, b := host(t), host(t)
		indextest.WriteRun(t, a.Runs, "claimed", 1, 25)
		must(t, os.CopyFS(b.Runs, os.DirFS(a.Runs)))
		first, second := index.NewFollower(t, a, nil), index.NewFollower(t, b, nil)
		must(t, errors.Join(first.Claim("claimed"), second.Claim("claimed"), first.CatchUp(), second.CatchUp(), first.CatchUp()))
		expect(t, c, "SELECT (SELECT count() FROM events WHERE run_id = 'claimed'), count() FROM _progress FINAL WHERE run_id = 'claimed'", "25|1")
	})

	t.Run("retention_takes_only_its_own_hosts_runs", func(t *testing.T) {
		a, b := host(t), host(t)
		index.WriteOld(t, a.Runs, map[string]int{"aged-here": 40, "aged-gone": 40, "aged-little": 20})
		index.WriteOld(t, b.Runs, map[string]int{"aged-elsewhere": 40})
		must(t, errors.Join(index.NewFollower(t, a, nil).CatchUp(), index.NewFollower(t, b, nil).CatchUp()))
		must(t, os.RemoveAll(filepath.Join(a.Runs, "aged-gone")))
		a.RetentionDays = 30
		for _, table := range []string{"events", "runs"} {
			expect(t, a, "SELECT DISTINCT run_id FROM "+table+" WHERE run_id LIKE 'aged-%' ORDER BY 1", "aged-elsewhere\naged-little")
		}
	})
}
