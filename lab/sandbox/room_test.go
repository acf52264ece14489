//go:build linux

package sandbox

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"amberlab/lab/keys"
)

func TestRoomServesInOrderWithinQuotasAndMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &room{most: 3, memory: 10, owned: map[string]int{}}
		ana, ben := keys.Key{Name: "ana", Sandboxes: 1}, keys.Key{Name: "ben"}
		now := func(key keys.Key, memory int64, want error) func() {
			t.Helper()
			free, err := r.take(t.Context(), t.Context(), key, memory, 0)
			if !errors.Is(err, want) {
				t.Fatalf("%s asked for %d, and got %v, not %v", key.Name, memory, err, want)
			}
			return free
		}
		ctx, leave := context.WithCancel(t.Context())
		defer leave()
		queue := func(key keys.Key, memory int64) chan error {
			ended := make(chan error, 1)
			go func() {
				_, err := r.take(ctx, t.Context(), key, memory, 60)
				ended <- err
			}()
			synctest.Wait()
			return ended
		}

		now(ben, 11, ErrPolicy)
		anas := now(ana, 2, nil)
		now(ana, 1, ErrQuota)
		overQuota := queue(ana, 1)
		bens := now(ben, 4, nil) // who passes one that waits for her own quota
		large := queue(ben, 7)
		now(ben, 1, ErrFull) // which would fit
		bens()
		bens()
		if err := <-large; err != nil || r.promised != 9 {
			t.Fatalf("the large one got %v, with %d promised", err, r.promised)
		}
		// A pause frees a place, and not the quota.
		anas()
		if synctest.Wait(); len(overQuota) > 0 {
			t.Fatal("a paused sandbox did not count")
		}
		if r.own("ana", -1); <-overQuota != nil {
			t.Fatal("ana was not let in")
		}
		now(ben, 1, nil)
		now(ben, 1, ErrFull)
		if err := <-queue(ben, 1); !errors.Is(err, ErrFull) {
			t.Errorf("a wait that ran out gave %v", err)
		}
		left := queue(ben, 1)
		if leave(); !errors.Is(<-left, context.Canceled) || len(r.queue) > 0 || r.running != 3 || r.owned["ben"] != 3 {
			t.Errorf("after a client left: %+v", r)
		}
	})
}
