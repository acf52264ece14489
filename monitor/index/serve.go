package index

import (
	"context"
	"encoding/gob"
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
	// drainWithin bounds the wait for cancelled queries on the way out.
	drainWithin = 10 * time.Second
)

// Serve is the indexer. It returns nil at once if another process owns the
// index. Otherwise it returns when ctx ends, on Stop, soon after c.Dir is
// deleted, or after a minute with no client, no new event and no live run.
// It loads the engine, so give it a process of its own that exits afterwards.
func Serve(ctx context.Context, c Config) error {
	if err := serve(ctx, c); err != nil {
		return fmt.Errorf("index %s: %w", c.Runs, err)
	}
	return nil
}

func serve(ctx context.Context, c Config) error {
	if err := makeFolder(c.Dir); err != nil {
		return err
	}
	folder, err := os.Open(c.Dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	if owner, err := tryLock(folder); !owner {
		return err
	}
	library, err := chdb.Load(c.Engine)
	if err != nil {
		return err
	}
	db, err := openEngine(library, folder)
	if err != nil {
		return err
	}
	defer db.close()
	listener, err := listen(folder)
	if err != nil {
		return err
	}

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	s := &server{
		dir: c.Dir, engine: db, stop: stop,
		follower: &follower{dir: c.Runs, store: store{db}, verdicts: verdicts{read: c.Verdicts}},
		waiting:  make(chan chan<- reply),
	}
	s.handlers.Go(func() { s.accept(ctx, listener) })
	s.follow(ctx)

	stop()
	err = listener.Close()
	// The engine cannot be closed, nor the lock let go, under a running query.
	// All that is stored survives a sudden exit.
	defer time.AfterFunc(drainWithin, func() { log.Fatal("exiting under a query that will not stop") }).Stop()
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
	engine   *engine
	follower *follower // used only by follow
	stop     context.CancelFunc
	handlers sync.WaitGroup
	// waiting takes a channel on which to report the next catching up.
	waiting chan chan<- reply

	mu         sync.Mutex
	clients    int
	lastClient time.Time
}

// follow catches up with the journals at each poll and for each query, until
// it is time to exit.
func (s *server) follow(ctx context.Context) {
	started := time.Now()
	poll := time.NewTimer(0)
	defer poll.Stop()
	var failure string
	for {
		var waiters []chan<- reply
		select {
		case <-ctx.Done():
			return
		case <-poll.C:
		case waiter := <-s.waiting:
			waiters = append(waiters, waiter)
		}
		// One pass serves all who asked before it began.
		for more := true; more; {
			select {
			case waiter := <-s.waiting:
				waiters = append(waiters, waiter)
			default:
				more = false
			}
		}

		err := s.follower.catchUp(ctx, len(waiters) > 0)
		if ctx.Err() != nil || s.deleted() {
			return
		}
		report := reply{Warnings: s.follower.warnings()}
		if err != nil {
			if report.Failure = fmt.Sprintf("%.1000s", err); report.Failure != failure {
				log.Print(report.Failure)
			}
		}
		failure = report.Failure
		for _, waiter := range waiters {
			waiter <- report
		}
		if time.Since(started) > idleAfter && s.idle() {
			return
		}
		trimLog(filepath.Join(s.dir, logName))
		poll.Reset(pollEvery)
	}
}

// deleted reports whether the index's folder has been removed or emptied, even
// if another has taken its place.
func (s *server) deleted() bool {
	_, err := os.Stat(filepath.Join(s.dir, socketName))
	return err != nil || !s.engine.storedIn(s.dir)
}

func (s *server) idle() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.clients == 0 && time.Since(s.lastClient) > idleAfter &&
		time.Since(s.follower.lastNews) > idleAfter && !s.follower.live()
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
	if r.Stop || r.Schema > len(migrations) {
		s.stop()
		return
	}
	_ = conn.SetReadDeadline(time.Time{})
	go func() {
		_, _ = conn.Read(make([]byte, 1))
		cancel()
	}()
	if answer := s.answer(ctx, r); ctx.Err() == nil && !s.deleted() {
		_ = conn.SetWriteDeadline(time.Now().Add(clientWithin))
		_ = gob.NewEncoder(conn).Encode(answer)
	}
}

// answer returns nothing of use once ctx has ended.
func (s *server) answer(ctx context.Context, r request) (answer reply) {
	caughtUp := make(chan reply, 1)
	select {
	case s.waiting <- caughtUp:
	case <-ctx.Done():
	}
	select {
	case answer = <-caughtUp:
	case <-ctx.Done():
	}
	if ctx.Err() != nil || answer.Failure != "" {
		return answer
	}
	result, err := s.engine.userQuery(ctx, r.SQL, r.Format)
	if mistake, ok := errors.AsType[*QueryError](err); ok {
		answer.Mistake = mistake.Message
	} else if err != nil {
		answer.Failure = err.Error()
	}
	answer.Result = result
	return answer
}
