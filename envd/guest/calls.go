package guest

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"sync"

	"github.com/hashicorp/yamux"

	"amberlab/envd/wire"
)

// errAbandoned says that the host left a call before the end of its input.
var errAbandoned = errors.New("the host abandoned the call")

// call is one stream from the host. Reading it gives the call's input.
type call struct {
	stream io.ReadWriteCloser
	era    int

	sending sync.Mutex
	input   []byte
	end     error
}

func (c *call) send(t wire.FrameType, payload []byte) error {
	c.sending.Lock()
	defer c.sending.Unlock()
	return wire.WriteFrame(c.stream, t, payload)
}

func (c *call) Read(p []byte) (int, error) {
	for len(c.input) == 0 {
		if c.end != nil {
			return 0, c.end
		}
		var err error
		if _, c.input, err = wire.ReadFrame(c.stream, wire.MaxFrame); err != nil {
			c.input, c.end = nil, errAbandoned
		} else if len(c.input) == 0 {
			c.end = io.EOF
		}
	}
	n := copy(p, c.input)
	c.input = c.input[n:]
	return n, nil
}

func (s *server) serveLink(conn io.ReadWriter) error {
	return wire.Serve(conn, s.detach, func(session *yamux.Session) {
		era := s.currentEra()
		for {
			stream, err := session.Accept()
			if err != nil {
				return
			}
			go s.serveCall(&call{stream: stream, era: era})
		}
	})
}

func (s *server) serveCall(call *call) {
	defer call.stream.Close()
	_, payload, err := wire.ReadFrame(call.stream, wire.MaxRequest)
	if err != nil {
		return
	}
	var request wire.Request
	var reply wire.Reply
	if err = json.Unmarshal(payload, &request); err == nil {
		reply, err = s.dispatch(call, &request)
	}
	if err != nil {
		reply.Error = err.Error()
	}
	_ = wire.WriteJSON(call.stream, wire.FrameReply, reply) // the host may be gone
}

func (s *server) dispatch(call *call, r *wire.Request) (reply wire.Reply, err error) {
	defer s.notePlanted(r)
	switch {
	case r.Exec != nil && r.Exec.Keep:
		return s.execKept(call, r.Exec)
	case r.Exec != nil:
		return s.exec(call, r.Exec)
	case r.Job != nil:
		return s.followJob(call, r.Job)
	case r.Feed != nil:
		err = s.feed(call, r.Feed)
	case r.Signal != nil:
		err = s.signal(call, r.Signal)
	case r.Reseed != nil:
		err = reseed(r.Reseed)
	case r.Sync != nil && r.Sync.Repeat:
		err = s.repeatSync(call)
	case r.Sync != nil:
		if r.Sync.Stop {
			s.cgroups.freeze()
		}
		err = s.sensor.Sync(r.Sync.Probe)
		reply.Last = s.queue.last()
	case r.Events != nil:
		err = s.queue.stream(call, r.Events.After)
	case r.Survey != nil:
		err = s.surveyor.Write(callOutput{call}, r.Survey)
	case r.Kill != nil:
		err = s.kill(r.Kill.ID)
	case r.Network != nil:
		err = configureNetwork(r.Network)
	case r.Prepare != nil:
		err = s.prepare(r.Prepare)
	case r.Clock != nil:
		err = setClock(*r.Clock)
	case r.Plant != nil:
		err = s.plant(r.Plant, call)
	case r.Arm != nil:
		err = s.arm(r.Arm)
	case r.Enforce:
		err = s.enforce()
	case r.Lift != nil:
		err = s.lift(r.Lift.Numbers)
		s.tripped.Store(false) // no call is held now, so the workload may be killed as it stands
	case r.Sense == wire.SenseNothing:
		err = s.sensor.Detach()
	case r.Sense != "":
		err = errors.Join(s.sensor.Attach(), s.sensor.ReportEveryCall(r.Sense == wire.SenseEveryCall))
	case r.Thaw:
		err = s.thaw(call.era)
	default:
		err = errors.New("unknown call")
	}
	return reply, err
}

func (s *server) repeatSync(call *call) error {
	for {
		_, ticket, err := wire.ReadFrame(call.stream, wire.MaxFrame)
		if err == nil {
			err = s.sensor.Sync(false)
		}
		if err == nil {
			err = call.send(wire.FrameSynced, binary.BigEndian.AppendUint64(ticket, s.queue.last()))
		}
		if err != nil {
			return err
		}
	}
}
