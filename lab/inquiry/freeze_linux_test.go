package inquiry

import (
	"errors"
	"os"
	"testing"

	"amberlab/lab/home"
)

func TestFreezeLastIsTheNewestLiveRun(t *testing.T) {
	l := Lab{Home: home.Home(t.TempDir())}
	if err := errors.Join(l.Home.Create(), os.Mkdir(string(l.Folder("4-ended")), 0o755)); err != nil {
		t.Fatal(err)
	}
	live := []string{"2-live", "1-live"}
	for _, id := range live {
		work, err := l.Home.NewWork(t.Context(), id)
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
		if got, err := l.PickLive(c.live, c.name); err != nil || got != c.want {
			t.Errorf("%s among %v: got %v, %v, want %s", c.name, c.live, got, err, c.want)
		}
	}
}
