//go:build linux

package grafana

import (
	"debug/buildinfo"
	"debug/elf"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"amberlab/dashboards/grafana/datasource"
	"amberlab/dashboards/grafana/macro"
	"amberlab/lab/labtest"
)

func TestOnlyThePluginLinksTheSDKAndItIsStatic(t *testing.T) {
	for program, want := range map[string]bool{executable(t): true, amberlab: false} {
		info, err := buildinfo.ReadFile(program)
		labtest.Check(t, err)
		if strings.Contains(info.String(), "github.com/grafana/") != want {
			t.Errorf("%s links the SDK: %v", program, !want)
		}
	}
	file, err := elf.Open(executable(t))
	labtest.Check(t, err)
	defer file.Close()
	if file.Section(".interp") != nil {
		t.Error("the plugin is dynamic, so it cannot start in Grafana's image")
	}
}

func TestTheEditorAndTheManualListEveryMacro(t *testing.T) {
	for _, path := range []string{"src/SqlEditor.tsx", "../../docs/grafana.md"} {
		text, err := os.ReadFile(path)
		labtest.Check(t, err)
		for _, usage := range macro.Usages() {
			if name, _, _ := strings.Cut(usage, "("); !strings.Contains(string(text), name) {
				t.Errorf("%s lacks %s", path, name)
			}
		}
	}
}

// provisioned is the data source that Grafana makes of the provisioning file in this environment.
func provisioned(tb testing.TB, environment map[string]string) settings {
	var file struct {
		Datasources []struct {
			Type, UID string
			settings  `yaml:",inline"`
		}
	}
	labtest.Check(tb, yaml.Unmarshal(readBuilt(tb, "provisioning/datasources/amberlab.yaml"), &file))
	saved := file.Datasources[0]
	if saved.Type != datasource.PluginID || saved.UID != "amberlab" {
		tb.Fatalf("the data source is %s, of type %s", saved.UID, saved.Type)
	}
	lookUp := func(name string) string { return environment[name] }
	for key, value := range saved.JSONData {
		saved.JSONData[key] = os.Expand(value.(string), lookUp)
	}
	for key, value := range saved.SecureJSONData {
		saved.SecureJSONData[key] = os.Expand(value, lookUp)
	}
	return saved.settings
}

func alertQuery(t *testing.T) query {
	var file struct {
		Groups []struct {
			Rules []struct {
				Data []struct {
					Source string `yaml:"datasourceUid"`
					Model  map[string]any
				}
			}
		}
	}
	labtest.Check(t, yaml.Unmarshal(readBuilt(t, "provisioning/alerting/amberlab.yaml"), &file))
	first := file.Groups[0].Rules[0].Data[0]
	if first.Source != "amberlab" {
		t.Errorf("the rule asks the data source %s", first.Source)
	}
	encoded, err := json.Marshal(first.Model)
	labtest.Check(t, err)
	q := query{alert: true}
	labtest.Check(t, json.Unmarshal(encoded, &q))
	return q
}

func TestComposeIsClosedByDefault(t *testing.T) {
	var file struct {
		Services map[string]struct {
			Ports, Volumes []string
			Environment    map[string]string
		}
	}
	labtest.Check(t, yaml.Unmarshal(readBuilt(t, "compose.yaml"), &file))
	required := regexp.MustCompile(`^\$\{(\w+):\?.*\}$`)
	secrets := string(readBuilt(t, ".env"))
	for name, service := range file.Services {
		for _, port := range service.Ports {
			if !strings.HasPrefix(port, "127.0.0.1:") {
				t.Errorf("%s opens %s beyond loopback", name, port)
			}
		}
		for key, value := range service.Environment {
			if m := required.FindStringSubmatch(value); strings.Contains(key, "PASSWORD") && (m == nil || !strings.Contains(secrets, m[1]+"=")) {
				t.Errorf("%s has %s: %s, which is not required of .env", name, key, value)
			}
		}
		for _, volume := range service.Volumes {
			if path, _, _ := strings.Cut(volume, ":"); strings.HasPrefix(path, ".") {
				if _, err := os.Stat(filepath.Join(bundle, path)); err != nil || !strings.HasSuffix(volume, ":ro") {
					t.Errorf("%s mounts %s: %v", name, volume, err)
				}
			}
		}
	}
	grafana := file.Services["grafana"].Environment
	if got := grafana["GF_PLUGINS_ALLOW_LOADING_UNSIGNED_PLUGINS"]; got != datasource.PluginID {
		t.Errorf("Grafana may load %q unsigned", got)
	}
	if s := provisioned(t, grafana); s.JSONData["source"] != "clickhouse" || s.JSONData["user"] != "grafana" || !strings.Contains(s.SecureJSONData["password"], "READER") {
		t.Errorf("Grafana is provisioned with %v", s)
	}
}
