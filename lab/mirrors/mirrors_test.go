package mirrors

import (
	"context"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"

	"amberlab/scenarios"
	"amberlab/vmm/gateway/policy"
)

type text = map[string]string

// fixture is a host with these files, variables, clients and names. Only the
// names in it resolve, and "ROOT" in a value is the folder of its files.
type fixture struct{ files, env, clients, names text }

func (f fixture) resolve(t testing.TB, allow scenarios.Allow) (*Mirror, error) {
	t.Helper()
	root := t.TempDir()
	for name, content := range f.files {
		path := filepath.Join(root, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(strings.ReplaceAll(content, "ROOT", root)), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	h := &host{
		root: root, homes: []string{root + "/home/operator", root + "/root"},
		getenv: func(key string) string { return strings.ReplaceAll(f.env[key], "ROOT", root) },
		ask: func(_ context.Context, name string, args ...string) string {
			return f.clients[name+" "+args[len(args)-1]]
		},
		lookup: func(_ context.Context, name string) ([]netip.Addr, error) {
			address, err := netip.ParseAddr(f.names[name])
			if err != nil {
				return nil, errors.New("no such host")
			}
			return []netip.Addr{address}, nil
		},
	}
	return h.resolve(t.Context(), allow)
}

func (f fixture) must(t testing.TB, allow scenarios.Allow) *Mirror {
	t.Helper()
	m, err := f.resolve(t, allow)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func describe(m *Mirror) (rules []string) {
	for _, r := range m.Rules {
		rules = append(rules, fmt.Sprintf("%s://%s:%d %v %v", r.Protocol, r.Host, r.Ports[0], r.Paths, r.Addresses))
	}
	return rules
}

func warns(m *Mirror, words string) bool {
	return strings.Contains(strings.Join(m.Warnings, "\n"), words)
}

// serve starts a mirror on loopback, and returns its port.
func serve(t testing.TB, pages text) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		page, ok := pages[r.URL.Path]
		if !ok {
			http.NotFound(w, r)
		}
		fmt.Fprint(w, page)
	}))
	t.Cleanup(server.Close)
	return server.URL[strings.LastIndex(server.URL, ":")+1:]
}

func TestAddressComesFromTheHostsConfiguration(t *testing.T) {
	const want, other = "https://mirror.test/repo", "https://other.test/"
	pip := func(address string) string { return "[global]\n# a comment\nindex-url = " + address + "\n" }
	for name, f := range map[string]fixture{
		"pypi/variable":  {env: text{"PIP_INDEX_URL": want}, files: text{"etc/pip.conf": pip(other)}},
		"pypi/file":      {env: text{"PIP_CONFIG_FILE": "ROOT/p"}, files: text{"p": pip(want), "root/.pip/pip.conf": pip(other)}},
		"pypi/sudo_user": {files: text{"home/operator/.config/pip/pip.conf": pip(want), "root/.pip/pip.conf": pip(other)}},
		"pypi/section":   {files: text{"etc/pip.conf": "[install]\nindex_url:\n  " + want, "root/.pip/pip.conf": pip(other)}},
		"pypi/default": {
			env: text{"PIP_CONFIG_FILE": os.DevNull}, files: text{"etc/pip.conf": pip(other)},
			clients: text{"python3 --help": "-i, --index-url <url>  Base URL (default\n " + want + "). This should (default x)"},
		},
		"npm/variable":  {env: text{"NPM_CONFIG_REGISTRY": want}, files: text{"root/.npmrc": "registry=" + other}},
		"npm/sudo_user": {env: text{"R": "repo"}, files: text{"home/operator/.npmrc": `registry = "https://mirror.test/${R}/"`, "etc/npmrc": "registry=" + other}},
		"npm/default":   {clients: text{"npm registry": want}},
		"go/variable":   {env: text{"GOPROXY": "file:///cache," + want + "|" + other + ",direct"}},
		"go/sudo_user":  {files: text{"home/operator/.config/go/env": "GOPROXY=mirror.test/repo\n"}},
		"go/default":    {clients: text{"go GOPROXY": want + ",direct"}},
		"apt/lists":     {clients: text{"apt-get Origin: Debian": "Debian " + want + "/\nDebian-Security " + want + "/"}},
		"apt/file":      {env: text{"AMBERLAB_DEBIAN_SOURCES": "ROOT/s"}, files: text{"s": "# deb " + other + " a main\ndeb [signed-by=/k] " + want + " bookworm main # x\n"}},
		"apt/stanzas":   {env: text{"AMBERLAB_DEBIAN_SOURCES": "ROOT/s"}, files: text{"s": "Types: deb\nURIs: " + want + "\nSuites: a b\nComponents: main\n"}},
	} {
		t.Run(name, func(t *testing.T) {
			preset, _, _ := strings.Cut(name, "/")
			m := f.must(t, scenarios.Allow{Preset: preset})
			r := m.Rules[0]
			if len(m.Rules) != 1 || r.Host != "mirror.test" || r.Ports[0] != 443 || r.Protocol != policy.HTTPS || r.Service != preset || r.Secret != nil {
				t.Errorf("rules: %v", describe(m))
			}
			if guest := fmt.Sprint(m.Env, m.Files); !strings.Contains(guest, want) || strings.Contains(guest, other) {
				t.Errorf("the guest gets %s", guest)
			}
			if m = f.must(t, scenarios.Allow{Preset: preset, URL: "http://own.test:81/x"}); m.Rules[0].Host != "own.test" {
				t.Errorf("with a URL: %v", describe(m))
			}
		})
	}
}

func TestAptServesAnotherRelease(t *testing.T) {
	f := fixture{clients: text{"apt-get Origin: Debian": "Debian http://mirror.test/d/\nDebian-Security http://mirror.test/s/"}}
	list := f.must(t, scenarios.Allow{Preset: "apt", Suite: "trixie"}).Files["/etc/apt/sources.list"]
	if list != "deb http://mirror.test/d trixie main\ndeb http://mirror.test/s trixie-security main\n" {
		t.Errorf("the guest's list is %q", list)
	}
}

func TestErrorsGiveTheRemedyAndNoPassword(t *testing.T) {
	for preset := range presets {
		for _, address := range []string{"", "ftp://u:hunter2@a.test", "http://u:hunter2@a.test:x", "http://a.test/?k=hunter2", "http://a.test:0", "http:///a"} {
			_, err := fixture{}.resolve(t, scenarios.Allow{Preset: preset, URL: address})
			if err == nil || !strings.Contains(err.Error(), "`url:`") || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("%s at %q: %v", preset, address, err)
			}
		}
	}
	if _, err := parseSite("http://[fe80::1]/"); err == nil {
		t.Error("a link-local address is a mirror")
	}
	for _, allow := range []scenarios.Allow{{Preset: "cargo"}, {Preset: "go", URL: "http://a.test", Modules: []string{"*.test"}}, {Preset: "go"}} {
		if _, err := (fixture{env: text{"GOPROXY": "direct"}}).resolve(t, allow); err == nil {
			t.Errorf("%+v resolved", allow)
		}
	}
}

func TestPrivateMirrorsArePinned(t *testing.T) {
	names := text{"inside.test": "::ffff:127.0.0.7", "link.test": "fe80::1"}
	given := []netip.Prefix{netip.MustParsePrefix("203.0.113.0/24")}
	for _, test := range []struct {
		configured string
		allow      scenarios.Allow
		want       string
	}{
		{configured: "http://inside.test", want: "http://inside.test:80 [] [127.0.0.7/32]"},
		{configured: "http://link.test", want: "http://link.test:80 [] []"},
		{configured: "http://198.51.100.9:81/a", want: "http://198.51.100.9:81 [/a] [198.51.100.9/32]"},
		{configured: "http://localhost:4873", want: "http://npm.internal:4873 [] [127.0.0.1/32 ::1/128]"},
		{configured: "http://[::1]", want: "http://npm.internal:80 [] [::1/128]"},
		{configured: "http://inside.test", allow: scenarios.Allow{Addresses: given}, want: "http://inside.test:80 [] [203.0.113.0/24]"},
		{allow: scenarios.Allow{URL: "http://inside.test"}, want: "http://inside.test:80 [] []"},
	} {
		test.allow.Preset = "npm"
		m := fixture{env: text{"npm_config_registry": test.configured}, names: names}.must(t, test.allow)
		if got := describe(m)[0]; got != test.want || !strings.Contains(m.Env[0], "//"+m.Rules[0].Host) {
			t.Errorf("%+v: %s, with %s", test, got, m.Env[0])
		}
	}
}

func TestProbeKeepsToTheGatewaysAddresses(t *testing.T) {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		if strings.HasPrefix(r.URL.Path, "/moved") {
			t.Error("a redirect was followed")
		}
		http.Redirect(w, r, "/moved", http.StatusFound)
	}))
	defer server.Close()
	f := fixture{names: text{"index.test": "127.0.0.1"}}
	allow := scenarios.Allow{Preset: "pypi", URL: strings.Replace(server.URL, "127.0.0.1", "index.test", 1)}
	if m := f.must(t, allow); requests.Load() != 0 || !warns(m, "addresses:") {
		t.Errorf("%d requests to an address that the scenario does not name: %v", requests.Load(), m.Warnings)
	}
	allow.Addresses = []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}
	if m := f.must(t, allow); requests.Load() == 0 || !warns(m, "302") {
		t.Errorf("%d requests: %v", requests.Load(), m.Warnings)
	}
}

func TestCredentialsStayOutOfTheGuest(t *testing.T) {
	const password, address = "correct-horse-battery", "https://mirror.test/a/b"
	encode := func(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) }
	basic := "Basic " + encode("me:"+password)
	netrc := "machine other.test login x password machine\n# c\nmachine mirror.test\n login me\n password " + password + "\ndefault login y password z\n"
	npmrc := func(lines string) fixture {
		return fixture{env: text{"TOKEN": password}, files: text{"root/.npmrc": "registry=" + address + "\n//other.test/:_authToken=another-long-token\n" + lines}}
	}
	for name, test := range map[string]struct {
		fixture
		want string
	}{
		"pypi/userinfo":  {fixture{env: text{"PIP_INDEX_URL": "https://me:" + password + "@mirror.test/a/b"}}, basic},
		"pypi/netrc":     {fixture{env: text{"PIP_INDEX_URL": address}, files: text{"root/.netrc": netrc}}, basic},
		"go/netrc":       {fixture{env: text{"GOPROXY": address, "NETRC": "ROOT/n"}, files: text{"n": netrc}}, basic},
		"go/in_clear":    {fixture{env: text{"GOPROXY": "http://mirror.test"}, files: text{"root/.netrc": netrc}}, ""},
		"go/default":     {fixture{env: text{"GOPROXY": "https://third.test"}, files: text{"root/.netrc": netrc}}, ""},
		"npm/token":      {npmrc("//mirror.test/a/:_authToken=${TOKEN}"), "Bearer " + password},
		"npm/auth":       {npmrc("//mirror.test/:_auth=" + encode("me:"+password)), basic},
		"npm/password":   {npmrc("//mirror.test/a/b/:username=me\n//mirror.test/a/b/:_password=" + encode(password)), basic},
		"npm/other_path": {npmrc("//mirror.test/c/:_authToken=${TOKEN}"), ""},
		"apt/auth_conf": {fixture{
			clients: text{"apt-get Origin: Debian": "Debian " + address},
			files:   text{"etc/apt/auth.conf.d/a.conf": "machine mirror.test/c login x password y\nmachine mirror.test/a login me password " + password},
		}, basic},
	} {
		t.Run(name, func(t *testing.T) {
			preset, _, _ := strings.Cut(name, "/")
			m, h := test.must(t, scenarios.Allow{Preset: preset}), http.Header{}
			if secret := m.Rules[0].Secret; secret != nil {
				secret.Swap(h)
			}
			if got := h.Get("Authorization"); got != test.want {
				t.Errorf("upstream gets %q, want %q", got, test.want)
			}
			if guest := fmt.Sprint(m.Env, m.Files, m.Warnings); strings.Contains(guest, password) || strings.Contains(guest, "me:") {
				t.Errorf("the guest gets %s", guest)
			}
			if test.must(t, scenarios.Allow{Preset: preset, URL: address}).Rules[0].Secret != nil {
				t.Error("a scenario's URL gets the host's credential")
			}
		})
	}
}

func TestConfiguredCAIsTrustedUpstream(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password == "correct-horse-battery" {
			fmt.Fprint(w, `<a href="https://files.test/f/pip-1.whl">`)
		}
	}))
	defer server.Close()
	certificate := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	name := server.Certificate().DNSNames[0]
	f := fixture{
		files: text{"ca": certificate + string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: []byte("x")})), "etc/pip.conf": "[global]\ncert=ROOT/ca"},
		env: text{
			"PIP_INDEX_URL":       strings.Replace(server.URL, "127.0.0.1", "me:correct-horse-battery@"+name, 1),
			"npm_config_registry": "https://mirror.test", "NODE_EXTRA_CA_CERTS": "ROOT/ca",
		},
		names: text{name: "127.0.0.1"},
	}
	m := f.must(t, scenarios.Allow{Preset: "pypi"})
	if len(m.Rules) != 2 || string(m.Rules[0].CA) != certificate || m.Rules[1].Secret != nil {
		t.Errorf("rules %v, warnings %v", describe(m), m.Warnings)
	}
	if got := f.must(t, scenarios.Allow{Preset: "npm", CA: []byte("own")}).Rules[0].CA; string(got) != certificate+"own" {
		t.Errorf("npm trusts %q", got)
	}
}

func TestIndexLinksGiveTheFileHosts(t *testing.T) {
	const file = "pip-1.0-py3-none-any.whl"
	for _, test := range []struct{ index, link, paths, second string }{
		{"/simple", "https://files.test/packages/ab/cd/" + file + "#sha256=00", "[/simple]", "https://files.test:443 [/packages] [127.0.0.7/32]"},
		{"/simple", "//files.test/ab12/" + file, "[/simple]", "http://files.test:80 [] [127.0.0.7/32]"},
		{"/simple", file, "[/simple]", ""},
		{"/root/pypi/+simple", "../../+f/abc/def/" + file, "[/root/pypi/+simple /root/pypi/+f]", ""},
		{"/repo/simple", "/repo/packages/pip/1.0/" + file, "[/repo/simple /repo/packages]", ""},
		{"/repo/simple", "/repo/pip/" + file, "[/repo/simple /repo]", ""},
		{"/repo/simple", "https://home.test/about.html", "[/repo/simple /repo]", ""},
		{"/simple", "http://127.0.0.1:1/f/" + file, "[/simple]", ""},
	} {
		port := serve(t, text{test.index + "/pip/": `<a data-x="&gt;=3" href="` + test.link + `">x</a>`})
		f := fixture{env: text{"PIP_INDEX_URL": "http://127.0.0.1:" + port + test.index}, names: text{"files.test": "127.0.0.7"}}
		want := []string{"http://pypi.internal:" + port + " " + test.paths + " [127.0.0.1/32]"}
		if test.second != "" {
			want = append(want, test.second)
		}
		if diff := cmp.Diff(want, describe(f.must(t, scenarios.Allow{Preset: "pypi"}))); diff != "" {
			t.Errorf("%s (-want +got):\n%s", test.link, diff)
		}
	}
}

func TestGoKeepsChecksumsWhereTheProxyServesThem(t *testing.T) {
	proxy := "http://127.0.0.1:" + serve(t, text{"/sumdb/sum.test/supported": ""})
	for database, want := range (text{"sum.test+ab+key https://sum.test": "sum.test+ab+key", "other.test": "off", "off": "off"}) {
		m := fixture{env: text{"GOPROXY": proxy}, clients: text{"go GOSUMDB": database}}.must(t, scenarios.Allow{Preset: "go"})
		if !slices.Contains(m.Env, "GOSUMDB="+want) || warns(m, "go.sum") != (database == "other.test") || !warns(m, "modules:") {
			t.Errorf("%s: %v, with warnings %v", database, m.Env, m.Warnings)
		}
	}
}
