package guest

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"sync"
	"syscall"

	"amberlab/envd/wire"
)

var (
	errNoJob        = errors.New("no such job")
	errSessionEnded = errors.New("the session has ended")
)

// job is a command that any session can follow from where the last left off, and
// give input to. To the command, it is the stream of its call.
type job struct {
	*io.PipeReader
	input *io.PipeWriter

	mu      sync.Mutex
	changed *sync.Cond
	// started is the payload of FrameStarted, or nil before it.
	started []byte
	// pieces are the output that the host has not acknowledged.
	pieces       []piece
	acked, total uint64
	ended        bool
	reply        wire.Reply
	err          error
}

type piece struct {
	frame wire.FrameType
	data  []byte
	// end counts the output up to its last byte.
	end uint64
}

func (s *server) job(c *call, id uint32) (*job, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A call that was on its way when the machine was saved must not act in a copy.
	if c.era != s.era {
		return nil, errSessionEnded
	} else if s.jobs[id] == nil {
		return nil, errNoJob
	}
	return s.jobs[id], nil
}

func (s *server) followJob(c *call, request *wire.Job) (wire.Reply, error) {
	s.mu.Lock()
	if s.jobs == nil {
		s.jobs = map[uint32]*job{}
	}
	for _, id := range request.Forget {
		delete(s.jobs, id)
	}
	if request.Start != nil && c.era == s.era {
		s.jobs[request.ID] = s.startJob(c.era, request)
	}
	s.mu.Unlock()
	j, err := s.job(c, request.ID)
	if err != nil {
		return wire.Reply{}, err
	}
	return j.follow(c, request.After)
}

func (s *server) startJob(era int, request *wire.Job) *job {
	j := &job{}
	j.changed = sync.NewCond(&j.mu)
	j.PipeReader, j.input = io.Pipe()
	own := &call{stream: j, era: era}
	if !request.Open {
		own.end = io.EOF
		_ = j.Close()
	}
	go func() {
		reply, err := s.exec(own, request.Start)
		_ = j.Close()
		j.change(func() { j.ended, j.reply, j.err = true, reply, err })
	}()
	return j
}

func (j *job) change(f func()) {
	j.mu.Lock()
	defer j.mu.Unlock()
	f()
	j.changed.Broadcast()
}

// Write takes one whole frame, once there is room for it.
func (j *job) Write(frame []byte) (int, error) {
	t, payload, err := wire.ReadFrame(bytes.NewReader(frame), wire.MaxFrame)
	j.change(func() {
		if t == wire.FrameStarted {
			j.started = payload
			return
		}
		for j.total-j.acked >= wire.JobWindow {
			j.changed.Wait()
		}
		j.total += uint64(len(payload))
		// Joined, so that many small writes cost no more memory than a few large ones.
		if n := len(j.pieces) - 1; n >= 0 && j.pieces[n].frame == t && len(j.pieces[n].data)+len(payload) <= wire.ChunkSize {
			j.pieces[n] = piece{t, append(j.pieces[n].data, payload...), j.total}
		} else {
			j.pieces = append(j.pieces, piece{t, payload, j.total})
		}
	})
	return len(frame), err
}

func (j *job) acknowledge(count uint64) {
	j.change(func() {
		j.acked = max(j.acked, min(count, j.total))
		j.pieces = slices.DeleteFunc(j.pieces, func(p piece) bool { return p.end <= j.acked })
	})
}

// follow sends the output after the first sent bytes, as it comes.
func (j *job) follow(c *call, sent uint64) (wire.Reply, error) {
	j.acknowledge(sent)
	left := false
	go func() {
		for {
			_, count, err := wire.ReadFrame(c.stream, wire.MaxFrame)
			if err != nil || len(count) != 8 {
				j.change(func() { left = true })
				return
			}
			j.acknowledge(binary.BigEndian.Uint64(count))
		}
	}()
	j.mu.Lock()
	defer j.mu.Unlock()
	for announced := false; !left; {
		var next piece
		switch {
		case j.started != nil && !announced:
			next, announced = piece{frame: wire.FrameStarted, data: j.started}, true
		case sent < j.total && len(j.pieces) > 0:
			next = j.pieces[slices.IndexFunc(j.pieces, func(p piece) bool { return p.end > sent })]
			next.data, sent = next.data[max(0, len(next.data)-int(next.end-sent)):], next.end
		case j.ended:
			return j.reply, j.err
		default:
			j.changed.Wait()
			continue
		}
		j.mu.Unlock()
		err := c.send(next.frame, next.data)
		if j.mu.Lock(); err != nil {
			return wire.Reply{}, err
		}
	}
	return wire.Reply{}, errAbandoned
}

func (s *server) feed(c *call, request *wire.Feed) error {
	j, err := s.job(c, request.ID)
	for err == nil {
		var payload []byte
		if _, payload, err = wire.ReadFrame(c.stream, wire.MaxFrame); err != nil || len(payload) == 0 {
			break
		}
		if wire.WriteFrame(j.input, wire.FrameInput, payload) != nil {
			err = errors.New("its input has ended")
		}
	}
	if err == nil && request.Close {
		_ = wire.WriteFrame(j.input, wire.FrameInput, nil) // it may have ended already
		_ = j.Close()
	} else if err != nil {
		// The host must never block on the rest.
		go io.Copy(io.Discard, c.stream) //nolint:errcheck // it ends with the stream
	}
	return err
}

func (s *server) signal(c *call, request *wire.Signal) error {
	j, err := s.job(c, request.ID)
	if err != nil {
		return err
	}
	if err := s.sensor.Sync(false); err != nil || s.tripped.Load() {
		return err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.ended || j.started == nil {
		return nil
	}
	// A pid of 0 would stand for envd's own group.
	if pid := int(binary.BigEndian.Uint64(j.started)); pid > 1 {
		_ = syscall.Kill(pid, syscall.Signal(request.Number)) // it may just have ended
	}
	return nil
}
