// Package indextest gives tests and benchmarks an index, runs to fill it with,
// and ClickHouse servers. A program that imports it can act as the indexer.
package indextest

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"amberlab/monitor/chdb"
	"amberlab/monitor/index"
)

const indexerArgument = "indextest-indexer"

func init() {
	if len(os.Args) != 3 || os.Args[1] != indexerArgument {
		return
	}
	if err := index.Serve(context.Background(), configAt(os.Args[2])); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// Engine is the folder in which `amberlab setup` installed the engine.
func Engine() string {
	return filepath.Join(cmp.Or(os.Getenv("AMBERLAB_HOME"), "/var/lib/amberlab"), "engine")
}

func configAt(home string) index.Config {
	program, _ := os.Executable() // starting it says what is wrong
	return index.Config{
		Runs: filepath.Join(home, "runs"), Dir: filepath.Join(home, "index"), Engine: Engine(),
		Command: []string{program, indexerArgument, home}, Verdicts: readVerdicts,
	}
}

// Config is for an index of the runs in home/runs, whose indexer stops when the
// test ends. Set its DSN to use a server. Its verdicts are those of WriteVerdicts.
// It skips the test under -short.
func Config(t testing.TB, home string) index.Config {
	t.Helper()
	needEngine(t)
	c := configAt(home)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
		defer cancel()
		must(t, index.Stop(ctx, c))
	})
	return c
}

func needEngine(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("needs the ClickHouse engine")
	}
	must(t, chdb.Require(Engine()))
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
