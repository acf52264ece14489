package client

import (
	"testing"

	"amberlab/envd/wire"
)

// Its callers count on one start, before all else.
func TestAJobThatIsOutOfOrderIsRefused(t *testing.T) {
	for name, frames := range map[string][]wire.FrameType{
		"no start":             nil,
		"output first":         {wire.FrameStdout, wire.FrameStarted},
		"two starts":           {wire.FrameStarted, wire.FrameStarted},
		"another call's frame": {wire.FrameStarted, wire.FrameRecords},
	} {
		t.Run(name, func(t *testing.T) {
			c, _ := connect(t, func(c *fakeCall) {
				for _, frame := range frames {
					c.send(frame, wire.NewBatch(7))
				}
				c.reply(wire.Reply{})
			})
			starts, outputs := 0, 0
			_, err := c.Follow(patient(t), Job{ID: 1, Started: func(int) { starts++ }, Output: func(bool, []byte) error { outputs++; return nil }})
			if err == nil || starts > 1 || outputs > 0 {
				t.Errorf("got %v, after %d starts and %d outputs", err, starts, outputs)
			}
		})
	}
}
