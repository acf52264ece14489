package index

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"amberlab/monitor/clickhouse"
)

// keepEvery must be well under idleAfter.
const keepEvery = 5 * time.Second

// Keep has an indexer running until ctx ends, and starts another if it dies.
// Failures are left for Query and Select to report.
func Keep(ctx context.Context, c Config) {
	for {
		_ = Start(c)
		select {
		case <-ctx.Done():
			return
		case <-time.After(keepEvery):
		}
	}
}

// Sync stores every event that is in a journal. It returns the runs whose
// folders the index has no more use for.
func Sync(ctx context.Context, c Config) (settled []string, err error) {
	if err := c.refresh(); err != nil {
		return nil, err
	}
	answer, err := c.call(ctx, request{Settled: true})
	c.warn(answer.Warnings)
	return answer.Settled, err
}

// Reindex stores every run of this home anew from its journal, and returns how
// many it then holds. On a server, the host's runs whose folders are gone stay unless
// prune is set, and the runs of other hosts always do.
func Reindex(ctx context.Context, c Config, prune bool) (runs int, err error) {
	if err := c.refresh(); err != nil {
		return 0, err
	}
	if c.DSN == "" {
		// Deleting the data is quicker than emptying the tables, and mends more.
		err := alone(ctx, c, func(folder *os.File) error { return os.RemoveAll(inside(folder, dataName)) })
		if err != nil {
			return 0, fmt.Errorf("delete the index: %w", err)
		}
	}
	answer, err := c.call(ctx, request{Reindex: c.DSN != "", Prune: prune, Settled: true})
	c.warn(answer.Warnings)
	return answer.Held, err
}

// Exec stops the indexer and runs statements in its place, with its rights. It is
// for making fixtures, and must never be given a user's SQL.
func Exec(ctx context.Context, c Config, statements ...string) error {
	if err := c.refresh(); err != nil {
		return err
	}
	return alone(ctx, c, func(folder *os.File) error {
		s, closer, err := c.openStore(ctx, folder)
		if err != nil {
			return err
		}
		defer closer.Close()
		if err := migrate(ctx, s.db, migrations); err != nil {
			return err
		}
		for _, statement := range statements {
			if err := s.db.Exec(ctx, statement); err != nil {
				return err
			}
		}
		return nil
	})
}

// alone calls job with the indexer's folder, while no indexer has it.
func alone(ctx context.Context, c Config, job func(folder *os.File) error) error {
	if err := makeFolder(c.folder()); err != nil {
		return err
	}
	folder, err := os.Open(c.folder())
	if err != nil {
		return err
	}
	defer folder.Close()
	for {
		if err := stop(ctx, c.folder()); err != nil {
			return err
		}
		if owner, err := tryLock(folder); err != nil {
			return err
		} else if owner {
			return job(folder)
		}
	}
}

// Stop asks the home's indexers to exit, and waits until none is running or
// starting. A Query that is under way starts another.
func Stop(ctx context.Context, c Config) error {
	return errors.Join(stop(ctx, c.Dir), stop(ctx, filepath.Join(c.Dir, serverName)))
}

// openStore does not reach for a server yet, so that an indexer can start in an outage.
func (c Config) openStore(ctx context.Context, folder *os.File) (s store, closer io.Closer, err error) {
	if s.host, err = c.host(); err != nil {
		return s, nil, err
	}
	if s.shared = c.DSN != ""; s.shared {
		writer, err := clickhouse.NewWriter(c.DSN, s.host.ID)
		s.db = writer
		return s, writer, err
	}
	e, err := openEngine(ctx, c.Engine, folder)
	s.db = e
	return s, e, err
}
