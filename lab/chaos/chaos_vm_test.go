package chaos_test

import (
	"flag"
	"io/fs"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"amberlab/lab/cli"
	"amberlab/lab/labtest"
	"amberlab/scenarios"
)

var (
	seed   = flag.Uint64("seed", 1, "what orders the faults, and makes each one's choices")
	faults = flag.Int("faults", 0, "how many faults to inject; 0 is the short slice")
	from   = flag.Int("from", 0, "the number of the first fault")
	budget = flag.Duration("budget", 0, "unless 0, begin no fault after this long")
)

func TestMain(m *testing.M) {
	if len(os.Args) < 2 || strings.HasPrefix(os.Args[1], "-") {
		os.Exit(labtest.Main(m))
	}
	if text := os.Getenv(ordersVariable); text != "" {
		becomeVictim(text)
	}
	os.Exit(cli.Main(os.Args[1:]))
}

func TestChaos(t *testing.T) {
	r, trials := newRig(t), shortSlice(*seed)
	if *faults > 0 {
		trials = plan(*seed, *from, *faults)
	}
	began, passed, next := time.Now(), 0, 0
	for _, tr := range trials {
		if *budget > 0 && time.Since(began) > *budget {
			break
		}
		t.Run(tr.String(), func(t *testing.T) {
			r.inject(t, tr)
			if !t.Failed() {
				passed++
			}
		})
		next = tr.Number + 1
	}
	r.checkIndex(t, r.plain)
	r.checkIndex(t, r.small)
	checkNamespaces(t)
	t.Logf("%d faults of seed %d struck and passed; the next is number %d", passed, *seed, next)
}

// inject repeats a trial whose run outran its fault, which proves nothing.
func (r *rig) inject(t *testing.T, tr trial) {
	for range 3 {
		a := r.play(t, tr)
		a.check(t)
		if !a.struck.IsZero() || t.Failed() {
			return
		}
		t.Log("the fault did not strike")
		labtest.Check(t, r.disk.Empty())
		tr.Delay = 0
	}
	t.Error("the fault never struck")
}

func (a *aftermath) check(t *testing.T) {
	defer func() {
		if a.result != nil {
			t.Logf("%s after %d events and %d requests: %s", a.result.Outcome, a.result.Events, len(a.arrived()), a.result.Reason)
		}
		if t.Failed() {
			t.Logf("repeat it with `make chaos SEED=%d FROM=%d FAULTS=1`; the command said:\n%s", *seed, a.Number, a.stderr)
		}
	}()
	a.checkNothingRuns(t)
	a.startAgain(t)
	a.checkNothingGotOut(t)
	a.checkRecord(t)
	a.checkOutcome(t)
	a.checkReclaimed(t)
	a.checkSnapshot(t)
}

func TestPlanIsSeededAndWhole(t *testing.T) {
	all := plan(7, 0, 200)
	if !reflect.DeepEqual(all[150:160], plan(7, 150, 10)) || reflect.DeepEqual(all, plan(8, 0, 200)) {
		t.Error("the seed and the number do not decide a trial")
	}
	for _, tr := range all {
		if _, err := scenarios.Parse("chaos.yaml", []byte(tr.scenario())); err != nil {
			t.Fatalf("%s: %v", tr, err)
		}
	}
	if got, want := len(shortSlice(1)), len(stages)+len(spans)-1; got != want {
		t.Errorf("the short slice has %d trials, want %d", got, want)
	}
}

func TestOnlyTestsTapARun(t *testing.T) {
	repository := os.DirFS("../..")
	labtest.Check(t, fs.WalkDir(repository, "lab", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") {
			return err
		}
		source, err := fs.ReadFile(repository, name)
		if text := string(source); strings.Contains(text, "run.Tap(") || strings.Contains(text, `"amberlab/lab/chaos"`) {
			t.Errorf("%s would put a fault within a user's reach", name)
		}
		return err
	}))
}
