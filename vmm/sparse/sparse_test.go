package sparse

import (
	"bytes"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// holey makes a file with holes between the given pieces, by offset.
func holey(t *testing.T, size int64, pieces map[int64][]byte) *os.File {
	t.Helper()
	file, err := os.CreateTemp(t.TempDir(), "")
	must(t, err)
	t.Cleanup(func() { file.Close() })
	for offset, piece := range pieces {
		_, err := file.WriteAt(piece, offset)
		must(t, err)
	}
	must(t, file.Truncate(size))
	return file
}

func hashOf(t *testing.T, path string) string {
	t.Helper()
	hash, err := Hash(path)
	must(t, err)
	return hash
}

// checkCopy compares a file with its copy, and its hash with that of one with no holes.
func checkCopy(t *testing.T, from *os.File) {
	t.Helper()
	want, err := os.ReadFile(from.Name())
	must(t, err)
	path := from.Name() + ".copy"
	must(t, Copy(path, from, 0o444))
	if got, err := os.ReadFile(path); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("the copy of %d bytes differs, and has %d: %v", len(want), len(got), err)
	}
	dense := holey(t, int64(len(want)), map[int64][]byte{0: want})
	if hashOf(t, path) != hashOf(t, dense.Name()) {
		t.Fatalf("the hash of %d bytes depends on their holes", len(want))
	}
}

func TestCopyHashAndPagesSeeThroughHoles(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for _, size := range []int64{0, 1, PageSize - 1, PageSize, PageSize + 1, window - 1, window, window + 1, 3*window + 17} {
		for count := range 5 {
			pieces := map[int64][]byte{}
			for range count {
				pieces[random.Int64N(size+1)] = bytes.Repeat([]byte{byte(random.IntN(3))}, random.IntN(3*PageSize))
			}
			if count%2 == 1 {
				pieces[max(size-1, 0)] = []byte{9}
			}
			file := holey(t, size, pieces)
			checkCopy(t, file)
			checkPages(t, file, random)
		}
	}
}

// checkPages reads each page of a file and some past its end, in order and then not.
func checkPages(t *testing.T, file *os.File, random *rand.Rand) {
	t.Helper()
	want, err := os.ReadFile(file.Name())
	must(t, err)
	count := len(want)/PageSize + 3
	want = append(want, make([]byte, 3*PageSize)...)
	pages, shuffled := NewPages(file), random.Perm(count)
	for _, number := range append(slices.Sorted(slices.Values(shuffled)), shuffled...) {
		if got, err := pages.At(int64(number) * PageSize); err != nil || !bytes.Equal(got, want[number*PageSize:][:PageSize]) {
			t.Fatalf("page %d of %d differs: %v", number, count, err)
		}
	}
}

func TestCostFollowsTheData(t *testing.T) {
	const size = 8 << 30
	from := holey(t, size, map[int64][]byte{0: make([]byte, 4*window), size / 2: {1}})
	scanned := 0
	must(t, Scan(size, []*os.File{from}, func(_ int64, length int) error {
		scanned += length
		return nil
	}))
	path := from.Name() + ".copy"
	must(t, Copy(path, from, 0o444))
	info, err := os.Stat(path)
	must(t, err)
	if used := info.Sys().(*syscall.Stat_t).Blocks * 512; scanned > 16*window || used > 3*window || info.Size() != size || info.Mode() != 0o444 {
		t.Errorf("scanned %d bytes; the copy uses %d of %d, and has mode %s", scanned, used, info.Size(), info.Mode())
	}
}

func TestHashCoversSizePlaceAndContent(t *testing.T) {
	var seen []string
	for _, file := range []*os.File{
		holey(t, 2*PageSize, nil),
		holey(t, 2*PageSize+1, nil),
		holey(t, 2*PageSize, map[int64][]byte{0: {1}}),
		holey(t, 2*PageSize, map[int64][]byte{0: {2}}),
		holey(t, 2*PageSize, map[int64][]byte{PageSize: {1}}),
	} {
		hash := hashOf(t, file.Name())
		if slices.Contains(seen, hash) {
			t.Errorf("file %d has the hash of an earlier one", len(seen))
		}
		seen = append(seen, hash)
	}
}

func TestCopyWritesThroughNoExistingName(t *testing.T) {
	from, link := holey(t, 1, nil), filepath.Join(t.TempDir(), "link")
	must(t, os.Symlink(link+".target", link))
	if err := Copy(link, from, 0o600); !errors.Is(err, fs.ErrExist) {
		t.Errorf("got %v", err)
	}
}

func FuzzCopy(f *testing.F) {
	f.Add(uint32(window+1), uint32(window-1), []byte{1, 0, 1})
	f.Add(uint32(5), uint32(0), []byte{})
	f.Fuzz(func(t *testing.T, size, offset uint32, piece []byte) {
		checkCopy(t, holey(t, int64(size%(3*window)), map[int64][]byte{int64(offset % (3 * window)): piece}))
	})
}
