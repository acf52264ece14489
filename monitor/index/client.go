package index

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// attempts bounds how often a query is put again to a new indexer, since
	// the query itself may be what kills them.
	attempts = 4
	// startWithin bounds the wait for a socket. Catching up has no bound.
	startWithin = 2 * time.Minute
	retryEvery  = 25 * time.Millisecond
)

// call puts r to the indexer, and makes an error of a reply that is one.
func (c Config) call(ctx context.Context, r request) (reply, error) {
	answer, err := ask(ctx, c, c.stamp(r))
	switch {
	case err != nil:
	case answer.Mistake != "":
		err = &QueryError{Message: answer.Mistake}
	case answer.Refusal != "":
		err = errors.New(answer.Refusal)
	case answer.Failure != "" && c.DSN != "":
		err = fmt.Errorf("update the index: %s", answer.Failure)
	case answer.Failure != "":
		err = fmt.Errorf("update the index: %s (check for free space, or delete %s to rebuild it)", answer.Failure, c.Dir)
	}
	return answer, err
}

func (c Config) stamp(r request) request {
	r.Schema, r.Settings = schemaVersion(migrations), c.digest()
	return r
}

// stop waits until no indexer is running or starting in dir.
func stop(ctx context.Context, dir string) error {
	for {
		if conn, err := dial(dir); err == nil {
			// Its reply is to hang up. The locks below say whether it has gone.
			_, _ = exchange(ctx, conn, request{Stop: true})
		}
		started, err1 := locked(filepath.Join(dir, logName))
		serving, err2 := locked(dir)
		if err := errors.Join(err1, err2); err != nil {
			return fmt.Errorf("stop the indexer: %w", err)
		}
		if !started && !serving {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("stop the indexer: %w", ctx.Err())
		case <-time.After(retryEvery):
		}
	}
}

// ask gets a reply from this indexer or one of its successors.
func ask(ctx context.Context, c Config, r request) (reply, error) {
	var last error
	for attempt := range attempts {
		// An indexer that is on its way out hangs up on all who come meanwhile.
		select {
		case <-time.After(time.Duration(attempt*attempt) * 4 * retryEvery):
		case <-ctx.Done():
			return reply{}, ctx.Err()
		}
		conn, err := connect(ctx, c)
		switch {
		case err == nil:
			answer, err := exchange(ctx, conn, r)
			if err == nil || ctx.Err() != nil {
				return answer, err
			}
			last = fmt.Errorf("the indexer hung up: %w", err)
		case errors.Is(err, errExited):
			last = err
		default:
			return reply{}, err
		}
	}
	log := filepath.Join(c.folder(), logName)
	return reply{}, fmt.Errorf("%w (delete %s to rebuild the index); %s ends:\n%s", last, c.Dir, log, tail(log))
}

var errExited = errors.New("the indexer exited")

// connect starts indexers until one listens or one fails.
func connect(ctx context.Context, c Config) (net.Conn, error) {
	var exited <-chan error // nil unless a process that we started is running
	for deadline := time.After(startWithin); ctx.Err() == nil; {
		conn, err := dial(c.folder())
		if err == nil {
			return conn, nil
		}
		if errors.Is(err, fs.ErrPermission) {
			return nil, fmt.Errorf("reach the indexer: %w (run as the owner of %s)", err, c.Dir)
		}
		if exited == nil {
			if exited, err = launch(c); err != nil {
				return nil, err
			}
		}
		select {
		case err := <-exited:
			if err != nil {
				return nil, fmt.Errorf("%w: %w", errExited, err)
			}
			exited = nil // it gave way to another, which may itself be leaving
			time.Sleep(retryEvery)
		case <-deadline:
			return nil, fmt.Errorf("the indexer did not listen within %v (see %s)", startWithin, filepath.Join(c.folder(), logName))
		case <-ctx.Done():
		case <-time.After(retryEvery):
		}
	}
	return nil, ctx.Err()
}

func dial(dir string) (net.Conn, error) {
	folder, err := os.OpenFile(dir, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	return net.Dial("unix", inside(folder, socketName))
}

// exchange closes conn.
func exchange(ctx context.Context, conn net.Conn, r request) (reply, error) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	var answer reply
	err := gob.NewEncoder(conn).Encode(r)
	if err == nil {
		err = gob.NewDecoder(conn).Decode(&answer)
	}
	if ctx.Err() != nil {
		return reply{}, ctx.Err()
	}
	return answer, err
}
