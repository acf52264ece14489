//go:build linux

package cli

import (
	"errors"
	"os"
	"slices"
	"testing"

	"amberlab/lab/home"
)

func TestFreezeLastIsTheNewestLiveRun(t *testing.T) {
	a := &app{home: home.Home(t.TempDir())}
	if err := errors.Join(a.home.Create(), os.Mkdir(string(a.folderOf("4-ended")), 0o755)); err != nil {
		t.Fatal(err)
	}
	live := []string{"2-live", "1-live"}
	for _, id := range live {
		work, err := a.home.NewWork(t.Context(), id)
		if err != nil {
			t.Fatal(err)
		}
		defer work.Close()
	}
	for _, c := range []struct {
		live       []string
		name, want string
	}{
		{live, "last", "2-live"},
		{append(live, "3-crashed"), "last", "2-live"},
		{live, "4", "4-ended"},
		{nil, "last", "4-ended"},
	} {
		if got, err := a.pickLive(c.live, c.name); err != nil || !slices.Equal(got, []string{c.want}) {
			t.Errorf("%s among %v: got %v, %v, want %s", c.name, c.live, got, err, c.want)
		}
	}
}
