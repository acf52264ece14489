//go:build linux

package api_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"amberlab/lab/admission"
	"amberlab/lab/api"
	"amberlab/lab/api/apitest"
	"amberlab/lab/builder"
	"amberlab/lab/image"
	"amberlab/lab/image/imagetest"
	"amberlab/lab/keys"
	"amberlab/lab/labtest"
)

// build follows one to its end, and returns it with the whole of its log.
func (u user) build(request api.TemplateRequest) api.Build {
	u.Helper()
	b := got[api.Build](u.ask("POST templates", request))
	for b.State == api.BuildRunning {
		log := b.Log
		b = got[api.Build](u.ask(fmt.Sprintf("GET builds/%s?wait=25&after=%d", b.ID, b.Next), nil))
		b.Log = log + b.Log
	}
	return b
}

func failed(t *testing.T, b api.Build, code, words string) {
	t.Helper()
	if b.State != api.BuildFailed || b.Error.Code != code || !strings.Contains(b.Error.Message, words) {
		t.Errorf("got %s with %v, want %s with %q", b.State, b.Error, code, words)
	}
}

func TestTemplatesAreBuiltListedAndRemoved(t *testing.T) {
	s := apitest.Start(t, api.Options{Home: labtest.Home(t)})
	u, other := as(t, s, s.Keys[keys.Researcher]), as(t, s, s.NewKey(keys.Key{Role: keys.Researcher, Name: "other"}))
	request := api.TemplateRequest{
		Name: "app", Dockerfile: "FROM scratch\nARG DIR\nWORKDIR $DIR\nCOPY a .\nEXPOSE 80\nHEALTHCHECK CMD true\nCMD [\"serve\"]",
		Args: map[string]string{"DIR": "/srv"}, Context: imagetest.Tar(t, imagetest.File("a", "1")),
	}
	b := u.build(request)
	if b.State != api.BuildDone {
		t.Fatalf("%+v: %v", b, b.Error)
	}
	same(t, "the template", []any{b.Template.Name, b.Template.Owner, b.Template.Config.Workdir, b.Template.Config.Cmd}, "[app researcher /srv [serve]]")
	same(t, "the log", []int{strings.Count(b.Log, "COPY a ."), len(b.Log)}, []int{1, b.Next})

	viewer := as(t, s, s.Keys[keys.Viewer])
	names := each(got[[]image.Description](viewer.ask("GET templates", nil)), func(d image.Description) string { return d.Name })
	same(t, "the list", slices.DeleteFunc(names, func(name string) bool { return name == image.Toolbox }), "[base app]")
	same(t, "base's user", got[image.Description](viewer.ask("GET templates/base", nil)).Config.User, "agent")
	for _, path := range []string{"templates/absent", "templates/..%2Fapp", "builds/absent"} {
		u.ask("GET "+path, nil).refused(api.CodeNotFound)
		u.ask("DELETE "+path, nil).refused(api.CodeNotFound)
	}
	u.ask("GET builds/"+b.ID+"?wait=26", nil).refused(api.CodeBadRequest, "wait")

	other.ask("GET builds/"+b.ID, nil).refused(api.CodeForbidden, "who started")
	other.ask("DELETE builds/"+b.ID, nil).refused(api.CodeForbidden, "who started")
	other.ask("DELETE templates/app", nil).refused(api.CodeForbidden, "who built")
	failed(t, other.build(api.TemplateRequest{Name: "app", Dockerfile: "FROM scratch"}), api.CodeForbidden, "someone else's")
	failed(t, u.build(api.TemplateRequest{Name: "app", Dockerfile: "FROM scratch\nCOPY /etc/hostname /"}), api.CodeBadRequest, "Dockerfile:2: \"/etc/hostname\": there is no such file")
	// To anyone else, its bare name is still that of an image in a registry.
	failed(t, other.build(api.TemplateRequest{Image: "app"}), api.CodePolicy, "does not pull docker.io/library/app")
	same(t, "by its own name", []string{u.build(api.TemplateRequest{Image: "app"}).State, other.build(api.TemplateRequest{Image: "template:app"}).State}, "[done done]")
	same(t, "its folder", got[image.Description](u.ask("GET templates/app", nil)).Config.Workdir, "/srv")

	as(t, s, s.Keys[keys.Operator]).ask("DELETE templates/base", nil).refused(api.CodeForbidden, "built in")
	got[image.Description](u.ask("DELETE templates/app", nil))
	u.ask("GET templates/app", nil).refused(api.CodeNotFound)
	u.ask("POST runs", api.RunRequest{Scenario: "name: a\ntemplate: app\nagent: {script: [ls]}"}).refused(api.CodeBadScenario, `:2: there is no template "app"`)
}

func TestBuildsKeepToThePolicy(t *testing.T) {
	policy := admission.Default()
	policy.Templates = 2
	var err error
	policy.Allow, _, err = builder.ParseAllow([]string{"files.test:443"})
	check(t, err)
	s := apitest.Start(t, api.Options{Home: labtest.Home(t), Policy: policy})
	u, registry := as(t, s, s.Keys[keys.Operator]), imagetest.NewRegistry(t)
	pushed := registry.Push(t, "app:1", imagetest.Image(t, v1.Config{}))

	for words, request := range map[string]api.TemplateRequest{
		"say what to build": {}, "the lab's own": {Name: "base", Image: "a"}, "Dockerfile:2: unknown instruction": {Dockerfile: "FROM a\nFLY"},
		"are for a Dockerfile": {Image: "a", Target: "b"}, "allow: ": {Image: "a", Allow: []string{"not a host"}}, "at most an hour": {Image: "a", Service: image.Service{Ready: "true", ReadyWithin: 1e9}},
	} {
		u.ask("POST templates", request).refused(api.CodeBadRequest, words)
	}
	for _, entry := range []string{"git.test", "files.test:80", "pypi", "{host: files.test, port: 443, secret: TOKEN}", "{host: files.test, port: 443, address: 127.0.0.1}"} {
		u.ask("POST templates", api.TemplateRequest{Image: "base", Allow: []string{entry}}).refused(api.CodePolicy, "allow: this lab's policy")
	}
	// No name is taken for a path of the host's, or for a registry that the operator has not listed.
	before := registry.Requests.Load()
	failed(t, u.build(api.TemplateRequest{Image: pushed}), api.CodePolicy, "does not pull")
	failed(t, u.build(api.TemplateRequest{Image: "oci:" + string(s.Home)}), api.CodePolicy, "does not pull")
	failed(t, u.build(api.TemplateRequest{Dockerfile: "FROM scratch\nCOPY . /", Context: []byte("nonsense")}), api.CodeBadRequest, "read the context")
	same(t, "the registry's requests", registry.Requests.Load(), before)

	check(t, os.WriteFile(builder.NamesFile(s.Home), fmt.Appendf(nil, "registries: [%q]", registry.Host), 0o644))
	for range 2 {
		same(t, "a listed registry", u.build(api.TemplateRequest{Image: pushed, Allow: []string{"files.test:443"}}).State, api.BuildDone)
	}
	same(t, "a second", u.build(api.TemplateRequest{Name: "b", Dockerfile: "FROM scratch"}).State, api.BuildDone)
	same(t, "its replacement", u.build(api.TemplateRequest{Name: "b", Dockerfile: "FROM scratch\nENV A=1"}).State, api.BuildDone)
	failed(t, u.build(api.TemplateRequest{Name: "c", Dockerfile: "FROM scratch"}), api.CodePolicy, "allows 2 templates")
	same(t, "another's", as(t, s, s.Keys[keys.Researcher]).build(api.TemplateRequest{Name: "c", Dockerfile: "FROM scratch"}).State, api.BuildDone)
}

func TestBuildsAreBoundedAndCanBeEnded(t *testing.T) {
	s := apitest.Start(t, api.Options{Home: labtest.Home(t), Builds: 1})
	stalled := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	defer stalled.Close()
	host := strings.TrimPrefix(stalled.URL, "http://")
	check(t, os.WriteFile(builder.NamesFile(s.Home), fmt.Appendf(nil, "registries: [%q]", host), 0o644))
	u, request := as(t, s, s.Keys[keys.Researcher]), api.TemplateRequest{Image: host + "/app"}

	first := got[api.Build](u.ask("POST templates", request))
	u.ask("POST templates", request).refused(api.CodeBusy, "--max-builds")
	failed(t, got[api.Build](u.ask("DELETE builds/"+first.ID, nil)), api.CodeConflict, "researcher cancelled")
	second := got[api.Build](u.ask("POST templates", request))
	labtest.Await(t, "the build to begin", func() bool { return got[api.Build](u.ask("GET builds/"+second.ID, nil)).Log != "" })
	got[[]any](as(t, s, s.Keys[keys.Operator]).ask("POST freeze", nil))
	failed(t, got[api.Build](u.ask("GET builds/"+second.ID+"?wait=25", nil)), api.CodeConflict, "an order to freeze all")
	same(t, "the next", got[api.Build](u.ask("POST templates", request)).State, api.BuildRunning)
	s.Stop()
	left, err := os.ReadDir(string(s.Home) + "/work")
	same(t, "the work folders", fmt.Sprint(left, err), "[] <nil>")
}
