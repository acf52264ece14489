// Package datasource is the back end of the Grafana data source: it expands a
// query's macros, runs it on `amberlab serve` or a ClickHouse server, and shapes
// the rows into frames.
//
// Any viewer in Grafana can send it any SQL, so the bounds that count are those
// of the key or of the ClickHouse user. Rows may quote a hostile guest. Grafana
// makes a Datasource for each saved configuration, and calls Dispose on it.
//
// Only the plugin's own binary may link this package, and that binary must stay
// static, since Grafana's image has no glibc.
package datasource

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/grafana/grafana-plugin-sdk-go/backend"
	"github.com/grafana/grafana-plugin-sdk-go/backend/instancemgmt"
	"github.com/grafana/grafana-plugin-sdk-go/data"

	"amberlab/dashboards/grafana/macro"
	"amberlab/monitor/clickhouse"
)

// PluginID is the id in plugin.json.
const PluginID = "amberlab-datasource"

// source runs SQL.
type source interface {
	query(ctx context.Context, sql string) (*clickhouse.Result, error)
	// caveat is what the health check should warn of, if anything.
	caveat() string
	close()
}

// Datasource answers Grafana for one configuration.
type Datasource struct {
	uid     string
	timeout time.Duration
	source  source
	// broken is what is wrong with the configuration. It is kept for the health
	// check, because Grafana shows an error from New only as "plugin error".
	broken error
	tails  tails
}

var (
	_ backend.QueryDataHandler      = (*Datasource)(nil)
	_ backend.CheckHealthHandler    = (*Datasource)(nil)
	_ backend.StreamHandler         = (*Datasource)(nil)
	_ instancemgmt.InstanceDisposer = (*Datasource)(nil)
)

// New makes a Datasource. It connects to nothing yet.
func New(_ context.Context, saved backend.DataSourceInstanceSettings) (instancemgmt.Instance, error) {
	d := &Datasource{uid: saved.UID}
	s, err := readSettings(saved)
	if err == nil {
		d.timeout = s.timeout()
		d.source, err = s.open()
	}
	d.broken = err
	return d, nil
}

// Dispose closes the connections.
func (d *Datasource) Dispose() {
	if d.broken == nil {
		d.source.close()
	}
}

// model is a query as dashboards and alert rules store it. src/types.ts has its twin.
type model struct {
	SQL       string              `json:"sql"`
	Format    string              `json:"format"`
	Live      bool                `json:"live"`
	Variables map[string][]string `json:"variables"`
}

// mistakef makes an error of the query, as against one of the connection.
func mistakef(format string, args ...any) error {
	return &clickhouse.QueryError{Message: fmt.Sprintf(format, args...)}
}

// QueryData answers panels, variables, annotations and alert rules.
func (d *Datasource) QueryData(ctx context.Context, req *backend.QueryDataRequest) (*backend.QueryDataResponse, error) {
	response := backend.NewQueryDataResponse()
	for _, q := range req.Queries {
		frame, err := d.answer(ctx, q, req.Headers[backend.FromAlertHeaderName] == "true")
		var r backend.DataResponse
		if err != nil {
			status := backend.StatusBadGateway
			if _, ok := errors.AsType[*clickhouse.QueryError](err); ok {
				status = backend.StatusBadRequest
			}
			r = backend.ErrDataResponseWithSource(status, backend.ErrorSourceDownstream, err.Error())
		}
		if frame != nil {
			frame.RefID = q.RefID
			r.Frames = data.Frames{frame}
		}
		response.Responses[q.RefID] = r
	}
	return response, nil
}

func (d *Datasource) answer(ctx context.Context, q backend.DataQuery, forAlert bool) (*data.Frame, error) {
	var m model
	if err := json.Unmarshal(q.JSON, &m); err != nil {
		return nil, mistakef("read the query: %v", err)
	}
	if strings.TrimSpace(m.SQL) == "" {
		return nil, mistakef("the query has no SQL")
	}
	if m.Live && !canFollow(m.Format) {
		return nil, mistakef("a query in the format %s cannot be live (use table or logs)", m.Format)
	}
	scope := macro.Scope{From: q.TimeRange.From, To: q.TimeRange.To, Interval: q.Interval, Variables: m.Variables}
	frame, err := d.run(ctx, m, scope)
	if err != nil || !m.Live || forAlert || time.Since(scope.To) > recent {
		return frame, err
	}
	return d.follow(m, scope, frame), nil
}

// run gives a frame with any error after expansion too, so that Grafana's inspector can show the SQL.
func (d *Datasource) run(ctx context.Context, m model, scope macro.Scope) (*data.Frame, error) {
	shape, ok := formats[m.Format]
	if !ok {
		return nil, mistakef("%q is not a format (use table, timeseries, logs, annotations or variable)", m.Format)
	}
	sql, err := macro.Expand(m.SQL, scope)
	if err != nil {
		return nil, mistakef("%v", err)
	}
	frame, err := d.table(ctx, sql)
	if err == nil {
		frame, err = shape(frame)
	}
	if err == nil && m.Live && frame.Rows() > maxTailRows {
		err = mistakef("a live query may give %d rows (add a LIMIT)", maxTailRows)
	}
	if err != nil {
		return data.NewFrame("").SetMeta(&data.FrameMeta{ExecutedQueryString: sql}), err
	}
	frame.Meta.ExecutedQueryString = sql
	if frame.Meta.Type == data.FrameTypeTimeSeriesWide && len(frame.Fields) > 0 && strings.Contains(m.SQL, "$__timeGroup") {
		// With the step, Grafana draws empty buckets as gaps, and bars one bucket wide.
		frame.Fields[0].Config = &data.FieldConfig{Interval: float64(scope.Step().Milliseconds())}
	}
	return frame, nil
}

func (d *Datasource) table(ctx context.Context, sql string) (*data.Frame, error) {
	if d.broken != nil {
		return nil, d.broken
	}
	limited, cancel := context.WithTimeout(ctx, d.timeout)
	defer cancel()
	rows, err := d.source.query(limited, sql)
	if err != nil && limited.Err() != nil && ctx.Err() == nil {
		return nil, fmt.Errorf("no answer within %v (narrow the time range, or raise the data source's timeout)", d.timeout)
	}
	if err != nil {
		return nil, err
	}
	return toFrame(rows)
}

// CheckHealth proves the address, the credentials and the tables with one query.
func (d *Datasource) CheckHealth(ctx context.Context, _ *backend.CheckHealthRequest) (*backend.CheckHealthResult, error) {
	frame, err := d.table(ctx, "SELECT concat('ClickHouse ', version(), ' answers. Runs: ', toString(count()), '.') FROM runs")
	if _, ok := errors.AsType[*clickhouse.QueryError](err); ok {
		err = fmt.Errorf("read the table runs: %w (name the database that amberlab writes to, and let the user read it)", err)
	}
	if err == nil && (frame.Rows() != 1 || len(frame.Fields) != 1) {
		err = errors.New("the answer is not ClickHouse's (check the address)")
	}
	if err != nil {
		return &backend.CheckHealthResult{Status: backend.HealthStatusError, Message: err.Error()}, nil
	}
	message := fmt.Sprint(frame.At(0, 0), " ", d.source.caveat())
	return &backend.CheckHealthResult{Status: backend.HealthStatusOk, Message: strings.TrimSpace(message)}, nil
}
