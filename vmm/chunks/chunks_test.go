package chunks

import (
	"bytes"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"amberlab/vmm/sparse"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fileOf makes a file that has holes for its zero pages.
func fileOf(t testing.TB, content []byte) *os.File {
	t.Helper()
	file, err := os.CreateTemp(t.TempDir(), "")
	must(t, err)
	t.Cleanup(func() { file.Close() })
	must(t, file.Truncate(int64(len(content))))
	for at := 0; at < len(content); at += pageSize {
		if page := content[at:min(at+pageSize, len(content))]; !sparse.IsZero(page) {
			_, err := file.WriteAt(page, int64(at))
			must(t, err)
		}
	}
	return file
}

func packOf(t testing.TB, content, base []byte) ([]byte, Index) {
	t.Helper()
	var baseFile *os.File
	if base != nil {
		baseFile = fileOf(t, base)
	}
	var pack bytes.Buffer
	index, err := Pack(&pack, fileOf(t, content), baseFile)
	must(t, err)
	return pack.Bytes(), index
}

func apply(t testing.TB, base, pack []byte, index Index) ([]byte, error) {
	t.Helper()
	file := fileOf(t, base)
	if err := Apply(file, bytes.NewReader(pack), index); err != nil {
		return nil, err
	}
	return os.ReadFile(file.Name())
}

// scribble returns size bytes of from, with some stretches made noise and some zeros.
func scribble(random *rand.Rand, from []byte, size int) []byte {
	content := make([]byte, size)
	copy(content, from)
	for range random.IntN(6) {
		stretch := content[random.IntN(size+1):]
		stretch = stretch[:min(len(stretch), 1<<random.IntN(22))]
		if clear(stretch); random.IntN(3) > 0 {
			_, _ = rand.NewChaCha8([32]byte{byte(random.Uint32())}).Read(stretch)
		}
	}
	return content
}

func TestPackListedTakesThoseAloneEvenIfTheyAreHoles(t *testing.T) {
	pagesOf := func(fills string) (content []byte) {
		for _, fill := range []byte(fills) {
			content = append(content, bytes.Repeat([]byte{fill}, pageSize)...)
		}
		return content
	}
	var pack bytes.Buffer
	index, err := PackListed(&pack, fileOf(t, pagesOf("\x00x\x00?\x00")), []bool{false, true, true, false, true})
	must(t, err)
	if got, err := apply(t, pagesOf("abcde"), pack.Bytes(), index); err != nil || !bytes.Equal(got, pagesOf("ax\x00d\x00")) {
		t.Errorf("the index %+v gives other pages: %v", index, err)
	}
}

func TestApplyUndoesPack(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	sizes := []int{0, 1, pageSize - 1, pageSize, pageSize + 1, chunkBytes, 2*chunkBytes + 17}
	for _, size := range sizes {
		for _, baseSize := range append(sizes, -1) {
			var base []byte
			if baseSize >= 0 {
				base = scribble(random, bytes.Repeat([]byte{7}, baseSize/2), baseSize)
			}
			content := scribble(random, base, size)
			pack, index := packOf(t, content, base)
			if got, err := apply(t, base, pack, index); err != nil || !bytes.Equal(got, content) {
				t.Errorf("%d bytes on a base of %d came back as %d others: %v", size, baseSize, len(got), err)
			}
		}
	}
}

func TestPackHoldsOnlyPagesThatDiffer(t *testing.T) {
	base := bytes.Repeat([]byte{7}, 3*chunkBytes)
	content := slices.Clone(base)
	content[2*pageSize-1], content[2*pageSize] = 1, 1
	clear(content[chunkBytes : 2*chunkBytes]) // a hole where the base has data
	_, index := packOf(t, content, base)
	var got [][2]int64
	for _, chunk := range index.Chunks {
		got = append(got, chunk.Pages...)
	}
	if want := [][2]int64{{1, 2}, {256, 254}, {510, 2}}; !slices.Equal(got, want) {
		t.Errorf("got pages %v, want %v", got, want)
	}
}

func TestPackReportsAFailedWrite(t *testing.T) {
	r, w := io.Pipe()
	r.Close()
	if _, err := Pack(w, fileOf(t, []byte{1}), nil); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v", err)
	}
}

var twoPages = bytes.Repeat([]byte("sixteen letters "), 2*pageSize/16)

func TestDamagedPackNeverGivesOtherContent(t *testing.T) {
	pack, index := packOf(t, twoPages, nil)
	for at := range pack {
		if _, err := apply(t, nil, pack[:at], index); err == nil {
			t.Errorf("accepted the first %d bytes", at)
		}
		damaged := slices.Clone(pack)
		damaged[at] ^= 0x10
		if got, err := apply(t, nil, damaged, index); err == nil && !bytes.Equal(got, twoPages) {
			t.Errorf("damage at byte %d went unnoticed", at)
		}
	}
}

func TestHostileIndexIsRefused(t *testing.T) {
	pages := func(runs ...[2]int64) func(*Index) { return func(i *Index) { i.Chunks[0].Pages = runs } }
	for name, change := range map[string]func(*Index){
		"negative_length":   func(i *Index) { i.Chunks[0].Packed = -1 },
		"huge_length":       func(i *Index) { i.Chunks[0].Packed = math.MaxInt64 },
		"other_hash":        func(i *Index) { i.Chunks[0].SHA256 = hash(nil) },
		"missing_chunk":     func(i *Index) { i.Chunks = append(i.Chunks, i.Chunks[0]) },
		"negative_size":     func(i *Index) { *i = Index{Size: -1} },
		"overflowing_size":  func(i *Index) { i.Size = math.MaxInt64 },
		"before_the_start":  pages([2]int64{-1, 2}),
		"past_the_end":      pages([2]int64{1, 2}),
		"overflowing_page":  pages([2]int64{math.MaxInt64, 2}),
		"overflowing_count": pages([2]int64{0, 1<<52 + 2}),
		"negative_count":    pages([2]int64{0, -1}),
		"too_few_pages":     pages([2]int64{0, 1}),
		"too_many_pages":    pages([2]int64{0, 2}, [2]int64{0, 1}),
	} {
		pack, index := packOf(t, twoPages, nil)
		change(&index)
		if _, err := apply(t, nil, pack, index); err == nil {
			t.Errorf("%s was accepted", name)
		}
	}
}

func TestChunkThatUnpacksPastItsBoundIsRefused(t *testing.T) {
	encoder, err := zstd.NewWriter(nil, zstd.WithWindowSize(1<<16))
	must(t, err)
	raw := make([]byte, 4*chunkBytes)
	pack := encoder.EncodeAll(raw, nil)
	chunk := Chunk{Pages: [][2]int64{{0, int64(len(raw) / pageSize)}}, Packed: int64(len(pack)), SHA256: hash(raw)}
	if _, err := apply(t, nil, pack, Index{Size: int64(len(raw)), Chunks: []Chunk{chunk}}); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Errorf("got %v", err)
	}
}

// FuzzApply holds that nothing is written past the size that the index gives.
func FuzzApply(f *testing.F) {
	pack, index := packOf(f, twoPages, nil)
	f.Add(pack, int32(len(twoPages)), int64(len(pack)), int64(0), int64(2))
	f.Add(pack, int32(1), int64(len(pack)), int64(5), int64(2))
	f.Fuzz(func(t *testing.T, pack []byte, size int32, packed, first, count int64) {
		file := fileOf(t, nil)
		chunk := Chunk{Pages: [][2]int64{{first, count}}, Packed: packed, SHA256: index.Chunks[0].SHA256}
		applyErr := Apply(file, bytes.NewReader(pack), Index{Size: int64(size), Chunks: []Chunk{chunk}})
		info, err := file.Stat()
		must(t, err)
		if applyErr == nil && info.Size() != int64(size) || info.Size() >= int64(max(size, 0))+pageSize {
			t.Errorf("the file has %d bytes for a size of %d: %v", info.Size(), size, applyErr)
		}
	})
}
