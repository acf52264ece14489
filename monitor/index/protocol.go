package index

import "amberlab/monitor/clickhouse"

// A connection carries one request and one reply, both in gob. The client
// cancels by closing it. The indexer closes it without a reply when it is
// exiting, and the client then asks the next one.

type request struct {
	// Stop asks the indexer to exit.
	Stop bool
	// Schema is the client's schema version. An indexer with an older one
	// exits, to make way for one from the client's newer program. So does one
	// whose Settings, a digest, are not the client's.
	Schema   int
	Settings string
	// Hello asks for nothing more than that.
	Hello bool

	// Any other request has the indexer catch up, after Reindex if that is set.
	Reindex, Prune bool
	// Settled asks for the field of that name in the reply.
	Settled bool
	Query   *userQuery
}

// userQuery is SQL that may be wrong, greedy or destructive.
type userQuery struct {
	SQL    string
	Params map[string]string
	Format Format
	Limits clickhouse.Limits
	// Untrusted says that it must not run unless the engine is confined.
	Untrusted bool
}

type reply struct {
	Result   []byte
	Warnings []string
	Settled  []string
	// Held comes with Settled. It counts the runs here whose events this host stores.
	Held int
	// At most one of these is set.
	Mistake string // the SQL's fault
	Refusal string // the host's fault
	Failure string // the index's fault
}
