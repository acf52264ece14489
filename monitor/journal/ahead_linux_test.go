package journal

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"amberlab/monitor/event"
)

func TestRoomAheadIsUnseenAndGivenBack(t *testing.T) {
	const ahead = 1 << 20
	path := filepath.Join(t.TempDir(), FileName)
	w, err := Create(path)
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()
	if errors.Is(allocate(w.file, 0, 1), errors.ErrUnsupported) {
		t.Skip("needs a temporary folder whose file system has fallocate")
	}
	held := func() int64 {
		info, err := os.Stat(path)
		if err != nil || info.Size() != w.Position().Offset {
			t.Fatalf("the journal ends at %d, and its file is %+v, %v", w.Position().Offset, info, err)
		}
		return info.Sys().(*syscall.Stat_t).Blocks*512 - info.Size()
	}
	if err := errors.Join(w.KeepAhead(ahead), w.Append(&event.Event{Kind: event.KindWarning}), w.KeepAhead(ahead)); err != nil || held() < ahead {
		t.Errorf("%d bytes are held: %v", held(), err)
	}
	if err := w.Close(); err != nil || held() >= ahead {
		t.Errorf("%d bytes are still held: %v", held(), err)
	}
}
