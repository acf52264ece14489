//go:build linux

// Package apitest starts a real server, in the test's own process, with a key for each role.
package apitest

import (
	"context"
	"net"
	"net/http"
	"sync"
	"testing"

	"amberlab/lab/api"
	"amberlab/lab/home"
	"amberlab/lab/keys"
	"amberlab/lab/labtest"
	"amberlab/lab/sandbox"
)

// Server is stopped when its test ends.
type Server struct {
	// URL is such as http://127.0.0.1:40000.
	URL  string
	Home home.Home
	// Keys has a secret for each role. Each key's name is its role.
	Keys map[keys.Role]string
	// Host has its sandboxes.
	Host *sandbox.Host
	// Stop does what SIGTERM does, and waits. It may be called again.
	Stop func()

	tb testing.TB
}

// Start serves o.Home, which by default is empty and can start no machine. For
// machines give labtest.Home, and for SQL give o.Index from indextest.Config.
func Start(tb testing.TB, o api.Options) *Server {
	tb.Helper()
	if o.Home == "" {
		o.Home = home.Home(tb.TempDir())
	}
	labtest.Check(tb, o.Home.Create())
	labtest.Loopback(tb)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	labtest.Check(tb, err)
	s := &Server{URL: "http://" + listener.Addr().String(), Home: o.Home, Keys: map[keys.Role]string{}, tb: tb}
	if o.TLS != nil {
		s.URL = "https://" + listener.Addr().String()
	}
	for _, role := range keys.Roles {
		s.Keys[role] = s.NewKey(keys.Key{Role: role, Name: string(role)})
	}
	ctx, cancel := context.WithCancel(context.Background())
	ended, opened, front := make(chan error), make(chan *sandbox.Host, 1), o.Front
	o.Front = func(host *sandbox.Host, next http.Handler) http.Handler {
		if opened <- host; front != nil {
			return front(host, next)
		}
		return next
	}
	go func() { ended <- api.Serve(ctx, listener, o) }()
	select {
	case s.Host = <-opened:
	case err := <-ended:
		tb.Fatalf("serve: %v", err)
	}
	s.Stop = sync.OnceFunc(func() {
		cancel()
		if err := <-ended; err != nil {
			tb.Errorf("serve: %v", err)
		}
	})
	tb.Cleanup(s.Stop)
	return s
}

// NewKey makes another key, and returns its secret.
func (s *Server) NewKey(k keys.Key) string {
	s.tb.Helper()
	_, secret, err := keys.Of(s.Home).Create(k)
	labtest.Check(s.tb, err)
	return secret
}
