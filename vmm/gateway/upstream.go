package gateway

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"amberlab/monitor/event"
	"amberlab/vmm/gateway/policy"
)

const (
	dialDeadline = 30 * time.Second
	// maxAddresses of one name are tried, each after a head start for the last.
	maxAddresses = 8
	headStart    = 250 * time.Millisecond
	maxIdle      = 64
)

// upstream makes one phase's connections to the outside.
type upstream struct {
	g     *Gateway
	phase *phase

	mu         sync.Mutex
	transports map[route]*http.Transport
}

// route is what a pool of connections is for.
type route struct {
	rule *policy.Rule
	// h2c is HTTP/2 in the clear, which cannot be negotiated.
	h2c bool
}

// resolve returns the addresses of a host that its rule may reach. The guest's
// choice of address plays no part.
func (u *upstream) resolve(ctx context.Context, rule *policy.Rule, host string) ([]netip.Addr, error) {
	if pinned := rule.Pinned(); pinned != nil {
		return pinned, nil
	}
	if strings.Contains(host, ".") {
		host += "." // so that no search domain of the host's is tried
	}
	found, err := u.g.config.Resolver.LookupNetIP(ctx, "ip", host)
	if err != nil {
		return nil, err
	}
	own, err := net.InterfaceAddrs()
	if err != nil {
		return nil, err
	}
	var usable []netip.Addr
	for _, ip := range found {
		ip = ip.Unmap()
		if rule.Names(ip) || policy.Public(ip) && !slices.ContainsFunc(own, func(a net.Addr) bool { return holds(a, ip) }) {
			usable = append(usable, ip)
		}
	}
	if usable == nil {
		return nil, policy.Refuse(event.CauseAddress, "the name resolves to %s, which is private or the host's own and needs `address:`", found[0].Unmap())
	}
	return usable, nil
}

func holds(own net.Addr, ip netip.Addr) bool {
	n, ok := own.(*net.IPNet)
	return ok && n.IP.Equal(ip.AsSlice())
}

// dial connects to a host. A dial and its connection can outlast the request
// that they were for, so they have a limit of their own.
func (u *upstream) dial(rule *policy.Rule, host string, port uint16) (*outbound, error) {
	if rule.Site != nil {
		return nil, errors.New("a site stands in for this host")
	}
	q := u.g.quota.Load()
	if !q.outbound.TryAcquire(1) {
		u.forget()
		ctx, cancel := context.WithTimeout(u.phase.ctx, time.Second)
		defer cancel()
		if q.outbound.Acquire(ctx, 1) != nil {
			return nil, policy.Refuse(event.CauseLimit, "the limit of %d connections upstream is reached", 2*q.Open)
		}
	}
	release := func() { q.outbound.Release(1) }
	tcp, err := u.connect(rule, host, port)
	var conn *adopted
	if err == nil {
		conn, err = u.phase.adopt(tcp, release)
	}
	if err != nil {
		release()
		return nil, err
	}
	return &outbound{adopted: conn}, nil
}

// connect returns a connection to the first of a host's addresses that answers.
func (u *upstream) connect(rule *policy.Rule, host string, port uint16) (*net.TCPConn, error) {
	ctx, cancel := context.WithTimeout(u.phase.ctx, dialDeadline)
	defer cancel()
	addresses, err := u.resolve(ctx, rule, host)
	if err != nil {
		return nil, err
	}
	addresses = addresses[:min(len(addresses), maxAddresses)]
	won, failed := make(chan *net.TCPConn), make(chan error, len(addresses))
	try := func(to netip.AddrPort) {
		conn, err := new(net.Dialer).DialTCP(ctx, "tcp", netip.AddrPort{}, to)
		if err != nil {
			failed <- err
			return
		}
		select {
		case won <- conn:
		case <-ctx.Done():
			abort(conn)
			failed <- ctx.Err()
		}
	}
	for next, failures := 0, 0; failures < len(addresses); {
		var impatient <-chan time.Time
		if next < len(addresses) {
			go try(netip.AddrPortFrom(addresses[next], port))
			next, impatient = next+1, time.After(headStart)
		}
		select {
		case conn := <-won:
			return conn, nil
		case err = <-failed:
			failures++
		case <-impatient:
		}
	}
	return nil, err
}

// transport returns the pool for a route. It follows no redirect and uses no proxy.
func (u *upstream) transport(r route) *http.Transport {
	u.mu.Lock()
	defer u.mu.Unlock()
	if t := u.transports[r]; t != nil {
		return t
	}
	t := &http.Transport{
		DialContext: func(_ context.Context, _, address string) (net.Conn, error) {
			host, port, err := splitHost(address)
			if err != nil {
				return nil, err
			}
			conn, err := u.dial(r.rule, host, port)
			if err != nil {
				return nil, err
			}
			return conn, nil
		},
		TLSClientConfig: &tls.Config{RootCAs: roots(r.rule)}, TLSHandshakeTimeout: dialDeadline,
		Protocols: new(http.Protocols), HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: 1 << 20},
		DisableCompression: true, MaxResponseHeaderBytes: 2 * maxHeader, ReadBufferSize: 16 << 10,
		MaxIdleConns: maxIdle, MaxIdleConnsPerHost: maxIdle, IdleConnTimeout: time.Minute,
	}
	t.Protocols.SetHTTP1(!r.h2c)
	t.Protocols.SetHTTP2(!r.h2c)
	t.Protocols.SetUnencryptedHTTP2(r.h2c)
	u.transports[r] = t
	return t
}

// roots returns nil for just the host's.
func roots(rule *policy.Rule) *x509.CertPool {
	if len(rule.CA) == 0 {
		return nil
	}
	pool, err := x509.SystemCertPool()
	if err != nil {
		pool = x509.NewCertPool()
	}
	pool.AppendCertsFromPEM(rule.CA)
	return pool
}

// forget closes the idle connections.
func (u *upstream) forget() {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, t := range u.transports {
		t.CloseIdleConnections()
	}
}

// refusalIn returns the refusal behind an error, or nil.
func refusalIn(err error) *policy.Refusal {
	refusal, _ := errors.AsType[*policy.Refusal](err)
	return refusal
}
