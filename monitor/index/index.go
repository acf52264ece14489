// Package index keeps the journals of all runs in ClickHouse tables, and runs
// SQL on them.
//
// Runs write only journals. One indexer process (Serve), started on demand by
// Start or Query, follows the journals into the embedded engine or a server. It
// listens on a Unix socket that only its user can open. Nothing that happens to
// the indexer or the server can touch a run.
//
// Each event of each journal is stored exactly once, however the indexer or the
// server ends. A damaged journal is indexed up to the damage, and every Query
// warns of it. An embedded index mirrors the runs folder: a run whose folder is
// removed leaves it, and one that is deleted or cannot be opened is rebuilt. A
// server keeps a run until it is too old, and no host touches another's runs.
//
// The names of the tables and views that do not start with _, and of their
// columns, are a promise to users: add to them, never rename. Results, warnings
// and errors can quote a hostile guest, so escape them before they reach a terminal.
package index

import (
	"io"
	"path/filepath"

	"amberlab/monitor/clickhouse"
)

// Config says where things are. All users of one index must agree on the paths.
type Config struct {
	// Runs holds a folder for each run, named by its id. It is only read.
	Runs string
	// Dir is the index's own folder, made on demand.
	Dir string
	// Engine is the folder that chdb.Install filled.
	Engine string
	// Command is the argv of a process that calls Serve with this Config, and
	// that prints the error and exits with a status other than 0 if it fails.
	Command []string
	// Verdicts, if not nil, gives Serve the checked verdicts in a run's folder, oldest first.
	Verdicts func(folder string) ([]Verdict, error)
	// Warnings, if not nil, gets a line from Query for each journal that could
	// not be indexed in full.
	Warnings io.Writer
	Settings
	// LoadSettings, if not nil, gives the Settings anew for each call, so that a
	// long-lived process agrees with the commands that start after it.
	LoadSettings func() (Settings, error)
}

// refresh applies LoadSettings.
func (c *Config) refresh() (err error) {
	if c.LoadSettings != nil {
		c.Settings, err = c.LoadSettings()
	}
	return err
}

// folder is the indexer's. A home can have one indexer for each kind of store.
func (c Config) folder() string {
	if c.DSN != "" {
		return filepath.Join(c.Dir, serverName)
	}
	return c.Dir
}

// QueryError is ClickHouse's or the index's objection to a user's SQL: it is
// wrong, is not read-only, or asks for more than a limit allows.
type QueryError = clickhouse.QueryError

// Names in Config.Dir.
const (
	socketName = "socket"
	logName    = "indexer.log"
	dataName   = "data"
	serverName = "server"
	// caughtUpName is empty. Its time of modification is when the last good pass began.
	caughtUpName = "caught-up"
)
