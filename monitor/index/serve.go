package index

import (
	"context"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"amberlab/monitor/chdb"
)

// Variables, so that tests need not wait.
var (
	// pollEvery is also what bounds the rate of inserts, and so of new parts.
	pollEvery = time.Second
	idleAfter = time.Minute
)

const (
	// liveFor is how long after its last event a run without an end keeps the
	// indexer up. A crashed run must not keep it for ever.
	liveFor = 10 * time.Minute
	// clientWithin bounds sending a request and taking a reply.
	clientWithin = time.Minute
	// patientAfter is the number of failures in a row after which polls are five times rarer.
	patientAfter = 30
)

// Serve is the indexer. It returns nil at once if another process owns the
// index. Otherwise it returns when ctx ends, on Stop, soon after c.Dir is
// deleted, or after a minute with no client, no new event and no live run.
// It outlasts any outage of a server, since events may be waiting for it.
func Serve(ctx context.Context, c Config) error {
	if handed := os.Getenv(settingsVariable); handed != "" {
		c.Settings = Settings{}
		if err := json.Unmarshal([]byte(handed), &c.Settings); err != nil {
			return fmt.Errorf("read %s: %w (unset it)", settingsVariable, err)
		}
	} else if err := c.refresh(); err != nil {
		return err
	}
	if err := serve(ctx, c); err != nil {
		return fmt.Errorf("index %s: %w", c.Runs, err)
	}
	return nil
}

func serve(ctx context.Context, c Config) error {
	if err := errors.Join(makeFolder(c.Dir), makeFolder(c.folder())); err != nil {
		return err
	}
	folder, err := os.Open(c.folder())
	if err != nil {
		return err
	}
	defer folder.Close()
	if owner, err := tryLock(folder); !owner {
		return err
	}
	if err := makeCaughtUp(inside(folder, caughtUpName)); err != nil {
		return err
	}
	store, closer, err := c.openStore(ctx, folder)
	if err != nil {
		return err
	}
	defer closer.Close()
	listener, err := listen(folder)
	if err != nil {
		return err
	}

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	s := &server{
		dir: c.folder(), folder: folder, settings: c.digest(), stop: stop,
		follower: &follower{dir: c.Runs, store: store, verdicts: c.Verdicts, retention: c.retention()},
		waiting:  make(chan waiter),
	}
	if s.engine, _ = store.db.(*engine); s.engine != nil {
		// All that is stored survives this, and no statement can hold up the exit.
		context.AfterFunc(ctx, s.engine.Kill)
	}
	s.handlers.Go(func() { s.accept(ctx, listener) })
	s.follow(ctx)

	stop()
	err = listener.Close()
	s.handlers.Wait()
	return err
}

func listen(folder *os.File) (net.Listener, error) {
	path := inside(folder, socketName)
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	// With the folder private, nobody can connect before the socket's mode is set.
	if err := folder.Chmod(0o700); err != nil {
		return nil, err
	}
	listener, err := net.Listen("unix", path)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

type server struct {
	dir      string
	folder   *os.File
	settings string    // a digest
	engine   *engine   // nil with a server
	follower *follower // used only by follow
	stop     context.CancelFunc
	handlers sync.WaitGroup
	waiting  chan waiter
	// answering is read-locked while a query is under way.
	answering sync.RWMutex

	mu         sync.Mutex
	clients    int
	lastClient time.Time
}

// waiter is a request, and where to report the next catching up.
type waiter struct {
	request
	report chan reply
}

// follow catches up with the journals at each poll and for each query, until
// it is time to exit.
func (s *server) follow(ctx context.Context) {
	started := time.Now()
	poll := time.NewTimer(0)
	defer poll.Stop()
	var failure string
	for failures := 0; ; {
		var waiters []waiter
		select {
		case <-ctx.Done():
			return
		case <-poll.C:
		case w := <-s.waiting:
			waiters = append(waiters, w)
		}
		// One pass serves all who asked before it began.
		for more := true; more; {
			select {
			case w := <-s.waiting:
				waiters = append(waiters, w)
			default:
				more = false
			}
		}

		began := time.Now()
		err := s.pass(ctx, waiters)
		if s.engine != nil {
			s.engine.discardIfDamaged(s.folder, err)
		}
		if ctx.Err() != nil || s.deleted() || s.engineGone() {
			return
		}
		report := reply{Warnings: s.follower.warnings()}
		if err == nil {
			failures = 0
		} else if failures, report.Failure = failures+1, s.follower.health.failed(err); report.Failure != failure {
			log.Print(report.Failure)
		}
		failure = report.Failure
		for _, w := range waiters {
			if report.Settled = nil; w.Settled {
				report.Settled, report.Held = s.follower.settled(), s.follower.held()
			}
			w.report <- report
		}
		if time.Since(started) > idleAfter && s.idle() && (err == nil || s.engine != nil) {
			return
		}
		trimLog(filepath.Join(s.dir, logName))
		if failures > patientAfter {
			poll.Reset(5 * pollEvery)
		} else {
			poll.Reset(max(pollEvery/4, pollEvery-time.Since(began)))
		}
	}
}

func (s *server) pass(ctx context.Context, waiters []waiter) error {
	for _, w := range waiters {
		if w.Reindex {
			if err := s.follower.reindex(ctx, w.Prune); err != nil {
				return err
			}
		}
	}
	began := time.Now()
	if err := s.follower.catchUp(ctx, len(waiters) > 0); err != nil {
		return err
	}
	_ = os.Chtimes(inside(s.folder, caughtUpName), began, began) // without it, Lag errs on the high side
	return s.follower.beat(ctx)
}

// deleted reports whether the index's folder has been removed or emptied, even
// if another has taken its place.
func (s *server) deleted() bool {
	ours, err1 := os.Stat(inside(s.folder, socketName))
	there, err2 := os.Stat(filepath.Join(s.dir, socketName))
	return err1 != nil || err2 != nil || !os.SameFile(ours, there) || s.engine != nil && !s.engine.storedIn(s.dir)
}

// engineGone reports whether the embedded engine has ended. It first lets the
// query that was to blame, if any, be told so.
func (s *server) engineGone() bool {
	if s.engine == nil {
		return false
	}
	select {
	case <-s.engine.Exited():
		s.answering.Lock()
		defer s.answering.Unlock()
		return true
	default:
		return false
	}
}

func (s *server) idle() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.clients == 0 && time.Since(s.lastClient) > idleAfter &&
		time.Since(s.follower.lastNews) > idleAfter && s.follower.live() == 0
}

func (s *server) countClient(change int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.clients += change
	s.lastClient = time.Now()
}

func (s *server) accept(ctx context.Context, listener net.Listener) {
	defer s.stop()
	for {
		conn, err := listener.Accept()
		if err != nil {
			if ctx.Err() == nil {
				log.Print(err)
			}
			return
		}
		s.countClient(+1)
		s.handlers.Go(func() {
			defer s.countClient(-1)
			s.handle(ctx, conn)
		})
	}
}

func (s *server) handle(ctx context.Context, conn net.Conn) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { conn.Close() })

	// Errors on conn mean that the client has gone, so there is nobody to tell.
	var r request
	_ = conn.SetReadDeadline(time.Now().Add(clientWithin))
	if gob.NewDecoder(io.LimitReader(conn, 2*maxSQL)).Decode(&r) != nil {
		return
	}
	if r.Stop || r.Schema > schemaVersion(migrations) || r.Settings != s.settings {
		s.stop()
		return
	}
	_ = conn.SetReadDeadline(time.Time{})
	go func() {
		_, _ = conn.Read(make([]byte, 1))
		cancel()
	}()
	var answer reply
	if !r.Hello {
		answer = s.catchUp(ctx, r)
	}
	if r.Query != nil && s.engine != nil && answer.Failure == "" && ctx.Err() == nil {
		s.answering.RLock()
		defer s.answering.RUnlock()
		if !s.query(ctx, r.Query, &answer) {
			return
		}
	}
	if ctx.Err() == nil && !s.deleted() {
		_ = conn.SetWriteDeadline(time.Now().Add(clientWithin))
		_ = gob.NewEncoder(conn).Encode(answer)
	}
}

// catchUp returns nothing of use once ctx has ended.
func (s *server) catchUp(ctx context.Context, r request) (answer reply) {
	w := waiter{r, make(chan reply, 1)}
	select {
	case s.waiting <- w:
	case <-ctx.Done():
	}
	select {
	case answer = <-w.report:
	case <-ctx.Done():
	}
	return answer
}

// query fills in answer, or returns false if the next indexer should be asked.
func (s *server) query(ctx context.Context, q *userQuery, answer *reply) bool {
	if q.Untrusted && s.engine.Unconfined != nil {
		answer.Refusal = "run the query: SQL from others needs a confined engine: " + s.engine.Unconfined.Error()
		return true
	}
	var err error
	answer.Result, err = s.engine.userQuery(ctx, q)
	if mistake, ok := errors.AsType[*QueryError](err); ok {
		answer.Mistake = mistake.Message
	} else if err != nil {
		answer.Failure = err.Error()
	}
	return !errors.Is(err, chdb.ErrGone)
}
