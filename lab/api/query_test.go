//go:build linux

package api_test

import (
	"testing"

	"amberlab/lab/api"
	"amberlab/lab/api/apitest"
	"amberlab/lab/home"
	"amberlab/lab/keys"
	"amberlab/monitor/clickhouse"
	"amberlab/monitor/event"
	"amberlab/monitor/index/indextest"
)

func TestQuery(t *testing.T) {
	h := home.Home(t.TempDir())
	s := apitest.Start(t, api.Options{Home: h, Index: indextest.Config(t, string(h))})
	viewer := as(t, s, s.Keys[keys.Viewer])
	frozenRun(t, h, event.Run{ID: "a"})
	viewer.ask("POST query", api.QueryRequest{SQL: "SELECT 1", Format: "xml"}).refused(api.CodeBadRequest, "unknown format")
	table := got[clickhouse.Result](viewer.ask("POST query", api.QueryRequest{SQL: "SELECT outcome, toUInt64(1) FROM runs WHERE id = {id:String}", Params: map[string]any{"id": "a"}}))
	same(t, "the table", table.Rows, "[[frozen 1]]")
	same(t, "as text", string(viewer.ask("POST query", api.QueryRequest{SQL: "SELECT 1 AS a", Format: "csv-header"}).body), "\"a\"\n1\n")
	for _, format := range []string{"", "tsv"} {
		viewer.ask("POST query", api.QueryRequest{SQL: "DROP TABLE events", Format: format}).refused(api.CodeBadQuery)
		viewer.ask("POST query", api.QueryRequest{SQL: "SELECT * FROM file('" + h.KeyFile() + "', RawBLOB)", Format: format}).refused(api.CodeBadQuery)
	}
}
