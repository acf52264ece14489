package chunks

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
)

func noise(pages int, seed byte) []byte {
	content := make([]byte, pages*pageSize)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(content)
	return content
}

func TestSeriesKeepsOnlyWhatIsNew(t *testing.T) {
	base := slices.Concat(noise(100, 1), make([]byte, 200*pageSize))
	content := slices.Clone(base)
	series, copied := NewSeries(fileOf(t, base)), fileOf(t, base)
	reader := NewSeries(copied)
	for _, version := range []struct {
		name   string
		change func()
		most   int
	}{
		{"new pages", func() { copy(content[100*pageSize:], noise(50, 2)) }, 51 * pageSize},
		{"nothing", func() {}, 20},
		{"a byte of every page", func() {
			for at := 7; at < 150*pageSize; at += pageSize {
				content[at]++
			}
		}, pageSize},
		{"pages that have moved", func() { copy(content[200*pageSize:], content[100*pageSize:150*pageSize]) }, pageSize},
		{"pointers that have moved", func() {
			for at := 0; at < 50*pageSize; at += 16 {
				binary.LittleEndian.PutUint64(content[at:], word(content, at)+0x7f1234567000)
			}
		}, pageSize},
		{"zeros", func() { clear(content[:100*pageSize]) }, pageSize},
		{"a shorter file", func() { content = content[:120*pageSize+9] }, pageSize},
		{"a longer file", func() { content = append(content, make([]byte, 99*pageSize)...) }, pageSize},
	} {
		version.change()
		var stored bytes.Buffer
		delta, err := series.Add(&stored, fileOf(t, content))
		must(t, err)
		if stored.Len() > version.most {
			t.Errorf("%s took %d bytes, want at most %d", version.name, stored.Len(), version.most)
		}
		must(t, reader.Advance(&stored, delta))
		if got, _ := os.ReadFile(copied.Name()); !bytes.Equal(got, content) {
			t.Fatalf("%s did not come back", version.name)
		}
	}
}

func TestDamagedDeltaIsRefused(t *testing.T) {
	base, content := noise(4, 1), noise(4, 1)
	content[2*pageSize]++
	var stored bytes.Buffer
	good, err := NewSeries(fileOf(t, base)).Add(&stored, fileOf(t, content))
	must(t, err)
	for name, c := range map[string]struct {
		base, stored []byte
		delta        Delta
	}{
		"another base":        {noise(4, 2), stored.Bytes(), good},
		"cut short":           {base, stored.Bytes()[:stored.Len()/2], good},
		"more pages":          {base, stored.Bytes(), Delta{good.Size, 1 << 60, good.SHA256}},
		"fewer pages":         {base, stored.Bytes(), Delta{good.Size, 0, good.SHA256}},
		"a page past the end": {base, stored.Bytes(), Delta{pageSize, good.Pages, good.SHA256}},
		"a negative size":     {base, stored.Bytes(), Delta{-1, good.Pages, good.SHA256}},
	} {
		if err := NewSeries(fileOf(t, c.base)).Advance(bytes.NewReader(c.stored), c.delta); err == nil {
			t.Errorf("%s was accepted", name)
		}
	}
}
