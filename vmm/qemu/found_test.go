package qemu

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"amberlab/vmm"
)

func TestFindAsksAgainOnlyAfterAChange(t *testing.T) {
	dir, store := t.TempDir(), vmm.Store(t.TempDir())
	t.Setenv("PATH", dir)
	calls := filepath.Join(t.TempDir(), "calls")
	install := func(name, content string) {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.WriteFile(path+".new", []byte(content), 0o755), os.Rename(path+".new", path)); err != nil {
			t.Fatal(err)
		}
	}
	program := func(version string) string {
		return "#!/bin/sh\necho >>" + calls + "\n[ $1 = -L ] && echo " + dir + " || echo QEMU emulator version " + version + "\n"
	}
	find := func(after string, wantAsked bool) vmm.Identity {
		t.Helper()
		d, err := Find(store)
		if err != nil {
			t.Fatal(err)
		}
		if asked := os.Remove(calls) == nil; asked != wantAsked {
			t.Errorf("after %s, the program was run: %t", after, asked)
		}
		return d.Identity()
	}
	for _, firmware := range []string{"bios-microvm.bin", "pvh.bin", "kvmvapic.bin"} {
		install(firmware, "old")
	}
	install(Program, program("1.0"))
	first := find("installing", true)
	if again := find("nothing", false); again != first {
		t.Errorf("got %v, and then %v", first, again)
	}
	if err := store.Remove(first.SHA256); err != nil {
		t.Fatal(err)
	}
	find("losing the copy", true)
	if install("pvh.bin", "new"); find("new firmware", true).SHA256 == first.SHA256 {
		t.Error("new firmware left the hash as it was")
	}
	if install(Program, program("2.0")); find("an upgrade", true).Version != "2.0" {
		t.Error("an upgrade left the version as it was")
	}
}
