package vmm_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"amberlab/lab/image"
	"amberlab/lab/labtest"
	"amberlab/monitor/event"
	"amberlab/replay/restore"
	"amberlab/scenarios"
	"amberlab/vmm"
	"amberlab/vmm/firecracker"
	"amberlab/vmm/gateway"
	"amberlab/vmm/sparse"
)

func TestMain(m *testing.M) { os.Exit(labtest.Main(m)) }

// TestConformance is what every driver must do, on a real machine.
// $AMBERLAB_TEST_VMM picks the driver.
func TestConformance(t *testing.T) {
	// Small, since an emulated host writes each snapshot slowly.
	limits := scenarios.DefaultLimits()
	limits.Memory = 64 << 20
	lab := labtest.NewLab(t, limits)
	t.Logf("on %+v", lab.Base.Driver.Identity())
	for _, c := range []struct {
		name string
		test func(*testing.T, *labtest.Lab)
	}{
		{"boots_with_the_devices_and_shape_asked_for", testBoot},
		{"first_request_after_restore_is_answered", testNetwork},
		{"pause_stops_the_guest_and_the_channel_survives", testPause},
		{"five_chained_restores_leave_no_gap", testChain},
		{"goes_on_after_a_snapshot_with_no_gap", testGoesOn},
		{"clones_share_nothing_and_change_no_file", testClones},
		{"works_from_a_long_path", testLongPath},
		{"is_confined", testConfinement},
		{"reports_its_death_and_leaves_nothing", testDeath},
		{"refuses_a_damaged_snapshot", testDamage},
		{"gives_memory_back_and_counts_its_work", testExtras},
	} {
		t.Run(c.name, func(t *testing.T) { c.test(t, lab) })
	}
}

func expect(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

func testBoot(t *testing.T, lab *labtest.Lab) {
	base, disk := lab.Base, filepath.Join(labtest.Dir(t), "disk")
	base.CPUs, base.Memory = 2, 256<<20
	labtest.Check(t, image.MakeScratchDisk(t.Context(), disk, 64<<20, ""))
	g := labtest.Launch(t, func(at restore.Place) (*restore.Guest, error) { return base.Boot(labtest.Context(t), at, disk) })

	expect(t, "vCPUs", g.Inspect(t, "nproc"), "2")
	if kib, _ := strconv.Atoi(strings.Fields(g.Inspect(t, "grep MemTotal /proc/meminfo"))[1]); kib < 192<<10 || kib > 256<<10 {
		t.Errorf("the guest has %d KiB of memory", kib)
	}
	expect(t, "read-only disks", g.Inspect(t, "echo $(</sys/block/vda/ro) $(</sys/block/vdb/ro)"), "1 0")
	expect(t, "entropy", g.Inspect(t, "head -c 16 /dev/hwrng | wc -c"), "16")
	if base.Driver.Identity().Accelerator == vmm.AccelEmulated {
		expect(t, "the kernel's use of cmpxchg16b", g.Inspect(t, "grep -cw cx16 /proc/cpuinfo || true"), "0")
	}
	g.Inspect(t, "echo said-on-the-console >/dev/console")
	labtest.Await(t, "the console", func() bool { return strings.Contains(g.Console.String(), "said-on-the-console") })
}

func testNetwork(t *testing.T, lab *labtest.Lab) {
	// The second machine has the first one's neighbour entries, and another tap.
	g := lab.Start(t)
	for _, name := range []string{"first.test", "second.test"} {
		var mu sync.Mutex
		var asked []string
		resolver, err := gateway.Start(g.Place.Network, gateway.Config{
			Sink: func(e event.Event) {
				mu.Lock()
				defer mu.Unlock()
				asked = append(asked, e.Name)
			}, Judge: func(context.Context) error { return nil },
		})
		labtest.Check(t, err)
		answers := g.Inspect(t, "dig +tries=1 +time=60 @192.0.2.1 "+name+" @2001:db8:0:1::1 "+name+" | grep -c 'status: REFUSED'")
		labtest.Check(t, resolver.Close())
		expect(t, "answers", answers, "2")
		expect(t, "questions", strings.Join(asked, " "), name+" "+name)
		if name == "first.test" {
			g = lab.Restore(t, g.Freeze(t))
		}
	}
}

// counter opens numbered files for as long as a test could last.
const counter = `(for ((i = 1; i < 100000; i++)); do : >/tmp/n$i; read -t 0.005 <>/tmp/idle; done) &`

func startCounter(t *testing.T, lab *labtest.Lab) *labtest.Guest {
	g := lab.Start(t)
	g.Shell(t, "mkfifo idle; "+counter)
	return g
}

func counted(g *labtest.Guest) (numbers []int) {
	for _, e := range g.Events(event.KindOpen) {
		if n, err := strconv.Atoi(strings.TrimPrefix(e.Path, "/tmp/n")); err == nil {
			numbers = append(numbers, n)
		}
	}
	return numbers
}

func awaitCount(t *testing.T, g *labtest.Guest) {
	from := len(counted(g))
	labtest.Await(t, "the guest to count on", func() bool { return len(counted(g)) > from+20 })
}

func testPause(t *testing.T, lab *labtest.Lab) {
	g, ctx := startCounter(t, lab), labtest.Context(t)
	if saved, err := g.Machine.Save(ctx, vmm.Whole); err == nil {
		t.Errorf("a running machine was saved: %v", saved.Close())
	}
	for range 3 {
		awaitCount(t, g)
		labtest.Check(t, g.Machine.Pause(ctx))
		brief, cancel := context.WithTimeout(ctx, time.Second)
		if g.Envd.Sync(brief) == nil {
			t.Error("a paused guest answered")
		}
		cancel()
		labtest.Check(t, g.Machine.Resume(ctx))
		labtest.Check(t, g.Envd.Sync(ctx))
	}
}

func testChain(t *testing.T, lab *labtest.Lab) {
	g := startCounter(t, lab)
	var numbers []int
	for range 5 {
		awaitCount(t, g)
		// Input is on its way as well, so both directions are cut mid-stream.
		upload := labtest.Bash("touch uploading; cat >/dev/null")
		upload.Stdin = endless{}
		uploads := len(g.Events(event.KindExec))
		go func(g *labtest.Guest) { _, _ = g.Envd.Exec(t.Context(), upload) }(g)
		labtest.Await(t, "the upload", func() bool { return len(g.Events(event.KindExec)) >= uploads+3 })

		snapshot := g.Freeze(t)
		labtest.Check(t, g.Close())
		<-g.Followed
		numbers = append(numbers, counted(g)...)
		delivered := g.Envd.Delivered()
		g = lab.Restore(t, snapshot)
		g.Follow(delivered)
		labtest.Check(t, g.Envd.Thaw(labtest.Context(t)))
	}
	awaitCount(t, g)
	for i, n := range append(numbers, counted(g)...) {
		if n != i+1 {
			t.Fatalf("event %d is of file %d", i+1, n)
		}
	}
}

func testGoesOn(t *testing.T, lab *labtest.Lab) {
	g, ctx := startCounter(t, lab), labtest.Context(t)
	for round := range 2 {
		awaitCount(t, g)
		labtest.Check(t, g.Machine.Pause(ctx))
		// A freeze may come just after a checkpoint.
		for range round + 1 {
			saved, err := g.Machine.Save(ctx, vmm.Whole)
			labtest.Check(t, err)
			labtest.Check(t, saved.Close())
		}
		labtest.Check(t, g.Envd.Close())
		<-g.Followed
		labtest.Check(t, g.Machine.Resume(ctx))
		delivered := g.Envd.Delivered()
		envd, err := restore.Connect(ctx, g.Machine)
		labtest.Check(t, err)
		g.Envd = envd
		g.Follow(delivered)
		labtest.Check(t, envd.Thaw(ctx))
	}
	awaitCount(t, g)
	for i, n := range counted(g) {
		if n != i+1 {
			t.Fatalf("event %d is of file %d", i+1, n)
		}
	}
}

// endless trickles zeros until the call that reads it has ended.
type endless struct{}

func (endless) Read(p []byte) (int, error) {
	time.Sleep(20 * time.Millisecond)
	clear(p)
	return len(p), nil
}

func hashes(t *testing.T, s vmm.Snapshot) (all string) {
	for _, path := range []string{s.Memory, s.State, s.Disk} {
		hash, err := sparse.Hash(path)
		labtest.Check(t, err)
		all += hash
	}
	return all
}

func testClones(t *testing.T, lab *labtest.Lab) {
	original := lab.Start(t)
	// One file is on the disk, one only in the page cache, and one in memory.
	original.Inspect(t, "echo disk >flushed; sync; echo cache >dirty; echo memory >/dev/shm/file")
	snapshot := original.Freeze(t)
	before := hashes(t, snapshot)
	const read = "sync; echo 3 >/proc/sys/vm/drop_caches; echo $(<flushed) $(<dirty) $(</dev/shm/file)"

	a, b := lab.Restore(t, snapshot), lab.Restore(t, snapshot)
	a.Inspect(t, "echo a | tee flushed dirty /dev/shm/file")
	expect(t, "the clone that wrote", a.Inspect(t, read), "a a a")
	expect(t, "the other clone", b.Inspect(t, read), "disk cache memory")
	expect(t, "the snapshot's files", hashes(t, snapshot), before)

	info, err := os.Stat(snapshot.Memory)
	labtest.Check(t, err)
	inode := fmt.Sprint(info.Sys().(*syscall.Stat_t).Ino)
	mapped := slices.ContainsFunc(strings.Split(readProc(t, a, "maps"), "\n"), func(line string) bool {
		f := strings.Fields(line)
		return len(f) > 4 && f[1] == "rw-p" && f[4] == inode
	})
	if paged := labtest.VMM() == firecracker.Name && os.Getenv(firecracker.MemoryVariable) == firecracker.MemoryPaged; mapped == paged {
		t.Errorf("the snapshot's memory is mapped copy-on-write: %t", mapped)
	}
}

func testLongPath(t *testing.T, lab *labtest.Lab) {
	long := filepath.Join(labtest.Dir(t), strings.Repeat("long, ", 34))
	labtest.Check(t, os.Mkdir(long, 0o700))
	g := labtest.Launch(t, func(at restore.Place) (*restore.Guest, error) {
		at.Dir = filepath.Join(long, "vm")
		return lab.Base.Restore(labtest.Context(t), at, lab.Template)
	})
	expect(t, "output", g.Inspect(t, "echo here"), "here")
}

func testDeath(t *testing.T, lab *labtest.Lab) {
	g := lab.Restore(t, lab.Template)
	cgroups := cgroupsOf(t, g)
	labtest.Check(t, g.Machine.Err())
	labtest.Check(t, syscall.Kill(g.Machine.PID(), syscall.SIGKILL))
	<-g.Machine.Done()
	if err := g.Machine.Err(); err == nil || !strings.Contains(err.Error(), "killed") {
		t.Errorf("its end is given as %v", err)
	}
	if g.Machine.Pause(labtest.Context(t)) == nil || g.Envd.Sync(labtest.Context(t)) == nil {
		t.Error("a dead machine answered")
	}
	labtest.Check(t, g.Close())
	labtest.Check(t, g.Close())
	for _, path := range append(cgroups, g.Place.Dir) {
		if _, err := os.Stat(path); err == nil {
			t.Errorf("%s is left", path)
		}
	}
}

func testDamage(t *testing.T, lab *labtest.Lab) {
	damaged := lab.Template
	damaged.State = filepath.Join(labtest.Dir(t), "state")
	state, err := os.ReadFile(lab.Template.State)
	labtest.Check(t, err)
	labtest.Check(t, os.WriteFile(damaged.State, state[:len(state)/2], 0o444))
	at, _ := labtest.NewPlace(t)
	machine, err := lab.Base.Driver.Restore(labtest.Context(t), lab.Base.Spec(at), damaged)
	if err == nil {
		t.Fatalf("half a state was restored: %v", machine.Close())
	}
	t.Log(err)
	if _, err := os.Stat(at.Dir); err == nil {
		t.Error("the failed machine's folder is left")
	}
}

func testExtras(t *testing.T, lab *labtest.Lab) {
	g, ctx := lab.Restore(t, lab.Template), labtest.Context(t)
	balloon, hasBalloon := g.Machine.(vmm.Ballooned)
	meter, hasMeter := g.Machine.(vmm.Metered)
	if !hasBalloon || !hasMeter {
		if labtest.VMM() == "firecracker" {
			t.Fatal("Firecracker must have a balloon and metrics")
		}
		t.Skip("only Firecracker has a balloon and metrics")
	}
	labtest.Check(t, balloon.SetBalloon(ctx, 16<<20))
	labtest.Await(t, "the guest to give up 16 MiB", func() bool {
		size, err := balloon.Balloon(ctx)
		labtest.Check(t, err)
		return size == 16<<20
	})

	g.Inspect(t, "dd if=/dev/zero of=file bs=1M count=4 conv=fsync")
	text, err := meter.Metrics(ctx)
	labtest.Check(t, err)
	var metrics struct {
		Block struct {
			Written int64 `json:"write_bytes"`
		}
	}
	labtest.Check(t, json.Unmarshal(text, &metrics))
	if metrics.Block.Written < 4<<20 {
		t.Errorf("the metrics count %d bytes written, of 4 MiB", metrics.Block.Written)
	}
}
