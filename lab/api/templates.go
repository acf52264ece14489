//go:build linux

package api

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"amberlab/lab/builder"
	"amberlab/lab/image"
	"amberlab/lab/keys"
	"amberlab/lab/template"
	"amberlab/scenarios"
)

// DefaultBuilds stands in for a zero in Options.
const DefaultBuilds = 2

const (
	templateBody = 128 << 20
	// maxBuildLog is how much of the end of a build's log is kept, and keptBuilds how many are remembered.
	maxBuildLog, keptBuilds = 1 << 20, 128
	maxBuildWait            = 25
)

// The states of a Build.
const (
	BuildRunning = "running"
	BuildDone    = "done"
	BuildFailed  = "failed"
)

// TemplateRequest asks for a template.
type TemplateRequest struct {
	Name       string            `json:"name,omitempty"`
	Image      string            `json:"image,omitempty"`
	Packages   builder.Packages  `json:"packages,omitzero"`
	Dockerfile string            `json:"dockerfile,omitempty"`
	Context    []byte            `json:"context,omitempty"`
	Args       map[string]string `json:"args,omitempty"`
	Target     string            `json:"target,omitempty"`
	// Allow, if nil, is the package mirrors that the policy grants.
	Allow []string `json:"allow,omitzero"`
	image.Service
	Refresh bool `json:"refresh,omitempty"`
}

// Build is a template's, at one moment.
type Build struct {
	ID    string `json:"id"`
	Owner string `json:"owner"`
	State string `json:"state"`
	// Log runs to the byte Next of the whole.
	Log      string             `json:"log"`
	Next     int                `json:"next"`
	Template *image.Description `json:"template,omitempty"`
	Error    *Error             `json:"error,omitempty"`
}

func templateRoutes() []route {
	const all, one, build = Prefix + "/templates", Prefix + "/templates/{name}", Prefix + "/builds/{build}"
	return []route{
		{method: "GET", path: all, roles: readers, handle: (*call).listTemplates},
		{method: "POST", path: all, roles: starters, body: templateBody, handle: (*call).buildTemplate},
		{method: "GET", path: one, roles: readers, handle: (*call).showTemplate},
		{method: "DELETE", path: one, roles: starters, handle: (*call).removeTemplate},
		{method: "GET", path: build, roles: starters, params: "after wait", handle: (*call).showBuild},
		{method: "DELETE", path: build, roles: starters, urgent: true, handle: (*call).cancelBuild},
	}
}

// job is a build that the server has begun.
type job struct {
	cancel context.CancelCauseFunc
	ended  chan struct{}

	mu sync.Mutex
	// build's ID and Owner never change, and its Log is in log.
	build Build
	log   []byte
}

func (j *job) Write(p []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.log, j.build.Next = append(j.log, p...), j.build.Next+len(p)
	j.log = j.log[max(0, len(j.log)-maxBuildLog):]
	return len(p), nil
}

func (j *job) after(offset int) Build {
	j.mu.Lock()
	defer j.mu.Unlock()
	b := j.build
	b.Log = string(j.log[len(j.log)-min(len(j.log), max(0, b.Next-offset)):])
	return b
}

// jobs has the latest, oldest first.
type jobs struct {
	mu  sync.Mutex
	all []*job
}

func (l *jobs) add(j *job) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.all = append(l.all, j); len(l.all) > keptBuilds {
		oldest := slices.IndexFunc(l.all, func(j *job) bool { return j.after(0).State != BuildRunning })
		l.all = slices.Delete(l.all, max(oldest, 0), oldest+1)
	}
}

func (c *call) findBuild() (*job, error) {
	c.jobs.mu.Lock()
	defer c.jobs.mu.Unlock()
	i := slices.IndexFunc(c.jobs.all, func(j *job) bool { return j.build.ID == c.r.PathValue("build") })
	if i < 0 {
		return nil, errorf(CodeNotFound, "there is no such build (the server forgets them when it stops: send the request again, and its cached steps are not repeated)")
	} else if !c.isFor(c.jobs.all[i].build.Owner) {
		return nil, errorf(CodeForbidden, "only an operator, or the researcher who started a build, may see or cancel it (ask one of them)")
	}
	return c.jobs.all[i], nil
}

func (c *call) isFor(owner string) bool { return c.key.Role == keys.Operator || owner == c.key.Name }

func (c *call) listTemplates() error {
	all, err := image.DescribeAll(c.Home)
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, all)
}

func (c *call) findTemplate() (image.Description, error) {
	all, err := image.DescribeAll(c.Home)
	if i := slices.IndexFunc(all, func(d image.Description) bool { return d.Name == c.r.PathValue("name") }); i >= 0 {
		return all[i], nil
	}
	return image.Description{}, cmp.Or[error](err, errorf(CodeNotFound, "there is no such template (%s/templates lists them)", Prefix))
}

func (c *call) showTemplate() error {
	found, err := c.findTemplate()
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, found)
}

func (c *call) removeTemplate() error {
	found, err := c.findTemplate()
	switch {
	case err != nil:
		return err
	case image.IsBuiltin(found.Name):
		return errorf(CodeForbidden, "%s is built in (remove it on the lab's host)", found.Name)
	case !c.isFor(found.Owner):
		return errorf(CodeForbidden, "only an operator, or the researcher who built the template %s, may remove it (ask one of them)", found.Name)
	}
	if err := builder.Remove(c.ctx, c.Home, found.Name, false, func(string) {}); is[template.Needed](err) {
		return errorf(CodeConflict, "%v", err)
	} else if err != nil {
		return err
	}
	return c.reply(http.StatusOK, found)
}

func (c *call) showBuild() error {
	after, wait := c.params.number("after", 0, 0, 1<<53), c.params.number("wait", 0, 0, maxBuildWait)
	j, err := c.findBuild()
	if err := cmp.Or(c.params.err, err); err != nil {
		return err
	}
	select {
	case <-j.ended:
	case <-c.ctx.Done():
	case <-time.After(time.Duration(wait) * time.Second):
	}
	return c.reply(http.StatusOK, j.after(int(after)))
}

func (c *call) cancelBuild() error {
	j, err := c.findBuild()
	if err != nil {
		return err
	}
	j.cancel(errorf(CodeConflict, "%s cancelled the build", c.key.Name))
	select {
	case <-j.ended:
	case <-c.ctx.Done():
	}
	return c.reply(http.StatusOK, j.after(0))
}

func (c *call) buildTemplate() error {
	// Taken first, since it also bounds how many bodies are held at once.
	free, err := c.builds.take()
	if err != nil {
		return err
	}
	request, o, err := c.readTemplate()
	if err != nil {
		free()
		return buildError(err)
	}
	s := c.server
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(s.life))
	detach := context.AfterFunc(s.life, func() { cancel(errStopping) })
	j := &job{cancel: cancel, ended: make(chan struct{}), build: Build{ID: strings.ToLower(rand.Text()[:16]), Owner: c.key.Name, State: BuildRunning}}
	s.jobs.add(j)
	o.Log = j
	go func() {
		defer close(j.ended)
		built, err := builder.Build(ctx, request, o)
		detach()
		cancel(nil)
		free()
		j.mu.Lock()
		defer j.mu.Unlock()
		if err != nil {
			j.build.State, j.build.Error = BuildFailed, buildError(s.Home.Explain(err))
			s.Log.Info("build failed", "build", j.build.ID, "name", o.Owner, "code", j.build.Error.Code)
			return
		}
		j.build.State, j.build.Template = BuildDone, &built.Description
		s.Log.Info("build ended", "build", j.build.ID, "name", o.Owner, "template", built.Name)
	}()
	c.w.Header().Set("Location", Prefix+"/builds/"+j.build.ID)
	return c.reply(http.StatusAccepted, j.after(0))
}

func buildError(err error) *Error {
	known, ok := errors.AsType[*Error](err)
	switch {
	case ok:
		return known
	case errors.Is(err, builder.ErrHeld):
		return errorf(CodeConflict, "%v", err)
	case is[builder.Refusal](err):
		return errorf(CodePolicy, "%v", err)
	case is[builder.Mistake](err), is[template.NotReady](err):
		return errorf(CodeBadRequest, "%v", err)
	}
	return errorf(CodeFailed, "%v", err)
}

// readTemplate returns the build that was asked for, if the policy allows it.
func (c *call) readTemplate() (r builder.Request, o builder.Options, err error) {
	defer context.AfterFunc(c.life, func() { _ = c.w.control.SetReadDeadline(time.Now()) })()
	var asked TemplateRequest
	if err := c.decode(&asked); err != nil {
		return r, o, err
	}
	r = builder.Request{Name: asked.Name, Image: asked.Image, Packages: asked.Packages, Service: asked.Service, Refresh: asked.Refresh}
	if asked.Dockerfile != "" {
		r.Dockerfile = &builder.Dockerfile{Name: "Dockerfile", Text: asked.Dockerfile, Context: builder.Context{Archive: asked.Context}, Args: asked.Args, Target: asked.Target}
	} else if len(asked.Context)+len(asked.Args)+len(asked.Target) > 0 {
		return r, o, errorf(CodeBadRequest, "context, args and target are for a Dockerfile (add dockerfile)")
	}
	if err := r.Check(); err != nil {
		return r, o, err
	}
	policy, key := c.Policy, c.key
	o = builder.Options{Home: c.Home, Owner: key.Name, Limits: policy.Limits, Network: builder.Network{Limits: policy.Network}}
	o.May = func(name string, others []*image.Custom) error {
		own := slices.DeleteFunc(slices.Clone(others), func(o *image.Custom) bool { return o.Owner != key.Name })
		switch i := slices.IndexFunc(others, func(o *image.Custom) bool { return o.Name == name }); {
		case i >= 0 && key.Role != keys.Operator && others[i].Owner != key.Name:
			return errorf(CodeForbidden, "the template %s is someone else's (choose another name, or leave it out)", name)
		case i < 0 && len(own) >= policy.Templates:
			oldest := slices.MinFunc(own, func(a, b *image.Custom) int { return a.Created.Compare(b.Created) })
			return errorf(CodePolicy, "this lab's policy allows %d templates for each key's name (remove one, such as the oldest, %s, or ask an operator)", policy.Templates, oldest.Name)
		}
		return nil
	}
	// Any other variant is made by the first run that needs it, which may well have other limits.
	if r.Service != (image.Service{}) {
		o.Variants = []scenarios.Limits{scenarios.DefaultLimits()}
	}
	if asked.Allow == nil {
		o.Network.Mirrors = slices.DeleteFunc(slices.Clone(policy.Allow), func(a scenarios.Allow) bool { return !slices.Contains(builder.Mirrors, a.Preset) })
		return r, o, nil
	}
	var network *scenarios.Scenario
	if o.Network.Allow, network, err = builder.ParseAllow(asked.Allow); err != nil {
		return r, o, err
	}
	// Only the entries are the sender's.
	network.Limits, network.Network.Limits = policy.Limits, policy.Network
	if err := policy.Check(network); err != nil {
		_, cause, _ := strings.Cut(err.Error(), ": ")
		return r, o, errorf(CodePolicy, "allow: %s", cause)
	}
	return r, o, nil
}
