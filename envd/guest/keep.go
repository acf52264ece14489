package guest

import (
	"bytes"
	"io"
	"sync"

	"amberlab/envd/wire"
)

// kept is a command whose output and end are remembered, so that any session can
// follow it from its start. To the command, it is the stream of its call.
type kept struct {
	id uint32

	mu      sync.Mutex
	changed chan struct{} // closed and replaced with each change
	started bool
	output  [2][]byte
	ended   bool
	reply   wire.Reply
	err     error
}

var outputFrames = [2]wire.FrameType{wire.FrameStdout, wire.FrameStderr}

// execKept follows the command with the request's ID, and starts it unless it is
// the last one that was kept.
func (s *server) execKept(c *call, request *wire.Exec) (wire.Reply, error) {
	s.mu.Lock()
	// A call that was on its way when the machine was saved must not displace a copy's.
	if c.era != s.era {
		s.mu.Unlock()
		return wire.Reply{}, errSessionEnded
	}
	k := s.kept
	if k == nil || k.id != request.ID {
		k = &kept{id: request.ID, changed: make(chan struct{})}
		s.kept = k
		go func() {
			reply, err := s.exec(&call{stream: k, era: c.era, end: io.EOF}, request)
			k.change(func() { k.ended, k.reply, k.err = true, reply, err })
		}()
	}
	s.mu.Unlock()
	return k.follow(c)
}

func (k *kept) change(f func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	f()
	close(k.changed)
	k.changed = make(chan struct{})
}

// Write takes one whole frame.
func (k *kept) Write(frame []byte) (int, error) {
	t, payload, err := wire.ReadFrame(bytes.NewReader(frame), wire.MaxFrame)
	k.change(func() {
		k.started = k.started || t == wire.FrameStarted
		for i := range k.output {
			if t == outputFrames[i] {
				k.output[i] = append(k.output[i], payload...)
			}
		}
	})
	return len(frame), err
}

func (*kept) Read([]byte) (int, error) { return 0, io.EOF }

func (*kept) Close() error { return nil }

// follow sends all that the command has done so far, and then the rest as it comes.
func (k *kept) follow(c *call) (wire.Reply, error) {
	var sent [2]int
	for announced := false; ; {
		k.mu.Lock()
		started, output, ended, changed := k.started, k.output, k.ended, k.changed
		k.mu.Unlock()
		if started && !announced {
			if err := c.send(wire.FrameStarted, nil); err != nil {
				return wire.Reply{}, err
			}
			announced = true
		}
		for i, all := range output {
			for sent[i] < len(all) {
				n := min(len(all)-sent[i], wire.ChunkSize)
				if err := c.send(outputFrames[i], all[sent[i]:][:n]); err != nil {
					return wire.Reply{}, err
				}
				sent[i] += n
			}
		}
		if ended {
			return k.reply, k.err
		}
		<-changed
	}
}
