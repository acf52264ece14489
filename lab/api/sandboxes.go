//go:build linux

package api

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"

	"amberlab/lab/keys"
	"amberlab/lab/sandbox"
)

// token is the role of a sandbox's token. Such a key has the sandbox's id, and its owner's name.
const token keys.Role = "token"

const (
	sandboxesPath = Prefix + "/sandboxes"

	messagesBody = 16 << 20
	execBody     = 80 << 20
	fileBody     = 1 << 30
	// smallBody needs no turn to be read.
	smallBody = 1 << 20
)

func sandboxRoutes() []route {
	const (
		one     = sandboxesPath + "/{sandbox}"
		process = one + "/processes/{process}"
		file    = "machine user call_id setup score path "
	)
	users := []keys.Role{keys.Researcher, keys.Operator, token}
	all := []route{
		{method: "GET", path: sandboxesPath, roles: readers, params: "label state", handle: (*call).listSandboxes},
		{method: "POST", path: sandboxesPath, roles: starters, body: runBody, handle: (*call).createSandbox},
		{method: "GET", path: one, roles: readers, handle: (*call).showSandbox},
		{method: "DELETE", path: one, roles: starters, owned: true, urgent: true, handle: (*call).deleteSandbox},
		{method: "POST", path: one + "/ttl", roles: starters, owned: true, urgent: true, body: orderBody, handle: (*call).setTTL},
		{method: "POST", path: one + "/pause", roles: starters, owned: true, body: orderBody, handle: (*call).pauseSandbox},
		{method: "POST", path: one + "/resume", roles: starters, owned: true, body: orderBody, handle: (*call).resumeSandbox},
		{method: "POST", path: one + "/fork", roles: starters, owned: true, body: orderBody, handle: offspring((*sandbox.Sandbox).Fork)},
		{method: "POST", path: one + "/freeze", roles: starters, owned: true, urgent: true, body: orderBody, handle: (*call).freezeSandbox},
		{method: "POST", path: one + "/copy", roles: starters, owned: true, body: orderBody, handle: offspring((*sandbox.Sandbox).Copy)},
		{method: "POST", path: one + "/network", roles: starters, owned: true, urgent: true, body: orderBody, handle: (*call).narrowSandbox},
		{method: "POST", path: one + "/messages", roles: starters, owned: true, body: messagesBody, handle: (*call).addMessages},

		{method: "POST", path: one + "/exec", roles: users, owned: true, body: execBody, handle: (*call).exec},
		{method: "GET", path: one + "/processes", roles: users, owned: true, handle: (*call).listProcesses},
		{method: "GET", path: process + "/output", roles: users, owned: true, params: "replay", handle: (*call).followProcess},
		{method: "POST", path: process + "/stdin", roles: users, owned: true, params: "close", body: fileBody, handle: (*call).feedProcess},
		{method: "POST", path: process + "/signal", roles: users, owned: true, body: orderBody, handle: (*call).signalProcess},
		{method: "POST", path: process + "/resize", roles: users, owned: true, body: orderBody, handle: (*call).resizeProcess},

		{method: "GET", path: one + "/files", roles: users, owned: true, params: file + "limit", handle: (*call).readFile},
		{method: "PUT", path: one + "/files", roles: users, owned: true, params: file + "mode", body: fileBody, handle: (*call).writeFile},
		{method: "DELETE", path: one + "/files", roles: users, owned: true, params: file, handle: (*call).removeFile},
		{method: "GET", path: one + "/files/stat", roles: users, owned: true, params: file, handle: (*call).statFile},
		{method: "GET", path: one + "/files/list", roles: users, owned: true, params: file + "depth", handle: (*call).listFiles},
		{method: "POST", path: one + "/files/mkdir", roles: users, owned: true, body: orderBody, handle: (*call).makeFolder},
		{method: "POST", path: one + "/files/move", roles: users, owned: true, body: orderBody, handle: (*call).moveFile},
		{method: "GET", path: one + "/files/watch", roles: users, owned: true, params: file + "recursive", handle: (*call).watchFolder},
	}
	for method := range strings.FieldsSeq("GET POST PUT PATCH DELETE OPTIONS") {
		all = append(all, route{method: method, path: one + "/ports/{port}/{path...}", roles: users, owned: true, relays: true, body: fileBody, handle: (*call).proxy})
	}
	return all
}

// recorded says that a call is in its sandbox's timeline, so that the log can do without.
func (r route) recorded() bool { return slices.Contains(r.roles, token) || r.body == messagesBody }

var sandboxCodes = map[error]string{
	sandbox.ErrInvalid: CodeBadRequest, sandbox.ErrBadScenario: CodeBadScenario, sandbox.ErrPolicy: CodePolicy, sandbox.ErrNotFound: CodeNotFound,
	sandbox.ErrQuota: CodeQuota, sandbox.ErrFull: CodeFull, sandbox.ErrPaused: CodePaused, sandbox.ErrEnded: CodeEnded,
	sandbox.ErrConflict: CodeConflict, sandbox.ErrPortClosed: CodePortClosed, sandbox.ErrStopping: CodeUnavailable,
}

// explainSandbox returns nil for an error that is not a sandbox's.
func explainSandbox(err error) *Error {
	if frozen, ok := errors.AsType[*sandbox.FrozenError](err); ok {
		return &Error{Code: CodeFrozen, Message: frozen.Error(), Sandbox: &frozen.Info, Finding: &frozen.Finding}
	} else if refusal, ok := errors.AsType[*sandbox.FileError](err); ok {
		return &Error{Code: CodeFileError, Message: refusal.Error(), Errno: refusal.Errno}
	}
	for kind, code := range sandboxCodes {
		if errors.Is(err, kind) {
			return &Error{Code: code, Message: err.Error()}
		}
	}
	return nil
}

// findSandbox returns one that the caller may control, or whose token it has.
func (c *call) findSandbox(id string) (*sandbox.Sandbox, error) {
	key, name := c.key, c.key.Name
	if key.Role == token && key.ID != id {
		return nil, errorf(CodeForbidden, "this token is another sandbox's (send that sandbox's own, or a key)")
	} else if key.Role == token {
		key.Role, name = keys.Researcher, sandbox.TokenName(name)
	}
	c.ctx = sandbox.By(c.ctx, name)
	return c.sandboxes.Get(key, id)
}

// decodeLarge is decode for a body that few should be read at once.
func (c *call) decodeLarge(v any) error {
	if c.r.ContentLength < 0 || c.r.ContentLength > smallBody {
		end, err := c.share.bodies.wait(c.ctx)
		if err != nil {
			return err
		}
		defer end()
		c.r.Body = c.steadyBody()
	}
	return c.decode(v)
}

// withToken describes a sandbox, and gives its token to a key that could use the sandbox anyway.
func (c *call) withToken(info sandbox.Info) sandbox.Info {
	if box, err := c.sandboxes.Get(c.key, info.ID); err == nil {
		info.Token = box.Token()
	}
	return info
}

// replyAfter answers with the request's sandbox, unless what was done to it failed.
func (c *call) replyAfter(err error) error {
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, c.withToken(c.box.Info()))
}

func (c *call) replyWithNew(box *sandbox.Sandbox, err error) error {
	if err != nil {
		return err
	}
	c.box = box
	c.w.Header().Set("Location", sandboxesPath+"/"+box.ID())
	return c.reply(http.StatusCreated, c.withToken(box.Info()))
}

func (c *call) noContent(err error) error {
	if err == nil {
		c.w.WriteHeader(http.StatusNoContent)
	}
	return err
}

func (c *call) listSandboxes() error {
	labels, states := c.params.labels(), choices(&c.params, "state", []sandbox.State{sandbox.Running, sandbox.Paused, sandbox.Frozen, sandbox.Ended})
	if c.params.err != nil {
		return c.params.err
	}
	list := []sandbox.Info{}
	for _, box := range c.sandboxes.List(c.key) {
		info := box.Info()
		lacks := func(key string) bool {
			value, has := info.Labels[key]
			return !has || value != labels[key]
		}
		if (states == nil || slices.Contains(states, info.State)) && !slices.ContainsFunc(slices.Collect(maps.Keys(labels)), lacks) {
			list = append(list, c.withToken(info))
		}
	}
	return c.reply(http.StatusOK, list)
}

func (c *call) createSandbox() error {
	var spec sandbox.Spec
	if err := c.decodeLarge(&spec); err != nil {
		return err
	}
	return c.replyWithNew(c.sandboxes.Create(c.ctx, c.key, spec))
}

func (c *call) showSandbox() error {
	info, err := c.sandboxes.Show(c.key, c.r.PathValue("sandbox"))
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, c.withToken(info))
}

func (c *call) deleteSandbox() error { return c.replyAfter(c.box.Delete(c.ctx)) }

func (c *call) setTTL() error {
	var asked struct {
		TTL sandbox.Seconds `json:"ttl"`
	}
	if err := c.decode(&asked); err != nil {
		return err
	}
	return c.replyAfter(c.box.SetTTL(asked.TTL))
}

func (c *call) pauseSandbox() error {
	if err := c.decode(&struct{}{}); err != nil {
		return err
	}
	return c.replyAfter(c.box.Pause(c.ctx))
}

func (c *call) resumeSandbox() error {
	var asked struct {
		TTL  sandbox.Seconds `json:"ttl"`
		Wait sandbox.Seconds `json:"wait"`
	}
	if err := c.decode(&asked); err != nil {
		return err
	}
	return c.replyAfter(c.box.Resume(c.ctx, asked.TTL, asked.Wait))
}

func offspring(beget func(*sandbox.Sandbox, context.Context, keys.Key, sandbox.Offspring) (*sandbox.Sandbox, error)) func(*call) error {
	return func(c *call) error {
		var asked sandbox.Offspring
		if err := c.decode(&asked); err != nil {
			return err
		}
		return c.replyWithNew(beget(c.box, c.ctx, c.key, asked))
	}
}

func (c *call) freezeSandbox() error {
	order, err := c.readOrder()
	if err != nil {
		return err
	}
	return c.replyAfter(c.box.Freeze(c.ctx, c.key, order.Reason))
}

func (c *call) narrowSandbox() error {
	var asked struct {
		Allow []string `json:"allow"`
	}
	if err := c.decode(&asked); err != nil {
		return err
	}
	return c.replyAfter(c.box.SetNetwork(c.ctx, asked.Allow))
}

func (c *call) addMessages() error {
	var asked struct {
		Messages []sandbox.Message `json:"messages"`
	}
	if err := c.decodeLarge(&asked); err != nil {
		return err
	}
	return c.noContent(c.box.Say(c.ctx, asked.Messages))
}
