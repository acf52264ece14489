package clickhouse

import (
	"context"
	"crypto/tls"
	"net"

	ch "github.com/ClickHouse/clickhouse-go/v2"
)

// meter has a connection call over, and fail, once it has received so many bytes.
// The driver reads a block whole, and one block can be far over any limit.
func meter(o *ch.Options, bytes int, over func()) {
	o.Compression = nil // it would hide the size
	dialer := &net.Dialer{Timeout: o.DialTimeout}
	dial := dialer.DialContext
	if o.TLS != nil {
		dial = (&tls.Dialer{NetDialer: dialer, Config: o.TLS}).DialContext
	}
	o.DialContext = func(ctx context.Context, address string) (net.Conn, error) {
		conn, err := dial(ctx, "tcp", address)
		if err != nil {
			return nil, err
		}
		return &metered{conn, bytes, over}, nil
	}
}

type metered struct {
	net.Conn
	left int
	over func()
}

func (m *metered) Read(into []byte) (int, error) {
	if m.left <= 0 {
		m.over()
		return 0, net.ErrClosed
	}
	n, err := m.Conn.Read(into)
	m.left -= n
	return n, err
}
