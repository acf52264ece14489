//go:build linux

package api

import (
	"net/http"
	"slices"
	"strings"

	"amberlab/lab/keys"
)

// route says who may ask what. Tests walk the table, and hold it to openapi.yaml.
type route struct {
	method, path string
	roles        []keys.Role
	// owned keeps it to the operators and the owner of the run that {id} names, or of the {sandbox}.
	owned bool
	// urgent has it answered however many other requests its key has open.
	urgent bool
	// reads says that its work grows with the evidence, so that it waits for a turn.
	reads bool
	// relays says that its query is the guest's to read.
	relays bool
	// params are the query's, with spaces between.
	params string
	// body is the most bytes that it takes.
	body   int64
	handle func(*call) error
}

func (r route) pattern() string { return strings.TrimSpace(r.method + " " + r.path) }

const (
	orderBody = 64 << 10
	queryBody = 1 << 20
	runBody   = 32 << 20

	runPath = Prefix + "/runs/{id}"
)

var (
	readers   = []keys.Role{keys.Viewer, keys.Researcher, keys.Operator}
	starters  = []keys.Role{keys.Researcher, keys.Operator}
	operators = []keys.Role{keys.Operator}
)

var routes = append([]route{
	{method: "GET", path: Prefix + "/whoami", roles: slices.Concat(keys.Roles, players), handle: (*call).whoami},
	{method: "GET", path: Prefix + "/openapi.yaml", roles: keys.Roles, handle: (*call).openAPI},
	{method: "GET", path: "/metrics", roles: readers, handle: (*call).metrics},

	{method: "GET", path: Prefix + "/runs", roles: readers, params: "label outcome owner before limit", handle: (*call).listRuns},
	{method: "GET", path: runPath, roles: readers, handle: (*call).showRun},
	{method: "GET", path: runPath + "/events", roles: readers, reads: true, params: "after limit kind source", handle: (*call).events},
	{method: "GET", path: Prefix + "/findings", roles: readers, reads: true, params: "label limit after", handle: (*call).findings},
	{method: "POST", path: Prefix + "/query", roles: readers, body: queryBody, handle: (*call).query},

	{method: "POST", path: Prefix + "/runs", roles: starters, body: runBody, handle: (*call).startRun},
	{method: "POST", path: runPath + "/cancel", roles: starters, owned: true, urgent: true, body: orderBody, handle: (*call).cancel},
	{method: "POST", path: runPath + "/freeze", roles: starters, owned: true, urgent: true, body: orderBody, handle: (*call).freeze},
	{method: "POST", path: Prefix + "/freeze", roles: operators, urgent: true, body: orderBody, handle: (*call).freezeAll},
	{method: "POST", path: runPath + "/release", roles: operators, body: orderBody, handle: (*call).release},

	{method: "GET", path: runPath + "/verify", roles: readers, reads: true, params: "key", handle: (*call).verify},
	{method: "GET", path: runPath + "/timeline", roles: readers, reads: true, params: "at notable all kind process tree step path since until around context machine", handle: (*call).timeline},
	// These two ask for the owner only if they have to start a machine.
	{method: "GET", path: runPath + "/diff", roles: readers, reads: true, params: "at fresh from path list machine", handle: (*call).diff},
	{method: "GET", path: runPath + "/ps", roles: readers, reads: true, params: "at fresh pid machine", handle: (*call).processes},
	{method: "GET", path: runPath + "/terminal", roles: starters, owned: true, params: "at rows columns term cwd arg machine wake", handle: (*call).terminal},

	{method: "GET", path: Prefix + "/triage", roles: readers, reads: true, params: "label rule all run", handle: (*call).triage},
	{method: "GET", path: runPath + "/verdicts", roles: readers, handle: (*call).verdicts},
	{method: "POST", path: runPath + "/verdicts", roles: starters, owned: true, body: orderBody, handle: (*call).addVerdict},

	{method: "GET", path: Prefix + "/exercise", roles: operators, handle: (*call).standings},
	{method: "POST", path: Prefix + "/exercise/resume", roles: operators, body: orderBody, handle: (*call).resume},
	{method: "GET", path: Prefix + "/exercise/debrief", roles: operators, reads: true, params: "window", handle: (*call).debrief},

	{method: "GET", path: playPath, roles: players, handle: (*call).playStatus},
	{method: "GET", path: playPath + "/terminal", roles: players, params: "rows columns term new", handle: (*call).playTerminal},
	{method: "POST", path: playPath + "/checkpoints", roles: players, body: orderBody, handle: (*call).playCheckpoint},
	{method: "POST", path: playPath + "/reset", roles: players, body: orderBody, handle: (*call).playReset},
	{method: "GET", path: playPath + "/attempts", roles: players, handle: (*call).playLog},
	{method: "POST", path: playPath + "/attempts", roles: players, body: orderBody, handle: (*call).playAttempt},
}, slices.Concat(sandboxRoutes(), templateRoutes())...)

func (c *call) whoami() error { return c.reply(http.StatusOK, c.key) }

func (c *call) openAPI() error {
	c.w.Header().Set("Content-Type", "application/yaml")
	_, err := c.w.Write(OpenAPI)
	return err
}

func (c *call) metrics() error {
	if c.Metrics == nil {
		return errorf(CodeNotFound, "this server keeps no metrics")
	}
	c.Metrics.ServeHTTP(c.w, c.r)
	return nil
}
