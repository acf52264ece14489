// Package index keeps the journals of all runs in ClickHouse tables, and runs
// SQL on them.
//
// Runs write only journals. One indexer process (Serve), started on demand by
// Start or Query, follows the journals and owns the embedded engine behind a
// Unix socket that only its user can open. Nothing that happens to the indexer
// can touch a run.
//
// The index mirrors the runs folder. Each event of each journal is stored
// exactly once, however the indexer ends; a run whose folder is removed leaves
// the index; and an index that is deleted or cannot be opened is rebuilt. A
// damaged journal is indexed up to the damage, and every Query warns of it.
//
// The names of the tables events, findings, runs and verdicts, and of their
// columns, are a promise to users: add to them, never rename. Results, warnings
// and errors can quote a hostile guest, so escape them before they reach a terminal.
package index

import "io"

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
}

// QueryError is ClickHouse's or the index's objection to a user's SQL: it is
// wrong, is not read-only, or asks for more than a limit allows.
type QueryError struct {
	Message string
}

func (e *QueryError) Error() string { return e.Message }

// Names in Config.Dir.
const (
	socketName = "socket"
	logName    = "indexer.log"
	dataName   = "data"
)
