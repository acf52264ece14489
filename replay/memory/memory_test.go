package memory

import (
	"debug/elf"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// ramOf returns sparse RAM with texts at offsets in its file.
func ramOf(t *testing.T, vmm string, size int64, texts map[int64]string) *RAM {
	file, err := os.Create(filepath.Join(t.TempDir(), "memory"))
	must(t, err)
	t.Cleanup(func() { must(t, file.Close()) })
	must(t, file.Truncate(size))
	for offset, text := range texts {
		_, err := file.WriteAt([]byte(text), offset)
		must(t, err)
	}
	r, err := Open(file, vmm)
	must(t, err)
	return r
}

func TestCoreSkipsTheAddressesOfDevices(t *testing.T) {
	for _, c := range []struct {
		vmm  string
		size int64
		want string
	}{
		{"qemu", 3 * gib, "0-3 "}, {"qemu", 300 * gib, "0-3 4-301 "},
		{"firecracker", 4 * gib, "0-3 4-5 "}, {"firecracker", 300 * gib, "0-3 4-256 512-557 "},
	} {
		r := ramOf(t, c.vmm, c.size, map[int64]string{0: "first", c.size - 4: "last"})
		file, err := os.Create(filepath.Join(t.TempDir(), "core"))
		must(t, err)
		defer file.Close()
		must(t, r.WriteCore(t.Context(), file))
		core, err := elf.NewFile(file)
		must(t, err)
		got := ""
		for _, segment := range core.Progs {
			got += fmt.Sprintf("%d-%d ", segment.Paddr/gib, (segment.Paddr+segment.Filesz)/gib)
		}
		var first, last [4]byte
		end := core.Progs[len(core.Progs)-1]
		_, _ = core.Progs[0].ReadAt(first[:], 0)
		_, _ = end.ReadAt(last[:], int64(end.Filesz)-4)
		if got != c.want || core.Type != elf.ET_CORE || string(first[:])+string(last[:]) != "firslast" {
			t.Errorf("%s: got %s, from %q to %q", c.vmm, got, first, last)
		}
	}
}

func TestSearchFindsEachFormAtItsAddress(t *testing.T) {
	const secret = "s3cr3t?>?>?>value"
	r := ramOf(t, "qemu", 4*gib, map[int64]string{
		0:                          secret,
		1<<20 - 5:                  "\x1bK=" + secret + "\n", // across two blocks
		2 << 20:                    base64.StdEncoding.EncodeToString([]byte("abc" + secret + "!")),
		3 << 20:                    base64.URLEncoding.EncodeToString([]byte("a" + secret + "!")),
		4 << 20:                    base64.StdEncoding.EncodeToString([]byte("ab" + secret)),
		5 << 20:                    strings.ToUpper(hex.EncodeToString([]byte(secret))),
		6 << 20:                    strings.Join(strings.Split(secret, ""), "\x00"),
		7 << 20:                    secret[:len(secret)-1],
		4*gib - int64(len(secret)): secret,
	})
	found, err := r.Search(t.Context(), []Sought{{"/key", secret}, {"/key", "absent"}, {"/other", "nowhere"}})
	must(t, err)
	var got []string
	for _, hit := range found[0].Hits {
		got = append(got, fmt.Sprintf("%x %s", hit.Address, hit.Form))
	}
	want := []string{"0 plain", "ffffe plain", "200004 base64", "300002 base64", "400003 base64", "500000 hex", "600000 utf-16", "13fffffef plain"}
	if diff := cmp.Diff(want, got); diff != "" || len(found) != 2 || found[1].Count != 0 || !strings.HasSuffix(found[0].Hits[1].Before, "..K=") {
		t.Errorf("got %+v\n%s", found, diff)
	}
}

func TestFloodOfOneFormHidesNoOther(t *testing.T) {
	r := ramOf(t, "qemu", 2<<20, map[int64]string{0: strings.Repeat("secret", 1000), 1 << 20: hex.EncodeToString([]byte("secret"))})
	found, err := r.Search(t.Context(), []Sought{{"/key", "secret"}})
	must(t, err)
	if f := found[0]; f.Count != 1001 || len(f.Hits) != maxHits+1 || f.Hits[maxHits].Form != "hex" {
		t.Errorf("got %d hits of %d", len(f.Hits), f.Count)
	}
}
