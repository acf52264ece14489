package client

import (
	"context"
	"errors"
	"fmt"
	"io"

	"amberlab/envd/wire"
	"amberlab/monitor/event"
	"amberlab/monitor/sensor"
)

// ackBytes is how much the guest keeps before it is told that it need not. Each
// acknowledgement wakes it, at the workload's cost.
const ackBytes = 16 << 10

// Events gives sink the guest's events that follow record number after (0 in
// a new run), in order and without a gap. It runs until ctx ends or the guest
// fails, and always returns an error.
func (c *Client) Events(ctx context.Context, after uint64, tripwires []event.Tripwire, sink event.Sink) error {
	c.advance(after)
	acks := newAcker()
	defer close(acks)
	// In a copy, the records up to that one may still be in the kernel's ring.
	if after > 0 {
		if err := c.simple(ctx, "follow the guest's events", wire.Request{Sync: &wire.Sync{}}); err != nil {
			return err
		}
	}
	unacked := 0
	request := wire.Request{Events: &wire.Events{After: after}}
	_, err := c.call(ctx, request, nil, func(stream io.Writer, t wire.FrameType, payload []byte) error {
		if t != wire.FrameRecords {
			return unexpected(t)
		}
		first, records, err := wire.SplitBatch(payload)
		if err != nil {
			return err
		}
		if first != after+1 {
			return fmt.Errorf("the guest sent record %d after %d", first, after)
		}
		for _, record := range records {
			e, err := sensor.Decode(record, tripwires)
			if err != nil {
				return err
			}
			sink(e)
			after++
			c.advance(after)
		}
		if unacked += len(payload); unacked < ackBytes {
			return nil
		}
		unacked = 0
		acks.send(stream, after)
		return nil
	})
	if err == nil {
		err = errors.New("the guest ended the stream")
	}
	return fmt.Errorf("follow the guest's events: %w", err)
}

// Delivered returns the number of the last record that went to the sink, which
// is where Events takes up in a restored copy.
func (c *Client) Delivered() uint64 {
	delivered, _ := c.progress()
	return delivered
}

func (c *Client) progress() (uint64, <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.delivered, c.advanced
}

func (c *Client) advance(to uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.delivered = to
	close(c.advanced)
	c.advanced = make(chan struct{})
}

// acker acknowledges from a goroutine of its own, until it is closed, so that a guest
// which has stopped reading cannot block the caller.
type acker chan func()

func newAcker() acker {
	acks := make(acker, 1)
	go func() {
		for ack := range acks {
			ack()
		}
	}()
	return acks
}

func (a acker) send(stream io.Writer, number uint64) {
	select {
	case <-a: // a later acknowledgement covers it
	default:
	}
	a <- func() { _ = wire.WriteFrame(stream, wire.FrameAck, wire.NewBatch(number)) }
}
