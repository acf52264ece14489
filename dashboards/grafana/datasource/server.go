package datasource

import (
	"context"
	"net/url"

	"amberlab/monitor/clickhouse"
)

// server queries a ClickHouse server through clickhouse-go, as `amberlab serve` does for a viewer.
type server struct {
	dsn    clickhouse.DSN
	limits clickhouse.Limits
}

func openServer(s settings) (source, error) {
	address := *s.url
	if s.User != "" || s.password != "" {
		address.User = url.UserPassword(s.User, s.password)
	}
	opened := server{clickhouse.DSN(address.String()), clickhouse.ViewerLimits}
	opened.limits.Time = s.timeout()
	return opened, opened.dsn.Check()
}

func (s server) query(ctx context.Context, sql string) (*clickhouse.Result, error) {
	return clickhouse.Select(ctx, s.dsn, clickhouse.Request{SQL: sql}, s.limits)
}

func (server) caveat() string { return "" }

// Each query has a connection of its own.
func (server) close() {}
