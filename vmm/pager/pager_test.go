package pager

import (
	"bytes"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const testPages = 2048

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Error(err)
		t.FailNow()
	}
}

// guest is this process in a VMM's place, with a real userfaultfd and two regions.
type guest struct {
	file    *os.File
	content []byte
	parts   [2][]byte
	fd      int
}

func addressOf(b []byte) uint64 { return uint64(uintptr(unsafe.Pointer(&b[0]))) }

func newGuest(t *testing.T) *guest {
	if testing.Short() {
		t.Skip("needs root, for a userfaultfd")
	}
	g := &guest{content: make([]byte, testPages*pageSize)}
	var err error
	g.file, err = os.Create(filepath.Join(t.TempDir(), "memory"))
	must(t, errors.Join(err, g.file.Truncate(testPages*pageSize)))
	// Data and holes take turns, across the regions' border too.
	random := rand.NewChaCha8([32]byte{})
	for page := range testPages {
		if data := g.content[page*pageSize:][:pageSize]; page%700 < 400 && page%37 != 0 {
			_, _ = random.Read(data)
			_, err := g.file.WriteAt(data, int64(page)*pageSize)
			must(t, err)
		}
	}
	fd, _, errno := unix.Syscall(unix.SYS_USERFAULTFD, unix.O_CLOEXEC|unix.O_NONBLOCK, 0, 0)
	if errno != 0 {
		t.Fatalf("make a userfaultfd: %v (this test needs root, or -short to leave it out)", errno)
	}
	const api, register, withRemovals, missing = 0xc018aa3f, 0xc020aa00, 1 << 3, 1
	g.fd = int(fd)
	must(t, ioctl(fd, api, unsafe.Pointer(&[3]uint64{0xaa, withRemovals})))
	for i := range g.parts {
		g.parts[i], err = unix.Mmap(-1, 0, testPages/2*pageSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
		must(t, err)
		must(t, ioctl(fd, register, unsafe.Pointer(&[4]uint64{addressOf(g.parts[i]), uint64(len(g.parts[i])), missing})))
	}
	t.Cleanup(func() {
		must(t, errors.Join(unix.Close(g.fd), unix.Munmap(g.parts[0]), unix.Munmap(g.parts[1]), g.file.Close()))
	})
	return g
}

func (g *guest) mappings() []mapping {
	const half = testPages / 2 * pageSize
	return []mapping{{addressOf(g.parts[0]), half, 0, pageSize}, {addressOf(g.parts[1]), half, half, pageSize}}
}

func (g *guest) offer(t *testing.T, set WorkingSet, regions any, fds ...int) (*Pager, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	must(t, err)
	ours := os.NewFile(uintptr(pair[0]), "")
	conn, err := net.FileConn(ours)
	text, _ := json.Marshal(regions)
	must(t, errors.Join(err, ours.Close(), unix.Sendmsg(pair[1], text, unix.UnixRights(fds...), nil, 0), unix.Close(pair[1])))
	defer conn.Close()
	return Start(conn.(*net.UnixConn), g.file, set)
}

func (g *guest) start(t *testing.T, set WorkingSet) *Pager {
	p, err := g.offer(t, set, g.mappings(), g.fd)
	must(t, err)
	t.Cleanup(func() { must(t, errors.Join(p.Close(), p.Close(), p.Err())) })
	return p
}

func (g *guest) page(n int) []byte {
	return g.parts[n/(testPages/2)][n%(testPages/2)*pageSize:][:pageSize]
}

// want has the kernel read a page. A fault in Go's own code could stall the
// collector, and the pager with it.
func (g *guest) want(t *testing.T, n int, content []byte) {
	got := make([]byte, pageSize)
	_, err := unix.ProcessVMReadv(os.Getpid(), []unix.Iovec{{Base: &got[0], Len: pageSize}}, []unix.RemoteIovec{{Base: uintptr(addressOf(g.page(n))), Len: pageSize}}, 0)
	if err != nil || !bytes.Equal(got, content[:pageSize]) {
		t.Errorf("page %d starts %x, and should %x: %v", n, got[:8], content[:8], err)
	}
}

func (g *guest) resident(t *testing.T) (pages []int) {
	for n := range testPages {
		var state byte
		if _, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(addressOf(g.page(n))), pageSize, uintptr(unsafe.Pointer(&state))); errno != 0 {
			t.Fatal(errno)
		} else if state&1 != 0 {
			pages = append(pages, n)
		}
	}
	return pages
}

func TestEveryPageIsTheFilesOrZerosOnceDiscarded(t *testing.T) {
	for name, set := range map[string]WorkingSet{"recording": nil, "on demand": {}, "prefetching": {{3, 500}, {900, 1148}}} {
		t.Run(name, func(t *testing.T) {
			g := newGuest(t)
			g.start(t, set)
			var threads sync.WaitGroup
			for range 4 {
				threads.Go(func() {
					for _, n := range rand.Perm(testPages) {
						if n%5 != 0 {
							g.want(t, n, g.content[n*pageSize:])
						}
					}
				})
			}
			// A balloon takes pages that have been given, and pages that have not.
			for n := 0; n < testPages; n += 5 {
				must(t, unix.Madvise(g.page(n), unix.MADV_DONTNEED))
			}
			threads.Wait()
			for n := 0; n < testPages; n += 5 {
				g.want(t, n, make([]byte, pageSize))
			}
		})
	}
}

func TestRecordedSetIsPrefetched(t *testing.T) {
	touched := []int{1, 2, 3, 450, 1023, 1024, 2047}
	g := newGuest(t)
	p := g.start(t, nil)
	for _, n := range slices.Backward(touched) {
		g.want(t, n, g.content[n*pageSize:])
	}
	path := filepath.Join(t.TempDir(), "set")
	must(t, p.Recorded().Write(path))
	if g.want(t, 100, g.content[100*pageSize:]); p.Recorded() != nil {
		t.Error("the recording went on")
	}

	g = newGuest(t)
	g.start(t, ReadSet(path, testPages*pageSize))
	for deadline := time.Now().Add(time.Minute); !slices.Equal(g.resident(t), touched); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("with no fault, the guest has pages %v, and should have %v", g.resident(t), touched)
		}
	}
	if ReadSet(path, 2047*pageSize) != nil || ReadSet(g.file.Name(), testPages*pageSize) != nil || ReadSet(path+"-not", pageSize) != nil {
		t.Error("an unfit set was read")
	}
}

func TestBadHandshakeIsRefused(t *testing.T) {
	g := newGuest(t)
	with := func(change func(*mapping)) []mapping {
		all := g.mappings()
		change(&all[1])
		return all
	}
	for name, c := range map[string]struct {
		regions any
		fds     []int
		want    string
	}{
		"no descriptor":   {g.mappings(), nil, "sent none"},
		"a plain file":    {g.mappings(), []int{int(g.file.Fd())}, "sent none"},
		"two descriptors": {g.mappings(), []int{g.fd, g.fd}, "more than one"},
		"no list":         {"regions", []int{g.fd}, "malformed"},
		"too little":      {g.mappings()[:1], []int{g.fd}, "not the memory file"},
		"too much":        {with(func(m *mapping) { m.Size += 1 << 63 }), []int{g.fd}, "not the memory file"},
		"another offset":  {with(func(m *mapping) { m.Offset += pageSize }), []int{g.fd}, "not the memory file"},
		"huge pages":      {with(func(m *mapping) { m.PageSize = 2 << 20 }), []int{g.fd}, "not the memory file"},
	} {
		if _, err := g.offer(t, nil, c.regions, c.fds...); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestFaultOutsideTheRegionsStopsThePager(t *testing.T) {
	g := newGuest(t)
	regions := g.mappings()
	regions[1].Address = pageSize
	p, err := g.offer(t, nil, regions, g.fd)
	must(t, err)
	var thread sync.WaitGroup
	thread.Go(func() { g.want(t, testPages-1, make([]byte, pageSize)) })
	if <-p.Done(); p.Err() == nil || !strings.Contains(p.Err().Error(), "outside") {
		t.Errorf("got %v", p.Err())
	}
	_, err = zero(uintptr(g.fd), addressOf(g.page(testPages-1)), pageSize)
	must(t, err)
	thread.Wait()
}
