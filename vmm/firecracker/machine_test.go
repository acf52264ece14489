package firecracker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/vishvananda/netlink"

	"amberlab/vmm"
	"amberlab/vmm/network"
)

func TestStandInIsStrict(t *testing.T) {
	type body = map[string]any
	b := newBench(t, "")
	load := body{"snapshot_path": "s", "mem_backend": body{"backend_type": "File", "backend_path": "m"}}
	create := body{"snapshot_path": "s", "mem_file_path": "m"}
	done := refusal("done")
	_, err := b.driver.start(b.ctx, b.spec, map[string]string{rootFile: b.spec.RootDisk}, b.disk, func(m *machine) error {
		for _, c := range []struct {
			path string
			body body
			want string
		}{
			{"/entropy", body{"speed": 1}, "unknown field speed"},
			{"/entropy", body{"rate_limiter": body{"ops": body{"size": 1}}}, "missing field refill_time"},
			{"/vsock", body{"guest_cid": "3", "uds_path": "v"}, "invalid value for guest_cid"},
			{"/mmds", body{}, "invalid request"},
			{"/drives/a-b", body{"drive_id": "a-b", "is_root_device": false, "path_on_host": diskFile}, "invalid id"},
			{"/drives/a", body{"drive_id": "a", "is_root_device": false, "path_on_host": rootFile}, "permission denied"},
			{"/actions", body{"action_type": "InstanceStart"}, "not supported in this state"},
			{"/snapshot/create", create, "before the start"},
			{"/snapshot/load", load, "fresh process"},
		} {
			if err := m.api.put(b.ctx, c.path, c.body); err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("PUT %s %v: got %v, want %q", c.path, c.body, err, c.want)
			}
		}
		return done
	})
	if !errors.Is(err, done) {
		t.Fatal(err)
	}
	m := b.boot()
	wantError(t, m.api.put(b.ctx, "/entropy", body{}), "after the start")
	wantError(t, m.api.put(b.ctx, "/snapshot/create", create), "needs a paused machine")
}

func TestStandInBoot(t *testing.T) {
	b := newBench(t, "")
	m := b.boot()
	const (
		disk = `{"bandwidth":{"refill_time":1000,"size":536870912},"ops":{"refill_time":1000,"size":20000}}`
		nic  = `{"bandwidth":{"refill_time":1000,"size":134217728},"ops":{"refill_time":1000,"size":50000}}`
	)
	want := []string{
		`PUT /metrics {"metrics_path":"metrics"}`,
		`PUT /machine-config {"mem_size_mib":8,"smt":false,"vcpu_count":3}`,
		`PUT /boot-source {"boot_args":"console=ttyS0 reboot=k i8042.noaux i8042.nomux i8042.nopnp i8042.dumbkbd quiet panic=0","initrd_path":"initrd","kernel_image_path":"kernel"}`,
		`PUT /drives/root {"cache_type":"Unsafe","drive_id":"root","is_read_only":true,"is_root_device":false,"path_on_host":"root","rate_limiter":` + disk + `}`,
		`PUT /drives/disk {"cache_type":"Unsafe","drive_id":"disk","is_read_only":false,"is_root_device":false,"path_on_host":"disk","rate_limiter":` + disk + `}`,
		`PUT /network-interfaces/eth0 {"guest_mac":"` + network.GuestMAC.String() + `","host_dev_name":"tap0","iface_id":"eth0","rx_rate_limiter":` + nic + `,"tx_rate_limiter":` + nic + `}`,
		`PUT /vsock {"guest_cid":3,"uds_path":"vsock.sock"}`,
		`PUT /entropy {}`,
		`PUT /balloon {"amount_mib":0,"deflate_on_oom":true,"stats_polling_interval_s":5}`,
		`PUT /actions {"action_type":"InstanceStart"}`,
		`GET /`,
	}
	if diff := cmp.Diff(want, b.requests(m)); diff != "" {
		t.Errorf("requests (-want +got):\n%s", diff)
	}

	limits, err := os.ReadFile(fmt.Sprintf("/proc/%d/limits", m.PID()))
	must(t, err)
	if !regexp.MustCompile(fmt.Sprintf(`Max file size +%d +%[1]d `, vmm.MaxState)).Match(limits) {
		t.Errorf("want files limited to the largest that a snapshot has:\n%s", limits)
	}
	var tap netlink.Link
	must(t, b.spec.Network.Do(func() (err error) {
		tap, err = netlink.LinkByName(network.TapName)
		return err
	}))
	if owner := tap.(*netlink.Tuntap).Owner; int(owner) != m.jail.UID {
		t.Errorf("the tap belongs to %d, want %d", owner, m.jail.UID)
	}
	must(t, m.Err())

	must(t, m.Close())
	<-m.Done()
	wantError(t, m.Err(), "killed", "the stand-in is running")
	b.wantNothingLeft()
	if got := b.console.String(); got != consoleText {
		t.Errorf("the console has %q, want only the guest's %q", got, consoleText)
	}
}

func TestStandInRestore(t *testing.T) {
	from := snapshot(t)
	t.Run("is paused until resumed", func(t *testing.T) {
		b := newBench(t, "")
		m := b.keep(b.driver.Restore(b.ctx, b.spec, from))
		want := []string{
			`PUT /metrics {"metrics_path":"metrics"}`,
			`PUT /snapshot/load {"mem_backend":{"backend_path":"memory","backend_type":"File"},"resume_vm":false,"snapshot_path":"state"}`,
			`PATCH /vm {"state":"Paused"}`,
		}
		if diff := cmp.Diff(want, b.requests(m)); diff != "" {
			t.Errorf("requests (-want +got):\n%s", diff)
		}
		resumed := make(chan error, 1)
		go func() {
			for b.ctx.Err() == nil {
				if text, _ := os.ReadFile(filepath.Join(m.jail.Root, transcriptFile)); strings.Contains(string(text), "CONNECT") {
					break
				}
				time.Sleep(time.Millisecond)
			}
			resumed <- m.Resume(b.ctx)
		}()
		b.wantEcho(m)
		must(t, <-resumed)
	})
	t.Run("refuses a VMM with no seccomp filter", func(t *testing.T) {
		b := newBench(t, noSeccomp)
		wantError(t, errorOf(b.driver.Restore(b.ctx, b.spec, from)), "no seccomp filter")
		b.wantNothingLeft()
	})
	t.Run("says why a load failed", func(t *testing.T) {
		b, damaged := newBench(t, ""), from
		damaged.State = b.spec.Kernel
		wantError(t, errorOf(b.driver.Restore(b.ctx, b.spec, damaged)), "PUT /snapshot/load", "the state is damaged")
		b.wantNothingLeft()
	})
	t.Run("refuses memory that the VMM could write", func(t *testing.T) {
		b := newBench(t, "")
		must(t, os.Chmod(from.Memory, 0o666))
		wantError(t, errorOf(b.driver.Restore(b.ctx, b.spec, from)), "read-only to all")
		b.wantNothingLeft()
	})
}

func TestStandInFailedBootLeavesNothing(t *testing.T) {
	for q, want := range map[quirk][]string{
		noSeccomp:   {"no seccomp filter", "official release"},
		diesAtStart: {"exit status 148", "its last words"},
	} {
		t.Run(string(q), func(t *testing.T) {
			b := newBench(t, q)
			wantError(t, errorOf(b.driver.Boot(b.ctx, b.spec, b.disk)), want...)
			b.wantNothingLeft()
		})
	}
}

func TestStandInSave(t *testing.T) {
	b := newBench(t, "")
	m := b.boot()
	wantError(t, errorOf(m.Save(b.ctx, vmm.Whole)), "not paused")
	if slices.ContainsFunc(b.requests(m), func(r string) bool { return strings.Contains(r, "/snapshot/create") }) {
		t.Error("a running machine was asked for a snapshot, which would reset its control connection")
	}
	must(t, m.Pause(b.ctx))
	var saves []*vmm.Saved
	for range 2 {
		saved, err := m.Save(b.ctx, vmm.Whole)
		must(t, err)
		defer saved.Close()
		saves = append(saves, saved)
	}
	must(t, m.Close())
	for i, saved := range saves {
		memory, err := io.ReadAll(saved.Memory)
		must(t, err)
		disk, err := io.ReadAll(saved.Disk)
		must(t, err)
		if len(memory) != testMemory || memory[0] != byte('1'+i) || string(disk) != "blank disk" {
			t.Errorf("save %d has %d bytes of memory from save %c, and the disk %q", i+1, len(memory), memory[0], disk)
		}
	}
}

func TestStandInSaveRefusesSwappedFiles(t *testing.T) {
	for q, want := range map[quirk]string{
		linksMemory:    "symbolic links",
		pipesMemory:    "take saved-memory",
		shortensMemory: "take saved-memory",
		renamesShared:  "take saved-state",
		growsDisk:      "take disk",
	} {
		t.Run(string(q), func(t *testing.T) {
			b := newBench(t, q)
			m := b.boot()
			must(t, m.Pause(b.ctx))
			wantError(t, errorOf(m.Save(b.ctx, vmm.Whole)), want)
		})
	}
}

func TestStandInDeathInACall(t *testing.T) {
	b := newBench(t, diesInSnapshot)
	m := b.boot()
	must(t, m.Pause(b.ctx))
	wantError(t, errorOf(m.Save(b.ctx, vmm.Whole)), "save the machine", "exit status 148", "its last words")
	<-m.Done()
	if strings.Contains(m.Err().Error(), "\x1b") {
		t.Errorf("the VMM's words reach the terminal unescaped: %q", m.Err())
	}
	wantError(t, m.Resume(b.ctx), "exit status 148")
	wantError(t, errorOf(m.Dial(b.ctx)), "exit status 148")
}

// soon returns a context that ends with errSoon, for a call that would never return.
func (b *bench) soon() context.Context {
	ctx, cancel := context.WithTimeoutCause(b.ctx, 200*time.Millisecond, errSoon)
	b.Cleanup(cancel)
	return ctx
}

var errSoon = errors.New("the caller gave up")

func TestStandInOutlivesACancelledCall(t *testing.T) {
	b := newBench(t, hangsInSnapshot)
	m := b.boot()
	must(t, m.Pause(b.ctx))
	if _, err := m.Save(b.soon(), vmm.Whole); !errors.Is(err, errSoon) {
		t.Fatalf("got %v, want the context's cause", err)
	}
	must(t, m.Resume(b.ctx))
	b.wantEcho(m)
}

func TestStandInFloodIsBounded(t *testing.T) {
	b := newBench(t, floods)
	m := b.boot()
	wantError(t, errorOf(m.Balloon(b.ctx)), "over 64 KiB")
	must(t, m.Pause(b.ctx))
	must(t, m.Close())
	if text := m.Err().Error(); len(text) > 2048 || !strings.HasSuffix(text, "xxx") {
		t.Errorf("want the end of the log alone, got %d bytes: %.100s", len(text), text)
	}
}

func TestStandInSwappedSocketIsRefused(t *testing.T) {
	for name, swap := range map[string]func(from, to string) error{"symbolic link": os.Symlink, "another user's socket": os.Link} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t, "")
			m := b.boot()
			dir, err := os.MkdirTemp("", "")
			must(t, err)
			defer os.RemoveAll(dir)
			decoy, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(dir, "decoy")})
			must(t, err)
			defer decoy.Close()
			for _, socket := range []string{apiSocket, vsockSocket} {
				path := filepath.Join(m.jail.Root, socket)
				must(t, errors.Join(os.Remove(path), swap(decoy.Addr().String(), path)))
			}
			wantError(t, m.Pause(b.ctx), "not the VMM's own socket")
			wantError(t, errorOf(m.Dial(b.ctx)), "not the VMM's own socket")

			// Connections queue in order, so ours is first only if there was no other.
			ours, err := net.Dial("unix", decoy.Addr().String())
			must(t, err)
			must(t, errors.Join(errorOf(fmt.Fprint(ours, "first")), ours.Close()))
			first, err := decoy.Accept()
			must(t, err)
			defer first.Close()
			if got, _ := io.ReadAll(first); string(got) != "first" {
				t.Errorf("the decoy was reached, and sent %q", got)
			}
		})
	}
}

func (b *bench) wantEcho(m *machine) {
	b.Helper()
	ctx, cancel := context.WithCancel(b.ctx)
	conn, err := m.Dial(ctx)
	cancel() // the connection must outlive its context
	must(b, err)
	defer conn.Close()
	defer context.AfterFunc(b.ctx, func() { _ = conn.Close() })()
	must(b, errorOf(io.WriteString(conn, " again")))
	got := make([]byte, len(guestHello+" again"))
	must(b, errorOf(io.ReadFull(conn, got)))
	if string(got) != guestHello+" again" {
		b.Errorf("read %q from the guest", got)
	}
}

func TestStandInDial(t *testing.T) {
	for _, q := range []quirk{slowToListen, losesFirstDial} {
		t.Run("reaches one that "+string(q), func(t *testing.T) {
			b := newBench(t, q)
			b.wantEcho(b.boot())
		})
	}
	t.Run("ends with its context", func(t *testing.T) {
		b := newBench(t, neverListens)
		m := b.boot()
		if _, err := m.Dial(b.soon()); !errors.Is(err, errSoon) {
			t.Errorf("got %v, want the context's cause", err)
		}
	})
	t.Run("ends with the VMM", func(t *testing.T) {
		b := newBench(t, neverListens)
		m := b.boot()
		context.AfterFunc(b.soon(), func() { _ = m.Close() })
		wantError(t, errorOf(m.Dial(b.ctx)), "the VMM ended")
	})
	t.Run("gives up no request while paused", func(t *testing.T) {
		b := newBench(t, "")
		m := b.boot()
		must(t, m.Pause(b.ctx))
		if _, err := m.dialOnce(b.soon(), time.Millisecond); !errors.Is(err, errSoon) {
			t.Errorf("got %v, want it to wait until its context ends", err)
		}
	})
	t.Run("refuses an endless greeting", func(t *testing.T) {
		b := newBench(t, babblesInDial)
		wantError(t, errorOf(b.boot().Dial(b.ctx)), `the VMM answered "OK 11111111111"`)
	})
}

func TestStandInBalloon(t *testing.T) {
	b := newBench(t, "")
	m := b.boot()
	must(t, m.SetBalloon(b.ctx, 3<<20+5))
	if size, err := m.Balloon(b.ctx); err != nil || size != 3<<20 {
		t.Errorf("got %d, %v, want 3 MiB", size, err)
	}
	for _, size := range []int64{-1, testMemory + 1} {
		wantError(t, m.SetBalloon(b.ctx, size), "not from 0 to")
	}
	wantError(t, errorOf(newBench(t, overstatesMemory).boot().Balloon(b.ctx)), "no size from 0 to")
}

func TestStandInMetricsAreTotals(t *testing.T) {
	b := newBench(t, "")
	m := b.boot()
	for i := 1; i <= 50; i++ {
		got, err := m.Metrics(b.ctx)
		must(t, err)
		if want := fmt.Sprintf(`{"block":{"read_count":%d}}`, 7*i); string(got) != want {
			t.Fatalf("got %s, want %s", got, want)
		}
	}
}
