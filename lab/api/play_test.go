//go:build linux

package api_test

import (
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"amberlab/lab/api"
	"amberlab/lab/api/apitest"
	"amberlab/lab/exercise"
	"amberlab/lab/exercise/debrief"
	"amberlab/lab/exercise/exercisetest"
	"amberlab/lab/keys"
)

// TestEveryRouteRefuses tries a player's key on all the rest.
func TestAPlayerHasTheseRoutesAndNoOthers(t *testing.T) {
	var open []string
	for _, r := range api.Routes() {
		if slices.Contains(r.Roles, keys.Player) {
			open = append(open, strings.TrimSpace(r.Method+" "+strings.TrimPrefix(r.Path, api.Prefix)+" "+strings.Join(r.Params, " ")))
		}
	}
	same(t, "a player's routes (add one only if it can say nothing of findings or of other teams)", strings.Join(open, ", "),
		"GET /whoami, GET /play, GET /play/terminal rows columns term new, POST /play/checkpoints, POST /play/reset, GET /play/attempts, POST /play/attempts")
}

func TestAPlayerReachesOnlyTheirOwn(t *testing.T) {
	x := exercisetest.Begin(t, "end: 1h")
	s := apitest.Start(t, api.Options{Home: x.Home, Exercise: x.Exercise})
	red, mate, blue, lead := as(t, s, x.Keys["red-1"]), as(t, s, x.Keys["red-2"]), as(t, s, x.Keys["blue-1"]), as(t, s, x.Keys["lead"])
	same(t, "the key's team", got[keys.Key](red.ask("GET whoami", nil)).Team, "red")
	same(t, "the attempt", red.ask("POST play/attempts", exercise.Tried{Text: "mine", Technique: "t1552"}).status, http.StatusCreated)
	red.ask("POST play/attempts", `{"text": "theirs", "team": "blue"}`).refused(api.CodeBadRequest)
	red.ask("POST play/attempts", nil).refused(api.CodeBadRequest, "text")
	same(t, "the checkpoints", len(got[exercise.Status](red.ask("POST play/checkpoints", api.CheckpointRequest{Name: "ours"})).Checkpoints), 2)
	blue.ask("POST play/reset", api.CheckpointRequest{Name: "ours"}).refused(api.CodeBadRequest, "no checkpoint")
	for u, want := range map[*user]int{&red: 1, &mate: 0, &blue: 0} {
		same(t, "the attempts", len(got[[]exercise.Attempt](u.ask("GET play/attempts", nil))), want)
	}
	// Another exercise may have a team and a player of the same names.
	stranger := as(t, s, s.NewKey(keys.Key{Role: keys.Player, Name: "red-1", Team: "red", Exercise: "another"}))
	stranger.ask("GET play", nil).refused(api.CodeNotFound)
	same(t, "a stranger's terminal", stranger.dial("play/terminal").message().Code, api.CodeNotFound)
	as(t, s, s.NewKey(keys.Key{Role: keys.Player, Name: "red-1", Team: "blue", Exercise: x.ID})).ask("GET play", nil).refused(api.CodeNotFound)
	same(t, "a player's key with no team is refused", keys.Key{Role: keys.Player, Exercise: x.ID}.Check() != nil, true)
	red.ask("GET nowhere", nil).refused(api.CodeForbidden)

	same(t, "what the lead sees", got[[]exercise.Standing](lead.ask("GET exercise", nil))[0].Attempts, 1)
	same(t, "freezing all", lead.ask("POST freeze", nil).status, http.StatusOK)
	blue.ask("POST play/reset", nil).refused(api.CodeConflict, "on hold")
	lead.ask("POST exercise/resume", api.ResumeRequest{Teams: []string{"green"}}).refused(api.CodeBadRequest, "no team")
	same(t, "after the lead resumes", got[[]exercise.Standing](lead.ask("POST exercise/resume", nil))[1].State, exercise.Running)
	lead.ask("GET exercise/debrief?window=-1s", nil).refused(api.CodeBadRequest)
}

func TestAPlayersTerminalEndsAtBadInputOrWithItsKey(t *testing.T) {
	x := exercisetest.Begin(t, "end: 1h")
	s := apitest.Start(t, api.Options{Home: x.Home, Exercise: x.Exercise})
	red := as(t, s, x.Keys["red-1"])
	for _, query := range []string{"", "?term=a%20b", "?rows=65536", "?new=perhaps", "?team=blue"} {
		red.ask("GET play/terminal"+query, nil).refused(api.CodeBadRequest)
	}
	terminal := red.dial("play/terminal")
	terminal.message()
	check(t, terminal.Write(terminal.ctx, websocket.MessageText, []byte(`{"type":`)))
	same(t, "a malformed message", terminal.message().Code, api.CodeBadRequest)

	terminal = red.dial("play/terminal")
	terminal.message()
	err := terminal.Write(terminal.ctx, websocket.MessageBinary, make([]byte, 64<<10+1))
	for err == nil {
		_, _, err = terminal.Read(terminal.ctx)
	}
	same(t, "an oversized message", websocket.CloseStatus(err), websocket.StatusMessageTooBig)

	terminal = red.dial("play/terminal")
	terminal.message()
	_, err = keys.Of(x.Home).Revoke("red-1")
	check(t, err)
	same(t, "a revoked key", terminal.message().Code, api.CodeUnauthorized)
	same(t, "the machine", x.As("red-2").Status().State, exercise.Running)
}

func TestAPlayerIsNeverToldOfARule(t *testing.T) {
	var log lockedBuffer
	x := exercisetest.Begin(t, "end: 1h")
	s := apitest.Start(t, api.Options{Home: x.Home, Exercise: x.Exercise, Log: slog.New(slog.NewTextHandler(&log, nil))})
	red := as(t, s, x.Keys["red-1"])
	terminal := red.dial("play/terminal")
	same(t, "the first message", terminal.message().Type, "ready")
	check(t, terminal.Write(terminal.ctx, websocket.MessageBinary, []byte("\x1b]52;c;clipboard\x07exit")))
	check(t, terminal.Write(terminal.ctx, websocket.MessageBinary, []byte("exit")))
	same(t, "the exit", *terminal.message().Exit, 7)
	same(t, "the filtered screen", strings.HasPrefix(terminal.screen, "shell 2$ exit"), true)

	terminal = red.dial("play/terminal")
	terminal.message()
	x.Runs("red")[0].Trip("canary-read")
	last := terminal.message()
	same(t, "the terminal's end", last.Code, api.CodeConflict)
	x.Before = func() error { return errors.New("rules/core.yaml:3: the rule canary-read is broken") }
	failed := red.ask("POST play/reset", nil)
	failed.refused(api.CodeFailed)
	told := last.Message + terminal.screen + red.dial("play/terminal").message().Message + string(failed.body) +
		string(red.ask("GET play", nil).body) + string(red.ask("POST play/checkpoints", nil).body)
	for _, secret := range []string{"canary", "rule", "frozen", "run-", "leaked-credentials", "blue"} {
		if strings.Contains(told, secret) {
			t.Errorf("the player was told of %q in %s", secret, told)
		}
	}

	red.ask("POST play/attempts", exercise.Tried{Text: "a read", Rule: "canary-read"})
	same(t, "what the lead is told", got[debrief.Debrief](as(t, s, x.Keys["lead"]).ask("GET exercise/debrief", nil)).Detected[0].Findings[0].Rule, "canary-read")
	s.Stop()
	same(t, "the lead's log has the cause", strings.Contains(log.String(), "canary-read is broken"), true)
}
