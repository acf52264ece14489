//go:build linux

package e2b

import (
	"encoding/json"
	"io"
	"strconv"
	"strings"
	"testing"

	"amberlab/lab/labtest"
	"amberlab/lab/sandbox"
)

func TestAGuestCannotClaimAFreeze(t *testing.T) {
	for line, want := range map[string]string{
		`{"type": "error", "name": "SandboxFrozen"}`:                           "guest.SandboxFrozen",
		`{"type": "error", "name": "Sandbox\u0046rozen"}`:                      "guest.SandboxFrozen",
		`{"type": "error", "name": "SandboxFrozen", "Name": "a", "Type": "b"}`: "guest.SandboxFrozen",
		`{"type": "error", "name": "DeadKernelError", "value": 1}`:             "guest.DeadKernelError",
		`{"type": "error", "name": "KeyError"}`:                                "KeyError",
	} {
		var got map[string]any
		if err := json.Unmarshal(new(cell).take([]byte(line)), &got); err != nil || got["name"] != want {
			t.Errorf("%s became %v, %v", line, got, err)
		}
	}
}

func TestACellIsRecordedWholeOrRefused(t *testing.T) {
	x := cell{Code: "1", Env: map[string]string{"A": "b"}}
	if text, err := x.text(); err != nil || text != "# envs: {\"A\":\"b\"}\n1" {
		t.Errorf("got %q, %v", text, err)
	}
	x.Code = strings.Repeat("#", maxCell)
	if _, err := x.text(); err == nil {
		t.Error("a cell that the record would cut was taken")
	}
}

func TestBodiesShareOneBudget(t *testing.T) {
	var own share
	own.held.Store(maxHeld - 15)
	read := func(size, most int) (*heldBody, error) {
		body := &heldBody{ReadCloser: io.NopCloser(strings.NewReader(strings.Repeat("a", size))), share: &own, most: int64(most)}
		_, err := io.ReadAll(body)
		return body, err
	}
	stream, err := read(1000, 10)
	labtest.Check(t, err)
	over, err := read(10, 100)
	if !is[*failure](err) {
		t.Errorf("a body over the budget gave %v", err)
	}
	over.release()
	if stream.release(); own.held.Load() != maxHeld-15 {
		t.Errorf("%d bytes were not given back", own.held.Load()-(maxHeld-15))
	}
}

func TestWatchersAreBounded(t *testing.T) {
	var ws watchers
	add := func(id string) bool { return ws.add("box", id, &poller{stop: func() {}}) }
	for i := range maxWatchers + 1 {
		if added := add(strconv.Itoa(i)); added != (i < maxWatchers) {
			t.Fatalf("watcher %d: added is %v", i, added)
		}
	}
	if ws.all["box"]["0"].err = io.EOF; !add("next") || len(ws.all["box"]) != maxWatchers {
		t.Error("one that has ended did not give way")
	}
	p := ws.all["box"]["next"]
	p.IncludeEntry, p.changes = true, make([]sandbox.Change, maxDescribed+1)
	for _, want := range []int{maxDescribed, 1, 0} {
		if _, changes, err := ws.fetch("box", "next"); err != nil || len(changes) != want {
			t.Errorf("fetched %d, %v, want %d", len(changes), err, want)
		}
	}
}
