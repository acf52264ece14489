package index

import (
	"context"
	"fmt"
	"regexp"
	"testing"

	"amberlab/monitor/clickhouse"
)

// Antique makes the tables on a server of version 18, which the migrations cannot.
// It takes the columns and keys from the schema, and swaps the types that are newer.
// Labels and ancestry cannot be stored there.
func Antique(t testing.TB, dsn clickhouse.DSN) {
	t.Helper()
	statements := []string{fmt.Sprint("CREATE TABLE _schema ENGINE = TinyLog AS SELECT ", schemaVersion(migrations), " AS version")}
	for _, step := range migrations {
		for _, sql := range step {
			for _, swap := range [][2]string{
				{`(?s),\s*INDEX .*?\n\t\) ENGINE`, ") ENGINE"}, {`(?s) (SETTINGS|TTL) .*| CODEC\([^)]*\)`, ""}, {`COLUMN IF NOT EXISTS`, "COLUMN"},
				{`LowCardinality\(String\)|Map\(String, String\)`, "String"}, {`DateTime64\(9, 'UTC'\)`, "DateTime"}, {`Bool`, "UInt8"},
				{`ancestry .*`, ""},
			} {
				sql = regexp.MustCompile(swap[0]).ReplaceAllString(sql, swap[1])
			}
			statements = append(statements, sql)
		}
	}
	w, err := clickhouse.NewWriter(dsn, "antique")
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()
	for _, sql := range statements {
		if err := w.Exec(context.Background(), sql); err != nil {
			t.Fatal(err)
		}
	}
}

// Follower is an indexer's loop, for a test that takes each step itself.
type Follower struct{ f *follower }

// NewFollower calls before ahead of each statement, with its text or an insert's table.
func NewFollower(t testing.TB, c Config, before func(what string)) Follower {
	t.Helper()
	s, closer, err := c.openStore(t.Context(), nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = closer.Close() })
	if before != nil {
		s.db = tapped{s.db, func(what string, _ int, do func() error) error {
			before(what)
			return do()
		}}
	}
	return Follower{&follower{dir: c.Runs, store: s}}
}

func (f Follower) CatchUp() error { return f.f.catchUp(context.Background(), true) }

// Claim leaves what a failure just after claiming a run does.
func (f Follower) Claim(id string) error {
	_, err := f.f.store.claim(context.Background(), []string{id}, progress{}, map[string]bool{})
	return err
}

// WriteOld writes sealed runs that are so many days old.
func WriteOld(t *testing.T, runs string, days map[string]int) {
	for id, age := range days {
		(&lab{Config{Runs: runs}, t}).old(id, age)
	}
}
