package sensor

import (
	"testing"
	"time"
)

func TestBatchesAreSpacedByTheirCost(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct{ cost, since, want time.Duration }{
		"cheap":                {ms / 10, 0, 20 * ms},
		"dear":                 {ms, 0, 100 * ms},
		"dear_and_half_waited": {ms, 50 * ms, 50 * ms},
		"dear_but_long_ago":    {5 * ms, time.Second, 20 * ms},
		"however_dear":         {time.Minute, 0, 500 * ms},
	} {
		if got := waitFor(c.cost, c.since); got != c.want {
			t.Errorf("%s: waits %v, want %v", name, got, c.want)
		}
	}
}
