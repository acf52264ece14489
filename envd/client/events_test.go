package client

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"amberlab/envd/wire"
	"amberlab/monitor/event"
)

func TestEventsStopAtTheFirstFault(t *testing.T) {
	const kindCanary = 5
	for name, c := range map[string]struct {
		second []byte
		want   string
	}{
		"gap":              {batch(9, record(kindOpen, 2)), "record 9 after 7"},
		"repeat":           {batch(7, record(kindOpen, 2)), "record 7 after 7"},
		"no_number":        {[]byte{1}, "no number"},
		"torn_batch":       {batch(8, record(kindOpen, 2))[:20], "inside a record"},
		"garbage":          {batch(8, []byte("garbage"), record(kindOpen, 2)), "shorter"},
		"unknown_kind":     {batch(8, record(99, 2)), "unknown kind"},
		"unarmed_tripwire": {batch(8, record(kindCanary, 2)), "tripwire"},
	} {
		t.Run(name, func(t *testing.T) {
			client, _ := connect(t, func(call *fakeCall) {
				if call.Sync != nil {
					call.reply(wire.Reply{})
					return
				}
				call.send(wire.FrameRecords, batch(call.Events.After+1, record(kindOpen, 1)))
				call.send(wire.FrameRecords, c.second)
			})
			var pids []uint32
			err := client.Events(patient(t), 6, nil, func(e event.Event) { pids = append(pids, e.PID) })
			if !strings.Contains(err.Error(), c.want) || !slices.Equal(pids, []uint32{1}) || client.Delivered() != 7 {
				t.Errorf("got pids %v up to record %d, and %v", pids, client.Delivered(), err)
			}
		})
	}
}

var worthAnAck = slices.Repeat([][]byte{record(kindOpen, 1)}, ackBytes/len(record(kindOpen, 1)))

func TestEventsFlowFromAGuestThatReadsNoAcks(t *testing.T) {
	const batches = 6 // within the stream's window, which such a guest would not hear of
	c, _ := connect(t, func(c *fakeCall) {
		c.guest.deaf.Store(true)
		for n := range uint64(batches) {
			c.send(wire.FrameRecords, batch(n*uint64(len(worthAnAck))+1, worthAnAck...))
		}
		c.reply(wire.Reply{})
	})
	err := c.Events(patient(t), 0, nil, func(event.Event) {})
	if !strings.Contains(err.Error(), "ended the stream") || c.Delivered() != uint64(batches*len(worthAnAck)) {
		t.Errorf("got %d records, and %v", c.Delivered(), err)
	}
}

func TestSyncAndAcksWaitForTheSink(t *testing.T) {
	acks, last := make(chan uint64, 1), uint64(1+len(worthAnAck))
	c, _ := connect(t, func(c *fakeCall) {
		if c.Sync != nil {
			for {
				_, ticket, err := wire.ReadFrame(c.stream, wire.MaxFrame)
				if err != nil {
					return
				}
				c.send(wire.FrameSynced, append(ticket, wire.NewBatch(last)...))
			}
		}
		c.send(wire.FrameRecords, batch(1, record(kindOpen, 1)))
		c.send(wire.FrameRecords, batch(2, worthAnAck...))
		_, payload, _ := wire.ReadFrame(c.stream, wire.MaxFrame)
		through, _, _ := wire.SplitBatch(payload)
		acks <- through
	})
	ctx, sink := patient(t), make(chan event.Event)
	go func() { _ = c.Events(ctx, 0, nil, func(e event.Event) { sink <- e }) }()
	for range worthAnAck {
		<-sink
	}
	if err := c.Sync(brief(t)); !errors.Is(err, errDeadline) || len(acks) > 0 {
		t.Errorf("with a record still in the sink, Sync gave %v and %d acks were sent", err, len(acks))
	}
	<-sink
	must(t, c.Sync(ctx))
	if through := <-acks; through != last {
		t.Errorf("acknowledged %d", through)
	}
}

// An answer to an earlier sync says nothing of what the guest has done since.
func TestSyncTakesOnlyItsOwnAnswer(t *testing.T) {
	c, _ := connect(t, func(c *fakeCall) {
		_, first, _ := wire.ReadFrame(c.stream, wire.MaxFrame)
		_, _, _ = wire.ReadFrame(c.stream, wire.MaxFrame)
		c.send(wire.FrameSynced, append(first, wire.NewBatch(0)...))
		_, _, _ = wire.ReadFrame(c.stream, wire.MaxFrame)
		c.send(wire.FrameSynced, append(wire.NewBatch(99), wire.NewBatch(0)...))
	})
	for range 2 {
		if err := c.Sync(brief(t)); !errors.Is(err, errDeadline) {
			t.Errorf("Sync = %v", err)
		}
	}
	if err := c.Sync(patient(t)); err == nil || !strings.Contains(err.Error(), "was not asked") {
		t.Errorf("Sync = %v", err)
	}
}
