//go:build linux

package api

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/netutil"

	"amberlab/lab/admission"
	"amberlab/lab/exercise"
	"amberlab/lab/home"
	"amberlab/lab/keys"
	"amberlab/lab/run"
	"amberlab/lab/sandbox"
	"amberlab/monitor/index"
	"amberlab/replay/evidence"
)

// These stand in for zeros in Options.
const (
	DefaultRuns   = 4
	DefaultCopies = 4
)

const (
	// maxConnections leaves the runs their file descriptors.
	maxConnections = 4096
	maxHeaders     = 32 << 10
	// stallLimit is how long a client may take over its headers, or over one write of the server's.
	stallLimit = 30 * time.Second
	// farewell is how long requests have to end, once the last run is sealed.
	farewell = 3 * time.Second
)

// Options describe a server. All but Home and Index may be left out.
type Options struct {
	Home  home.Home
	Index index.Config
	// Policy bounds the scenarios that are sent.
	Policy *admission.Policy
	// Runs and Copies are how many runs, and how many machines for terminals and
	// examinations, the server may have at once.
	Runs, Copies int
	// Builds is how many templates it may be building at once.
	Builds int
	// Sandboxes is how many may be running at once, and Run starts their runs, as in sandbox.Options.
	Sandboxes int
	// SandboxMemory is sandbox.Options.Memory.
	SandboxMemory int64
	Run           func(context.Context, run.Options) (*evidence.Result, error)
	// Warm is as in sandbox.Options.
	Warm map[string]int
	// Front wraps the whole server, for another API to its sandboxes. It checks its own keys.
	Front func(host *sandbox.Host, next http.Handler) http.Handler
	TLS   *tls.Config
	Log   *slog.Logger
	// Exercise is the one whose players it serves.
	Exercise *exercise.Exercise
	// Metrics is served at /metrics, to any key.
	Metrics http.Handler
	// Console is served at every path outside the API, with no key, so it must hold no data.
	Console http.Handler
	// Observe is told of each request that has ended. Its route is a pattern such
	// as "GET /api/v1/runs/{id}", or empty for one that is not in the table.
	Observe func(route string, status int, took time.Duration)
}

type server struct {
	Options
	keys    keys.Store
	catalog *catalog
	board   *board
	// life ends when the server is told to stop, and ending is closed once its machines have gone.
	life   context.Context
	ending chan struct{}

	runs, copies *slots
	builds       *slots
	jobs         jobs
	sandboxes    *sandbox.Host
	// stops has a context.CancelCauseFunc for each of the server's own runs, by id.
	stops sync.Map
	// shares has a *share for each key's name.
	shares sync.Map
}

// Serve answers on the listener, and closes it. When ctx ends it stops and seals
// the runs that it started, and only then returns.
func Serve(ctx context.Context, listener net.Listener, o Options) error {
	life, stop := context.WithCancel(ctx)
	defer stop()
	o.Policy, o.Log = cmp.Or(o.Policy, admission.Default()), cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	s := &server{
		Options: o, keys: keys.Of(o.Home), catalog: &catalog{home: o.Home}, board: newBoard(o.Home), life: life, ending: make(chan struct{}),
		runs:   &slots{most: cmp.Or(o.Runs, DefaultRuns), what: "runs", flag: "--max-runs"},
		copies: &slots{most: cmp.Or(o.Copies, DefaultCopies), what: "copies of frozen machines", flag: "--max-copies"},
		builds: &slots{most: cmp.Or(o.Builds, DefaultBuilds), what: "builds", flag: "--max-builds"},
	}
	var err error
	if s.sandboxes, err = sandbox.Open(sandbox.Options{Home: o.Home, Policy: o.Policy, Most: o.Sandboxes, Memory: o.SandboxMemory, Log: o.Log, Run: o.Run, Warm: o.Warm}); err != nil {
		return errors.Join(err, listener.Close())
	}
	handler := s.handler()
	if o.Front != nil {
		handler = o.Front(s.sandboxes, handler)
	}
	requests, hangUp := context.WithCancelCause(context.WithoutCancel(ctx))
	web := &http.Server{
		Handler: handler, TLSConfig: o.TLS, BaseContext: func(net.Listener) context.Context { return requests },
		ReadHeaderTimeout: stallLimit, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: maxHeaders,
		ErrorLog: slog.NewLogLogger(o.Log.Handler(), slog.LevelWarn),
	}
	var background sync.WaitGroup
	background.Go(func() { s.board.follow(s.ending, o.Log) })
	background.Go(func() {
		defer stop()
		if listener = netutil.LimitListener(listener, maxConnections); o.TLS != nil {
			err = web.ServeTLS(listener, "", "")
		} else {
			err = web.Serve(listener)
		}
	})

	// It goes on answering meanwhile, so that clients see their runs end.
	<-life.Done()
	s.sandboxes.Close()
	s.runs.drain()
	s.copies.drain()
	s.builds.drain()
	close(s.ending)
	patience, cancel := context.WithTimeout(requests, farewell)
	defer cancel()
	_ = web.Shutdown(patience) // the rest are cut off below
	hangUp(errStopping)
	_ = web.Close()
	if background.Wait(); errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}

func (s *server) handler() http.Handler {
	mux, methods := http.NewServeMux(), map[string][]string{}
	for _, r := range routes {
		mux.Handle(r.pattern(), s.serve(r))
		methods[r.path] = append(methods[r.path], r.method)
	}
	for path, allowed := range methods {
		mux.Handle(path, s.serve(route{roles: keys.Roles, handle: func(c *call) error {
			c.w.Header().Set("Allow", strings.Join(allowed, ", "))
			return errorf(CodeMethodNotAllowed, "%s does not take %s (use %s)", path, c.r.Method, strings.Join(allowed, " or "))
		}}))
	}
	unknown := s.serve(route{roles: keys.Roles, handle: func(*call) error {
		return errorf(CodeNotFound, "there is no such route (%s/openapi.yaml lists them)", Prefix)
	}})
	mux.Handle("/api/", unknown)
	if s.Console == nil {
		mux.Handle("/", unknown)
	} else {
		mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
			// These need no key, so no one may hold them open.
			control, deadline := http.NewResponseController(w), time.Now().Add(uploadLimit)
			_, _ = control.SetReadDeadline(deadline), control.SetWriteDeadline(deadline)
			s.Console.ServeHTTP(w, r)
		})
	}
	return mux
}
