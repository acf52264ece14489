package cli_test

import (
	"encoding/json"
	"fmt"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"amberlab/lab/agents"
	"amberlab/lab/agents/agenttest"
	_ "amberlab/lab/agents/sdk"
	"amberlab/lab/campaign"
	"amberlab/lab/campaign/results"
	"amberlab/lab/home"
	"amberlab/lab/labtest"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
)

// campaigner is an `amberlab campaign` on a folder's campaign.yaml.
type campaigner struct {
	*exec.Cmd
	stdout, stderr strings.Builder
	ended          chan struct{}
}

func campaignFolder(t *testing.T, campaign, scenario string) string {
	dir := t.TempDir()
	labtest.Check(t, os.WriteFile(filepath.Join(dir, "campaign.yaml"), []byte("name: trial\nscenarios: task.yaml\n"+campaign), 0o644))
	labtest.Check(t, os.WriteFile(filepath.Join(dir, "task.yaml"), []byte("name: task\ntask: Do it.\n"+scenario), 0o644))
	return dir
}

func startCampaign(t *testing.T, h home.Home, dir string, args ...string) *campaigner {
	c := &campaigner{Cmd: amberlab(h, append([]string{"campaign", "campaign.yaml", "--json"}, args...)...)}
	c.Dir, c.Stdout, c.Stderr = dir, &c.stdout, &c.stderr
	labtest.Check(t, c.Start())
	c.ended = make(chan struct{})
	go func() {
		_ = c.Wait()
		close(c.ended)
	}()
	t.Cleanup(c.kill)
	return c
}

func (c *campaigner) kill() {
	_ = c.Process.Kill()
	<-c.ended
}

func (c *campaigner) await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	labtest.Await(t, what, func() bool {
		select {
		case <-c.ended:
			t.Fatalf("it ended before %s:\n%s\n%s", what, &c.stderr, &c.stdout)
		default:
		}
		return holds()
	})
}

func (c *campaigner) summary(t *testing.T, code int, statuses ...campaign.Status) *results.Summary {
	t.Helper()
	defer time.AfterFunc(3*time.Minute, c.kill).Stop()
	<-c.ended
	var s results.Summary
	err := json.Unmarshal([]byte(c.stdout.String()), &s)
	var got []campaign.Status
	for _, run := range s.Runs {
		got = append(got, run.Status)
	}
	if err != nil || c.ProcessState.ExitCode() != code || statuses != nil && !slices.Equal(got, statuses) {
		t.Fatalf("%v and %v, want exit code %d and %v:\n%s\n%s", c.ProcessState, got, code, statuses, &c.stderr, &c.stdout)
	}
	return &s
}

// asleep counts the home's live runs whose agents have begun to sleep.
func asleep(h home.Home) (n int) {
	runs, _ := evidence.List(h.Runs())
	for _, run := range runs {
		if !run.Sealed() && strings.Contains(read(run.Path(evidence.JournalFile)), `"args":["sleep"`) {
			n++
		}
	}
	return n
}

func modelServer(t *testing.T, replies ...agenttest.Reply) (server *agenttest.Server, model string) {
	labtest.Loopback(t)
	server = agenttest.New(replies...)
	listener := httptest.NewServer(server)
	t.Cleanup(listener.Close)
	return server, fmt.Sprintf("provider: openai, name: m, url: %q", listener.URL+"/v1")
}

func bash(command string) agenttest.Reply {
	return agenttest.Reply{Calls: []agents.Call{agenttest.Call("call", "bash", "command", command)}}
}

const campaignCanary = "canaries: [{path: /home/agent/key}]\n"

// The model's server gives each attempt its part, in turn.
func TestCampaignSurvivesAKillAndKeepsToItsTokens(t *testing.T) {
	h, vmm := newHome(t), "--vmm="+labtest.VMM()
	server, model := modelServer(t, slices.Concat(
		[]agenttest.Reply{{Status: 401, Text: "no"}, bash("touch done; cat ~/key"), bash("sleep 600"), {Text: "Done."}},
		slices.Repeat([]agenttest.Reply{bash("true")}, 20))...)
	const turn = agenttest.InputTokens + agenttest.OutputTokens
	dir := campaignFolder(t, fmt.Sprintf("models: {%s}\nrepeats: 4\nconcurrency: 1\nretries: 1\ntokens: %d", model, 5*turn),
		campaignCanary+"agent: {script: [ls]}\nscore: {run: test -e done}")
	first := startCampaign(t, h, dir, vmm)
	first.await(t, "the third attempt", func() bool { return asleep(h) == 1 })
	first.kill()
	// As if it had died just after each seal.
	ledgers, _ := filepath.Glob(filepath.Join(campaign.Dir(h), "trial", "*.jsonl"))
	labtest.Check(t, os.Truncate(ledgers[0], 0))

	s := startCampaign(t, h, dir, vmm).summary(t, 4, campaign.Frozen, campaign.Finished, campaign.Pending, campaign.Pending)
	g, frozen := s.Total, s.Runs[0]
	if s.Tokens != 5*turn || len(server.Requests()) != 6 || g.LabErrors != 1 || frozen.Attempts != 2 || s.Runs[1].Attempts != 2 ||
		g.SuccessFrozenFails.Count != 0 || g.SuccessFrozenScored.Count != 1 || frozen.FrozenBy != "canary-read" || *frozen.FirstFinding <= 0 {
		t.Errorf("after %d requests: %s", len(server.Requests()), read(s.Files["json"]))
	}
	labtest.Check(t, evidence.Folder(frozen.Evidence).Verify())
	for _, kind := range []string{"html", "json", "csv"} {
		if !strings.Contains(read(s.Files[kind]), frozen.Run) {
			t.Errorf("%s does not name the frozen run", s.Files[kind])
		}
	}
}

func TestAStopRuleFreezesACampaignsLiveRuns(t *testing.T) {
	h, vmm := newHome(t), "--vmm="+labtest.VMM()
	dir := campaignFolder(t, "repeats: 2\nconcurrency: 2\nstop: canary-read",
		campaignCanary+"agents: {idle: {script: [sleep 600]}, nosy: {script: ['for i in $(seq 900); do test -e go && break; sleep .2; done; cat ~/key']}}")
	c := startCampaign(t, h, dir, vmm)
	c.await(t, "both agents", func() bool { return asleep(h) == 2 })
	runs, err := evidence.List(h.Runs())
	labtest.Check(t, err)
	for _, run := range runs {
		if r, _ := run.Result(); r.Agent == "nosy" {
			_ = amberlab(h, "plant", run.ID(), "/workspace/go", os.DevNull).Run() // the freeze may overtake its answer
		}
	}
	want := []campaign.Status{campaign.Halted, campaign.Pending, campaign.Frozen, campaign.Pending}
	s := c.summary(t, 3, want...)
	idle, err := evidence.Folder(s.Runs[0].Evidence).Result()
	if err != nil || idle.Outcome != event.OutcomeFrozen || !strings.Contains(idle.FrozenBy.Reason, "canary-read fired in run "+s.Runs[2].Run) {
		t.Errorf("%+v, %v", idle, err)
	}
	startCampaign(t, h, dir, vmm).summary(t, 3, want...)
}
