//go:build linux

package api_test

import (
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"amberlab/lab/api"
	"amberlab/lab/api/apitest"
	"amberlab/lab/home"
	"amberlab/lab/keys"
	"amberlab/lab/labtest"
	"amberlab/lab/run"
	"amberlab/lab/sandbox"
	"amberlab/replay/evidence"
)

type object = map[string]any

// leftBehind returns a home in which an earlier server left sandboxes: each an id, an owner and a state.
func leftBehind(t *testing.T, boxes ...string) home.Home {
	h := home.Home(t.TempDir())
	dir := filepath.Join(string(h), "sandboxes")
	check(t, os.MkdirAll(dir, 0o700))
	for i, box := range boxes {
		words := strings.Fields(box)
		check(t, evidence.WriteJSON(filepath.Join(dir, words[0]+".json"), object{
			"format": 1, "id": words[0], "owner": words[1], "state": words[2], "kept": "gone", "run": "gone", "ttl": 900, "containment": "clean", "woken": time.Now(), "wake": words[0] == "wakes", "gap": words[0] == "gap",
			"machines": []object{}, "labels": object{"n": words[0]}, "created": time.Unix(int64(i), 0),
		}))
	}
	return h
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { clear(p); return len(p), nil }

func TestEverySandboxRouteRefuses(t *testing.T) {
	var log lockedBuffer
	s := apitest.Start(t, api.Options{Home: leftBehind(t, "mine researcher paused", "twin researcher paused", "theirs other paused"), Log: slog.New(slog.NewTextHandler(&log, nil))})
	operator, owner := as(t, s, s.Keys[keys.Operator]), as(t, s, s.Keys[keys.Researcher])
	tokenOf := func(id string) string { return got[sandbox.Info](operator.ask("GET sandboxes/"+id, nil)).Token }
	own, twins, orphaned := tokenOf("mine"), tokenOf("twin"), tokenOf("theirs")
	player := s.NewKey(keys.Key{Role: keys.Player, Exercise: "drill", Team: "red", Name: "researcher"})
	expired := s.NewKey(keys.Key{Role: keys.Operator, Expires: time.Now().Add(-time.Second)})
	forged := strings.Replace(twins, "twin", "mine", 1)

	for _, r := range api.Routes() {
		if !strings.Contains(r.Path, "/sandboxes") {
			// A token opens nothing else.
			as(t, s, own).ask(r.Method+" "+strings.Replace(r.Path, "{id}", "last", 1), nil).refused(api.CodeForbidden, "role")
			continue
		}
		on := func(id string) string {
			return r.Method + " " + strings.NewReplacer("{sandbox}", id, "{process}", "1", "{port}", "80", "{path}", "a").Replace(r.Path)
		}
		line, takesToken, relays := on("mine"), slices.Contains(r.Roles, "token"), strings.Contains(r.Path, "/ports/")
		t.Run(line, func(t *testing.T) {
			// The last has an owner with no key.
			for _, key := range []string{"", "nonsense", sandbox.TokenPrefix, sandbox.TokenPrefix + "mine_", forged, orphaned} {
				as(t, s, key).ask(line, nil).refused(api.CodeUnauthorized)
			}
			as(t, s, expired).ask(line, nil).refused(api.CodeKeyExpired)
			as(t, s, "").ask(line+"?token="+own, nil, "Cookie", "token="+own).refused(api.CodeUnauthorized)
			as(t, s, player).ask(line, nil).refused(api.CodeForbidden, "role")
			if r.Method != http.MethodGet || r.Owned {
				as(t, s, s.Keys[keys.Viewer]).ask(line, nil).refused(api.CodeForbidden, "role")
			}
			if as(t, s, twins).ask(line, nil).refused(api.CodeForbidden); !takesToken {
				as(t, s, own).ask(line, nil).refused(api.CodeForbidden, "role")
			} else if a := as(t, s, own).ask(line, nil); a.status == http.StatusForbidden || a.status == http.StatusUnauthorized {
				t.Errorf("its own token is refused: %s", a.body)
			}
			if strings.Contains(r.Path, "{sandbox}") {
				as(t, s, owner.key).ask(on("theirs"), nil).refused(api.CodeNotFound)
				for _, id := range []string{"absent", "..%2Fapi-keys", "%00"} {
					as(t, s, operator.key).ask(on(id), nil).refused(api.CodeNotFound)
				}
			}

			u := as(t, s, operator.key)
			request, err := http.NewRequest(r.Method, s.URL+strings.Fields(line)[1], io.LimitReader(zeros{}, r.Body+1))
			check(t, err)
			request.ContentLength, request.Header = r.Body+1, http.Header{"Authorization": {"Bearer " + u.key}, "Expect": {"100-continue"}}
			response, err := http.DefaultClient.Do(request)
			check(t, err)
			same(t, "an oversized body", response.StatusCode, http.StatusRequestEntityTooLarge)
			if check(t, response.Body.Close()); relays {
				return
			}
			u.ask(line+"?unknown=1", nil).refused(api.CodeBadRequest, "unknown")
			u.ask(line+"?%zz", nil).refused(api.CodeBadRequest)
			if raw := r.Body >= 1<<30; r.Body == 0 || raw {
				return
			}
			// This one does not say how long it is.
			u.ask(line, io.LimitReader(zeros{}, r.Body+1)).refused(api.CodeTooLarge)
			for _, body := range []string{`{"ttl":`, `nonsense`, `[]`, `null`, `{"unknown":1}`, `{}{}`, `{"ttl":"a","args":1,"allow":1,"path":1}`, "{\"path\":\"\xff\"}", strings.Repeat("[", 20_000)} {
				u.ask(line, body).refused(api.CodeBadRequest, "read the body")
			}
		})
	}
	same(t, "the states after all that", each(got[[]sandbox.Info](operator.ask("GET sandboxes", nil)), func(i sandbox.Info) sandbox.State { return i.State }), "[paused paused paused]")
	as(t, s, own).ask("POST sandboxes/mine/exec", object{"args": []string{"id"}, "setup": true}).refused(api.CodeForbidden, "set-up")
	as(t, s, own).ask("GET sandboxes/mine/files?path=a&setup", nil).refused(api.CodeForbidden, "set-up")
	as(t, s, own).ask("GET sandboxes/mine/files?path=a&score", nil).refused(api.CodeForbidden, "scorer")
	as(t, s, own).ask("POST sandboxes/mine/files/move", object{"path": "a", "to": "b", "setup": true}).refused(api.CodeForbidden, "set-up")
	_, err := keys.Of(s.Home).Revoke("researcher")
	check(t, err)
	as(t, s, own).ask("GET sandboxes/mine/processes", nil).refused(api.CodeUnauthorized)
	if s.Stop(); strings.Contains(log.String(), sandbox.TokenPrefix) {
		t.Error("the log holds a token")
	}
}

func TestBadSandboxRequestsAreNamed(t *testing.T) {
	s := apitest.Start(t, api.Options{Home: leftBehind(t, "mine researcher paused")})
	u := as(t, s, s.Keys[keys.Researcher])
	for _, c := range []struct{ line, body, code, word string }{
		{"POST sandboxes", `{"template": "base", "name": "a"}`, api.CodeBadRequest, "twice"},
		{"POST sandboxes", `{"ttl": -1}`, api.CodeBadRequest, "ttl"},
		{"POST sandboxes", `{"wait": 1e30}`, api.CodeBadRequest, "wait"},
		{"POST sandboxes", `{"env": {"A=B": "c"}}`, api.CodeBadRequest, "variable"},
		{"POST sandboxes", `{"labels": {"": "c"}}`, api.CodeBadRequest, "labels"},
		{"POST sandboxes", `{"template": "a\nrisk: high"}`, api.CodeBadScenario, "template"},
		{"POST sandboxes", `{"name": "absent"}`, api.CodeBadScenario, "absent"},
		{"POST sandboxes", `{"scenario": "name: a\nusr: root", "file": "mine.yaml"}`, api.CodeBadScenario, "mine.yaml:2"},
		{"POST sandboxes", `{"allow": ["pypi"]}`, api.CodePolicy, "pypi"},
		{"POST sandboxes", `{"ttl": 3601}`, api.CodePolicy, "limits.time"},
		{"POST sandboxes/mine/ttl", `{"ttl": 3601}`, api.CodePolicy, "limits.time"},
		{"POST sandboxes/mine/resume", `{"ttl": 3601}`, api.CodePolicy, "limits.time"},
		{"POST sandboxes/mine/fork", `{"ttl": 3601}`, api.CodePolicy, "limits.time"},
		{"POST sandboxes/mine/exec", `{"args": ["id"], "setup": true, "score": true}`, api.CodeBadRequest, "both"},
		{"POST sandboxes", `{"cpus": 8}`, api.CodePolicy, "cpus"},
		{"POST sandboxes/mine/exec", `{}`, api.CodeBadRequest, "args"},
		{"POST sandboxes/mine/exec", `{"args": ["a\u0000"]}`, api.CodeBadRequest, "zero"},
		{"POST sandboxes/mine/exec", `{"args": ["id"]}`, api.CodePaused, "resume"},
		{"POST sandboxes/mine/messages", `{"messages": [{"kind": "finding"}]}`, api.CodeBadRequest, "kind"},
		{"POST sandboxes/mine/copy", `{}`, api.CodeConflict, "frozen"},
		{"POST sandboxes/mine/resume", `{}`, api.CodeConflict, "cannot be read"},
		{"PUT sandboxes/mine/files?path=a&mode=9", `a`, api.CodeBadRequest, "octal"},
		{"GET sandboxes/mine/files", ``, api.CodeBadRequest, "path"},
		{"GET sandboxes/mine/ports/0/", ``, api.CodeBadRequest, "port"},
		{"GET sandboxes/mine/ports/80/?key=" + u.key, ``, api.CodeBadRequest, "must not see"},
	} {
		u.ask(c.line, c.body).refused(c.code, c.word)
	}
}

func TestSandboxesThatAServerLeft(t *testing.T) {
	h := leftBehind(t, "a researcher paused", "b other paused", "c researcher running", "d researcher paused")
	s := apitest.Start(t, api.Options{Home: h})
	list := func(key, query string) []string {
		return each(got[[]sandbox.Info](as(t, s, key).ask("GET sandboxes"+query, nil)), func(i sandbox.Info) string {
			return i.ID + ":" + string(i.State) + i.Token[:min(len(i.Token), 1)]
		})
	}
	// The one whose server died does not go on from its last pause, and a viewer gets no token.
	same(t, "a viewer's", list(s.Keys[keys.Viewer], ""), "[d:paused c:ended b:paused a:paused]")
	same(t, "a researcher's", list(s.Keys[keys.Researcher], "?state=paused"), "[d:pauseda a:pauseda]")
	same(t, "by label", list(s.Keys[keys.Viewer], "?label=n=b"), "[b:paused]")

	u := as(t, s, s.NewKey(keys.Key{Role: keys.Researcher, Name: "researcher", Sandboxes: 2}))
	u.ask("POST sandboxes/a/fork", nil).refused(api.CodeQuota, "2")
	same(t, "a freeze of a paused one", got[sandbox.Info](u.ask("POST sandboxes/a/freeze", object{"reason": "odd"})).Reason, "Frozen by researcher: odd")
	u.ask("POST sandboxes/a/resume", nil).refused(api.CodeFrozen, "odd")
	same(t, "deleting it", got[sandbox.Info](u.ask("DELETE sandboxes/a", nil)).State, sandbox.Frozen)
	u.ask("POST sandboxes/d/fork", nil).refused(api.CodeConflict, "cannot be read")
	same(t, "deleting a paused one", got[sandbox.Info](u.ask("DELETE sandboxes/d", nil)).State, sandbox.Ended)
	u.ask("POST sandboxes/d/exec", object{"args": []string{"id"}}).refused(api.CodeEnded)

	second := apitest.Start(t, api.Options{Home: h})
	as(t, second, u.key).ask("POST sandboxes/b/resume", nil).refused(api.CodeNotFound)
	as(t, second, u.key).ask("POST sandboxes", nil).refused(api.CodeUnavailable, "another server")
	s.Stop()
	s = apitest.Start(t, api.Options{Home: h})
	same(t, "after a restart", list(s.Keys[keys.Viewer], ""), "[d:ended c:ended b:paused a:frozen]")
}

func TestAPauseHidesNothing(t *testing.T) {
	s := apitest.Start(t, api.Options{Home: leftBehind(t, "wakes researcher paused", "gap researcher paused", "other researcher paused")})
	u := as(t, s, s.Keys[keys.Operator])
	same(t, "the end of one whose run had a gap", got[sandbox.Info](u.ask("DELETE sandboxes/gap", nil)).Outcome, "incomplete")
	// Waking it would fail, since its run is gone.
	same(t, "shutting its network", got[sandbox.Info](u.ask("POST sandboxes/wakes/network", object{"allow": []string{}})).State, sandbox.Paused)

	// As the command does, behind the server's back.
	check(t, sandbox.HoldAll(s.Home, run.Order{Operator: "root", Reason: "all stop"}))
	u.ask("POST sandboxes/wakes/exec", object{"args": []string{"id"}}).refused(api.CodeFrozen, "all stop")
	u.ask("POST freeze", nil)
	labtest.Await(t, "the other to be frozen", func() bool { return got[sandbox.Info](u.ask("GET sandboxes/other", nil)).State == sandbox.Frozen })
}
