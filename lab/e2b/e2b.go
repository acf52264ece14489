//go:build linux

// Package e2b answers the official E2B SDKs with the sandboxes of a sandbox.Host.
//
// It stands in front of the HTTP API, at the same address, and does its own
// authentication: a key for the control plane, which is REST, and a sandbox's token
// for the data plane, which is Connect RPC, /files, the code interpreter and ports.
//
// All that must outlast a pause, a fork or a restart is kept in the sandbox's labels
// and its processes' tags. What comes from a guest is hostile, and is only passed on.
package e2b

import (
	"cmp"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"amberlab/lab/sandbox"
)

// The SDKs name a service of the sandbox by its port. The server answers these two itself.
const (
	envdPort        = 49983
	interpreterPort = 49999
)

const (
	idHeader      = "E2b-Sandbox-Id"
	portHeader    = "E2b-Sandbox-Port"
	keyHeader     = "X-Api-Key"
	tokenHeader   = "X-Access-Token"
	trafficHeader = "E2b-Traffic-Access-Token"
)

// The most bytes in a body, or in one message of a stream.
const (
	orderBody   = 1 << 20
	commandBody = 4 << 20
	inputBody   = 32 << 20
	fileBody    = 1 << 30
)

// route says who may ask what.
type route struct {
	// pattern is a ServeMux's, and port is zero for the control plane.
	pattern string
	port    int
	admit   func(*call) error
	body    int64
	handle  func(*call) error
}

// routes is a function because handlers and the table refer to each other.
func routes() []route {
	reader, starter, owner := (*call).admitReader, (*call).admitStarter, (*call).admitOwner
	token, traffic := (*call).admitToken, (*call).admitTraffic
	all := []route{
		{"POST /v2/sandboxes", 0, starter, orderBody, (*call).create},
		{"POST /sandboxes", 0, starter, orderBody, (*call).create},
		{"GET /v2/sandboxes", 0, reader, 0, (*call).list},
		{"GET /sandboxes/{id}", 0, reader, 0, (*call).show},
		{"DELETE /sandboxes/{id}", 0, owner, 0, (*call).kill},
		{"POST /v2/sandboxes/{id}/connect", 0, owner, orderBody, (*call).connect},
		{"POST /sandboxes/{id}/connect", 0, owner, orderBody, (*call).connect},
		{"POST /sandboxes/{id}/timeout", 0, owner, orderBody, (*call).setTimeout},
		{"POST /sandboxes/{id}/pause", 0, owner, orderBody, (*call).pause},
		{"POST /sandboxes/{id}/fork", 0, owner, orderBody, (*call).fork},
		{"PUT /sandboxes/{id}/network", 0, owner, orderBody, (*call).setNetwork},

		{"GET /health", envdPort, token, 0, (*call).health},
		{"GET /files", envdPort, (*call).admitSigned, 0, (*call).download},
		{"POST /files", envdPort, (*call).admitSigned, fileBody, (*call).upload},

		unary("/process.Process/List", commandBody, (*call).listProcesses),
		streaming("/process.Process/Start", (*call).start),
		streaming("/process.Process/Connect", (*call).attach),
		unary("/process.Process/Update", commandBody, (*call).resize),
		unary("/process.Process/SendInput", inputBody, (*call).sendInput),
		receiving("/process.Process/StreamInput", (*call).streamInput),
		unary("/process.Process/CloseStdin", commandBody, (*call).closeStdin),
		unary("/process.Process/SendSignal", commandBody, (*call).sendSignal),

		unary("/filesystem.Filesystem/Stat", orderBody, (*call).stat),
		unary("/filesystem.Filesystem/ListDir", orderBody, (*call).listDir),
		unary("/filesystem.Filesystem/MakeDir", orderBody, (*call).makeDir),
		unary("/filesystem.Filesystem/Move", orderBody, (*call).move),
		unary("/filesystem.Filesystem/Remove", orderBody, (*call).remove),
		streaming("/filesystem.Filesystem/WatchDir", (*call).watchDir),
		unary("/filesystem.Filesystem/CreateWatcher", orderBody, (*call).createWatcher),
		unary("/filesystem.Filesystem/GetWatcherEvents", orderBody, (*call).watcherEvents),
		unary("/filesystem.Filesystem/RemoveWatcher", orderBody, (*call).removeWatcher),

		{"POST /execute", interpreterPort, token, commandBody, (*call).execute},
		// For these, the SDKs send only the traffic token.
		{"GET /contexts", interpreterPort, traffic, 0, (*call).listContexts},
		{"POST /contexts", interpreterPort, traffic, orderBody, (*call).createContext},
		{"POST /contexts/{context}/restart", interpreterPort, traffic, 0, (*call).restartContext},
		{"DELETE /contexts/{context}", interpreterPort, traffic, 0, (*call).removeContext},
	}
	for pattern, why := range missing {
		all = append(all, route{pattern, 0, reader, orderBody, func(*call) error { return why }})
	}
	return all
}

var (
	errSnapshots = unsupported("snapshots", "pause the sandbox, or fork it")
	errTemplates = unsupported("E2B's template API", "use `amberlab template`, and create sandboxes by the template's name")
	errVolumes   = unsupported("volumes", "write the files into the sandbox")
	errSecrets   = unsupported("E2B's secrets", "an operator's policy can give a host a secret that the guest never sees")
	errRetention = unsupported("a paused sandbox's retention", "kill the sandbox once it is not needed")
	errNoRoute   = unsupported("this part of E2B's API", "docs/e2b.md lists what works")

	missing = map[string]error{
		"/sandboxes/{id}/snapshots": errSnapshots, "/snapshots": errSnapshots,
		"/sandboxes/{id}/metrics":          unsupported("a sandbox's metrics", "run a command such as `free` in it"),
		"/sandboxes/{id}/paused-retention": errRetention,
		"/templates":                       errTemplates, "/templates/": errTemplates, "/default-templates": errTemplates,
		"/v2/templates": errTemplates, "/v2/templates/": errTemplates, "/v3/templates": errTemplates,
		"/volumes": errVolumes, "/volumes/": errVolumes, "/secrets": errSecrets, "/secrets/": errSecrets,
	}
)

type server struct {
	host *sandbox.Host
	// shares has a *share for each key's name.
	shares sync.Map
	// creations are by owner and idempotency key, and cells by sandbox and context.
	creations, cells turns
	watchers         watchers
}

// Front serves E2B's routes, and leaves all other requests to next. It fits api.Options.Front.
func Front(host *sandbox.Host, next http.Handler) http.Handler {
	s := &server{host: host}
	muxes := map[int]*http.ServeMux{0: http.NewServeMux(), envdPort: http.NewServeMux(), interpreterPort: http.NewServeMux()}
	for _, rt := range routes() {
		muxes[rt.port].Handle(rt.pattern, s.serve(rt))
	}
	refuse := func(*call) error { return errNoRoute }
	noControl, noData := s.serve(route{admit: (*call).admitReader, body: orderBody, handle: refuse}), s.serve(route{admit: (*call).admitTraffic, body: orderBody, handle: refuse})
	proxy := s.serve(route{admit: (*call).admitTraffic, body: fileBody, handle: (*call).proxy})

	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id, port := addressOf(r)
		mux, ours := muxes[port]
		if id == "" && port == envdPort && r.URL.Path != "/files" {
			mux = muxes[0]
		}
		pattern := ""
		if ours {
			_, pattern = mux.Handler(r)
		}
		switch {
		case pattern != "":
			mux.ServeHTTP(w, r)
		case id != "" && !ours:
			proxy.ServeHTTP(w, r)
		case id != "" || r.Header.Get(tokenHeader) != "":
			noData.ServeHTTP(w, r)
		case r.Header.Get(keyHeader) != "" && !strings.HasPrefix(r.URL.Path, "/api/"):
			noControl.ServeHTTP(w, r)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// hostForm is what the SDKs' get_host returns.
var hostForm = regexp.MustCompile(`\A([0-9]{1,5})-([a-z0-9]{20})\.`)

// addressOf returns the sandbox that a request is for, if it names one, and a port that is -1 if it is bad.
func addressOf(r *http.Request) (id string, port int) {
	id, number := r.Header.Get(idHeader), r.Header.Get(portHeader)
	if match := hostForm.FindStringSubmatch(r.Host); id == "" && match != nil {
		id, number = match[2], match[1]
	}
	port, err := strconv.Atoi(cmp.Or(number, strconv.Itoa(envdPort)))
	if err != nil || port < 1 || port > 65535 {
		return id, -1
	}
	return id, port
}

func (c *call) health() error {
	if err := c.box.Err(); err != nil {
		// No other status makes is_running false.
		return failf(http.StatusBadGateway, "%s: %v", notRunning, err)
	}
	c.w.WriteHeader(http.StatusNoContent)
	return nil
}

func (c *call) proxy() error {
	_, port := addressOf(c.r)
	if port < 0 {
		return invalidf("%s is no port (give a number from 1 to 65535)", portHeader)
	}
	for _, name := range []string{idHeader, portHeader, keyHeader, tokenHeader, trafficHeader} {
		c.r.Header.Del(name)
	}
	clear(c.w.Header())
	return c.box.Proxy(c.w, c.r, "", port)
}
