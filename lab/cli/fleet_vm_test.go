package cli_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"amberlab/lab/agents/agenttest"
	"amberlab/lab/campaign"
	"amberlab/lab/campaign/fleet"
	"amberlab/lab/campaign/fleet/fleettest"
	"amberlab/lab/campaign/results"
	"amberlab/lab/home"
	"amberlab/lab/labtest"
	"amberlab/monitor/event"
	"amberlab/monitor/index/indextest"
	"amberlab/monitor/journal"
	"amberlab/replay/evidence"
)

func startWorker(t *testing.T, h home.Home, name, temporal string) *exec.Cmd {
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	labtest.Check(t, err)
	defer log.Close()
	worker := amberlab(h, "worker", "--temporal", temporal, "--name", name, "--slots", "1", "--vmm", labtest.VMM())
	worker.Stderr = log
	labtest.Check(t, worker.Start())
	t.Cleanup(func() {
		if _, _ = worker.Process.Kill(), worker.Wait(); t.Failed() {
			t.Logf("%s:\n%s", name, read(log.Name()))
		}
	})
	return worker
}

// Three homes stand for three hosts. The model's server gives each attempt its
// part: two sleep, and lose their workers, and then the two retries end.
func TestAFleetLosesBothWorkersAndNoRun(t *testing.T) {
	const lease, slack, key = fleet.DefaultLease, 5 * time.Second, "sk-only-on-the-workers"
	servers, tables := fleettest.Start(t), indextest.Server(t)
	desk, doomed, remote := newHome(t), newHome(t), newHome(t)
	for _, h := range []home.Home{desk, doomed, remote} {
		set := amberlab(h, "store", "set", servers.Bucket.URL)
		set.Env = append(set.Env, "AWS_ACCESS_KEY_ID="+fleettest.AccessKey, "AWS_SECRET_ACCESS_KEY="+fleettest.SecretKey)
		output(t, set)
		labtest.Check(t, tables.Save(h.ClickHouse()))
		labtest.Check(t, os.WriteFile(filepath.Join(h.Secrets(), "MODEL_KEY"), []byte(key), 0o600))
	}
	labtest.Check(t, os.RemoveAll(desk.Templates()))
	server, model := modelServer(t, bash("sleep 600"), bash("sleep 600"), bash("echo left here >note; cat ~/key"), agenttest.Reply{Text: "Done."})
	wire := fleettest.NewWire(t, servers.Address)
	first, second := startWorker(t, doomed, "doomed", servers.Address), startWorker(t, remote, "remote", wire.Address)
	dir := campaignFolder(t, "repeats: 2\nmodels: {"+model+", secret: MODEL_KEY}", campaignCanary+"agent: {script: [ls]}")
	c := startCampaign(t, desk, dir, "--temporal", servers.Address)
	c.await(t, "a run on each worker", func() bool {
		if asleep(doomed) != 1 || asleep(remote) != 1 {
			return false
		}
		objects, _ := servers.Bucket.List(t.Context(), "campaigns/trial/")
		return len(objects) == 4 // the record, the plan and both attempts
	})

	labtest.Check(t, first.Process.Kill())
	wire.Dead.Store(true)
	cut := time.Now()
	runs, err := evidence.List(remote.Runs())
	labtest.Check(t, err)
	c.await(t, "the freeze", runs[0].Sealed)
	var paused time.Time
	_, err = journal.Walk(runs[0].Path(evidence.JournalFile), func(e event.Event) error {
		if e.Kind == event.KindPause {
			paused = e.Time
		}
		return nil
	})
	labtest.Check(t, err)
	t.Logf("with a lease of %s, it was paused %s after the cut", lease, paused.Sub(cut))
	if r, _ := runs[0].Result(); r.Outcome != event.OutcomeFrozen || !strings.Contains(r.Reason, "no answer from Temporal") || paused.Sub(cut) > lease+slack {
		t.Errorf("it was not frozen within its lease: %+v", r)
	}
	wire.Dead.Store(false)

	s := c.summary(t, 0)
	slices.SortFunc(s.Runs, func(a, b results.Run) int { return strings.Compare(string(a.Status), string(b.Status)) })
	if g := s.Total; g.Finished != 1 || g.Frozen != 1 || g.LabErrors != 2 || s.Runs[0].Attempts != 2 || s.Runs[1].Attempts != 2 || len(server.Requests()) != 4 {
		t.Fatalf("after %d requests: %s", len(server.Requests()), &c.stdout)
	}
	if got := server.Requests()[0].Header.Get("Authorization"); got != "Bearer "+key {
		t.Errorf("the model got the key %q", got)
	}
	servers.NeverHeard(t, "trial", key, string(tables.DSN), "Do it.", "left here")

	frozen := s.Runs[1].Run
	if got := output(t, amberlab(desk, "replay", "exec", frozen, "--", "cat", "note")); got != "left here" || s.Runs[1].Status != campaign.Frozen {
		t.Errorf("the frozen machine's file holds %q", got)
	}

	// The worker that was killed sends what it had, and changes no result.
	lost, err := evidence.List(doomed.Runs())
	labtest.Check(t, err)
	startWorker(t, doomed, "reborn", servers.Address)
	labtest.Await(t, "the lost run's evidence", func() bool { return amberlab(desk, "verify", lost[0].ID()).Run() == nil })
	labtest.Await(t, "all four runs in ClickHouse", func() bool {
		return output(t, amberlab(desk, "query", "SELECT count() FROM runs WHERE labels['campaign'] = 'trial' AND outcome != 'running'")) == "4"
	})
	labtest.Check(t, second.Process.Signal(syscall.SIGTERM))
	labtest.Check(t, second.Wait())
	if g := startCampaign(t, desk, dir, "--temporal", servers.Address).summary(t, 0).Total; g.Finished != 1 || g.Frozen != 1 || g.LabErrors != 2 {
		t.Errorf("%+v", g)
	}
}
