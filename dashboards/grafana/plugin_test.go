//go:build linux

package grafana

import (
	"cmp"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/grafana/grafana-plugin-sdk-go/backend"
	"github.com/grafana/grafana-plugin-sdk-go/backend/grpcplugin"
	"github.com/grafana/grafana-plugin-sdk-go/data"
	"github.com/grafana/grafana-plugin-sdk-go/genproto/pluginv2"
	"github.com/hashicorp/go-hclog"
	goplugin "github.com/hashicorp/go-plugin"

	"amberlab/dashboards/grafana/datasource"
	"amberlab/lab/labtest"
)

const bundle = "../../bin/grafana"

func TestMain(m *testing.M) { os.Exit(labtest.Main(m)) }

func readBuilt(tb testing.TB, path ...string) []byte {
	tb.Helper()
	if testing.Short() {
		tb.Skip("needs the built plugin, which -short leaves out")
	}
	content, err := os.ReadFile(filepath.Join(bundle, filepath.Join(path...)))
	if err != nil {
		tb.Fatalf("%v (run `make grafana`, as `make test` does)", err)
	}
	return content
}

// executable finds the back end by Grafana's rule.
func executable(tb testing.TB) string {
	var manifest struct{ ID, Executable string }
	labtest.Check(tb, json.Unmarshal(readBuilt(tb, "plugins", datasource.PluginID, "plugin.json"), &manifest))
	return filepath.Join(bundle, "plugins", manifest.ID, manifest.Executable+"_"+runtime.GOOS+"_"+runtime.GOARCH)
}

// plugin is the built back end, as Grafana's server holds it.
type plugin struct {
	data        pluginv2.DataClient
	diagnostics pluginv2.DiagnosticsClient
	stream      pluginv2.StreamClient
	saved       int64
}

func startPlugin(tb testing.TB) *plugin {
	tb.Helper()
	command := exec.Command(executable(tb))
	command.Env = []string{"GF_VERSION=13.2.3"}
	client := goplugin.NewClient(&goplugin.ClientConfig{
		Cmd: command, SkipHostEnv: true, Logger: hclog.NewNullLogger(), AllowedProtocols: []goplugin.Protocol{goplugin.ProtocolGRPC},
		HandshakeConfig: goplugin.HandshakeConfig{
			ProtocolVersion: grpcplugin.ProtocolVersion, MagicCookieKey: grpcplugin.MagicCookieKey, MagicCookieValue: grpcplugin.MagicCookieValue,
		},
		VersionedPlugins: map[int]goplugin.PluginSet{grpcplugin.ProtocolVersion: {
			"data": &grpcplugin.DataGRPCPlugin{}, "diagnostics": &grpcplugin.DiagnosticsGRPCPlugin{}, "stream": &grpcplugin.StreamGRPCPlugin{},
		}},
	})
	tb.Cleanup(client.Kill)
	rpc, err := client.Client()
	labtest.Check(tb, err)
	dispense := func(name string) any {
		service, err := rpc.Dispense(name)
		labtest.Check(tb, err)
		return service
	}
	return &plugin{
		data: dispense("data").(pluginv2.DataClient), diagnostics: dispense("diagnostics").(pluginv2.DiagnosticsClient),
		stream: dispense("stream").(pluginv2.StreamClient),
	}
}

// settings is what the config editor saves.
type settings struct {
	JSONData       map[string]any    `yaml:"jsonData"`
	SecureJSONData map[string]string `yaml:"secureJsonData"`
}

// source is a data source that has been saved in Grafana.
type source struct {
	*plugin
	context *pluginv2.PluginContext
}

func (p *plugin) save(tb testing.TB, s settings) source {
	encoded, err := json.Marshal(s.JSONData)
	labtest.Check(tb, err)
	p.saved++
	return source{p, &pluginv2.PluginContext{
		OrgId: 1, PluginId: datasource.PluginID,
		DataSourceInstanceSettings: &pluginv2.DataSourceInstanceSettings{
			Id:  p.saved, //nolint:staticcheck // Grafana still sends it, and the SDK tells instances apart by it
			Uid: "amberlab", JsonData: encoded, DecryptedSecureJsonData: s.SecureJSONData,
		},
	}}
}

func (s source) health(tb testing.TB) (ok bool, message string) {
	tb.Helper()
	r, err := s.diagnostics.CheckHealth(tb.Context(), &pluginv2.CheckHealthRequest{PluginContext: s.context})
	labtest.Check(tb, err)
	return r.GetStatus() == pluginv2.CheckHealthResponse_OK, r.GetMessage()
}

// query is what the query editor saves, and what Grafana sends with it.
type query struct {
	SQL       string              `json:"sql"`
	Format    string              `json:"format"`
	Live      bool                `json:"live"`
	Variables map[string][]string `json:"variables"`

	during   backend.TimeRange
	interval time.Duration
	alert    bool
}

// try may be called from any goroutine.
func (s source) try(tb testing.TB, q query) backend.DataResponse {
	encoded, _ := json.Marshal(q)
	request := &pluginv2.QueryDataRequest{PluginContext: s.context, Queries: []*pluginv2.DataQuery{{
		RefId: "A", Json: encoded, IntervalMS: cmp.Or(q.interval, time.Second).Milliseconds(),
		TimeRange: backend.ToProto().TimeRange(cmp.Or(q.during, recorded)),
	}}}
	if q.alert {
		request.Headers = map[string]string{backend.FromAlertHeaderName: "true"}
	}
	raw, err := s.data.QueryData(tb.Context(), request)
	if err != nil {
		return backend.DataResponse{Error: err}
	}
	response, err := backend.FromProto().QueryDataResponse(raw)
	if err != nil {
		return backend.DataResponse{Error: err}
	}
	return response.Responses["A"]
}

func (s source) frame(tb testing.TB, q query) *data.Frame {
	tb.Helper()
	r := s.try(tb, q)
	if r.Error != nil || len(r.Frames) != 1 {
		tb.Fatalf("%s\ngave %d frames: %v", q.SQL, len(r.Frames), r.Error)
	}
	return r.Frames[0]
}
