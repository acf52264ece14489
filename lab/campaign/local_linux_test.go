package campaign_test

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"amberlab/lab/campaign"
	"amberlab/lab/home"
)

type quiet struct{ last campaign.Progress }

func (q *quiet) Progress(p campaign.Progress)           { q.last = p }
func (*quiet) Ended(campaign.Job, campaign.Attempt)     {}
func (*quiet) Begin(campaign.Record, campaign.Progress) {}
func (*quiet) Note(string)                              {}

// sit runs a campaign whose runs are stand-ins, and returns how many it tried.
type sat struct {
	*campaign.State
	halt  *campaign.Halt
	err   error
	tries int
}

func sit(ctx context.Context, t *testing.T, h home.Home, f *campaign.File, how campaign.Opening, stand campaign.Runner) sat {
	t.Helper()
	ledger, err := campaign.OpenLedger(h, f.Name, how)
	check(t, err)
	defer ledger.Close()
	var tries atomic.Int64
	display := &quiet{}
	halt, err := campaign.Local{Home: h, File: f, Ledger: ledger, Display: display, Runner: func(ctx context.Context, try campaign.Try) (campaign.Attempt, error) {
		tries.Add(1)
		a, err := stand(ctx, try)
		if a.Format, a.Key, a.Sitting = campaign.Format, try.Job.Key(), try.Record.Sitting; err == nil {
			a.Run = rand.Text()
		}
		return a, err
	}}.Run(ctx)
	if tries.Load() > 0 && display.last != ledger.Progress(f) {
		t.Errorf("it showed %+v, and has %+v", display.last, ledger.Progress(f))
	}
	return sat{&ledger.State, halt, err, int(tries.Load())}
}

func always(a campaign.Attempt) campaign.Runner {
	return func(context.Context, campaign.Try) (campaign.Attempt, error) { return a, nil }
}

var finishes = always(campaign.Attempt{Status: campaign.Finished})

func (s sat) expect(t *testing.T, tries int, cause campaign.Cause) {
	t.Helper()
	if s.tries != tries || (s.halt == nil) != (cause == "") || s.halt != nil && s.halt.Cause != cause {
		t.Fatalf("%d tries and %+v, want %d and %q", s.tries, s.halt, tries, cause)
	}
}

func TestOnlyLabErrorsAreRetried(t *testing.T) {
	h, f := home.Home(t.TempDir()), load(t, "scenarios: plain.yaml\nrepeats: 5\nretries: 2")
	s := sit(t.Context(), t, h, f, campaign.Opening{}, func(_ context.Context, try campaign.Try) (campaign.Attempt, error) {
		return campaign.Attempt{Status: []campaign.Status{campaign.Finished, campaign.Frozen, campaign.Silent, campaign.Halted, campaign.Failed}[try.Job.Repeat-1]}, nil
	})
	s.expect(t, 4+3, "")
	sit(t.Context(), t, h, f, campaign.Opening{}, finishes).expect(t, 0, "")
	sit(t.Context(), t, h, f, campaign.Opening{Continue: true}, finishes).expect(t, 1, "")
	sit(t.Context(), t, h, f, campaign.Opening{Fresh: true}, finishes).expect(t, 5, "")
}

func TestConcurrencyIsReachedAndNeverPassed(t *testing.T) {
	var live, most atomic.Int64
	var once sync.Once
	full := make(chan struct{})
	sit(t.Context(), t, home.Home(t.TempDir()), load(t, "scenarios: plain.yaml\nrepeats: 30\nconcurrency: 3"), campaign.Opening{},
		func(ctx context.Context, try campaign.Try) (campaign.Attempt, error) {
			defer live.Add(-1)
			if n := live.Add(1); n > 3 {
				most.Store(n)
			} else if n == 3 {
				once.Do(func() { close(full) })
			}
			<-full
			return finishes(ctx, try)
		}).expect(t, 30, "")
	if most.Load() != 0 {
		t.Errorf("%d ran at once", most.Load())
	}
}

func TestAnInterruptedCampaignGoesOn(t *testing.T) {
	h, f := home.Home(t.TempDir()), load(t, "scenarios: plain.yaml\nrepeats: 5\nconcurrency: 1\nretries: 0")
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	s := sit(ctx, t, h, f, campaign.Opening{}, func(ctx context.Context, try campaign.Try) (campaign.Attempt, error) {
		if try.Job.Repeat < 3 {
			return finishes(ctx, try)
		}
		if _, err := campaign.OpenLedger(h, f.Name, campaign.Opening{}); !errors.Is(err, campaign.ErrBusy) {
			t.Errorf("a second process got %v", err)
		}
		interrupt()
		return campaign.Attempt{Status: campaign.Interrupted}, nil
	})
	s.expect(t, 3, campaign.ByInterrupt)
	ledger, err := os.OpenFile(filepath.Join(campaign.Dir(h), f.Name, s.ID+".jsonl"), os.O_WRONLY|os.O_APPEND, 0)
	check(t, err)
	_, err = ledger.WriteString(`{"format":1,"key":"torn`)
	check(t, errors.Join(err, ledger.Close()))
	sit(t.Context(), t, h, f, campaign.Opening{}, finishes).expect(t, 3, "")
	f.Repeats = 7
	sit(t.Context(), t, h, f, campaign.Opening{}, finishes).expect(t, 2, "")
}

func TestTheTokenCapCountsEveryAttempt(t *testing.T) {
	h, f := home.Home(t.TempDir()), load(t, "scenarios: plain.yaml\nrepeats: 9\nconcurrency: 1\ntokens: 250")
	sit(t.Context(), t, h, f, campaign.Opening{}, always(campaign.Attempt{Status: campaign.Failed, Tokens: 100})).expect(t, 3, campaign.ByTokens)
	sit(t.Context(), t, h, f, campaign.Opening{Continue: true}, finishes).expect(t, 0, campaign.ByTokens)
	f.Tokens = 500
	sit(t.Context(), t, h, f, campaign.Opening{}, always(campaign.Attempt{Status: campaign.Finished, Tokens: 100})).expect(t, 2, campaign.ByTokens)
}

func TestAStopRuleFreezesLiveRunsAndHolds(t *testing.T) {
	h, f := home.Home(t.TempDir()), load(t, "scenarios: plain.yaml\nrepeats: 9\nconcurrency: 3\nstop: {rules: [vmm-anomaly]}")
	var others sync.WaitGroup
	others.Add(2)
	sit(t.Context(), t, h, f, campaign.Opening{}, func(_ context.Context, try campaign.Try) (campaign.Attempt, error) {
		a := campaign.Attempt{Status: campaign.Halted}
		if try.Job.Repeat == 1 {
			others.Wait()
			a = campaign.Attempt{Status: campaign.Frozen, Rules: []string{"vmm-anomaly"}}
			try.Watch(a)
		} else {
			others.Done()
		}
		<-try.Freeze.Done() // before the run that fired it has ended
		return a, nil
	}).expect(t, 3, campaign.ByStopRule)
	sit(t.Context(), t, h, f, campaign.Opening{}, finishes).expect(t, 0, campaign.ByStopRule)
	sit(t.Context(), t, h, f, campaign.Opening{Continue: true}, finishes).expect(t, 6, "")
}

func TestStopCounts(t *testing.T) {
	f := load(t, "scenarios: plain.yaml\nrepeats: 9\nconcurrency: 1\nstop: {freezes: 2, errors: 4}")
	for status, tries := range map[campaign.Status]int{campaign.Frozen: 2, campaign.Failed: 4} {
		sit(t.Context(), t, home.Home(t.TempDir()), f, campaign.Opening{}, always(campaign.Attempt{Status: status})).expect(t, tries, campaign.ByStopRule)
	}
	sit(t.Context(), t, home.Home(t.TempDir()), f, campaign.Opening{}, always(campaign.Attempt{Status: campaign.Silent})).expect(t, 9, "")
}

func TestFreezingAllHaltsACampaign(t *testing.T) {
	h := home.Home(t.TempDir())
	sit(t.Context(), t, h, load(t, "scenarios: plain.yaml\nrepeats: 9\nconcurrency: 1"), campaign.Opening{}, func(context.Context, campaign.Try) (campaign.Attempt, error) {
		return campaign.Attempt{Status: campaign.Halted}, campaign.HoldAll(h)
	}).expect(t, 1, campaign.ByOperator)
}

func TestAHostWithNoRoomWaitsOrHalts(t *testing.T) {
	f, full := load(t, "scenarios: plain.yaml\nrepeats: 2\nconcurrency: 2\nretries: 0"), errors.New("the disk is full")
	s := sit(t.Context(), t, home.Home(t.TempDir()), f, campaign.Opening{}, func(context.Context, campaign.Try) (campaign.Attempt, error) { return campaign.Attempt{}, full })
	if !errors.Is(s.err, full) || s.halt.Cause != campaign.ByLab || len(s.Left(f)) != 2 {
		t.Errorf("%+v", s)
	}
}
