package run

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"amberlab/envd/client"
	"amberlab/lab/agents"
	"amberlab/monitor/event"
)

const (
	// deskFile is a Unix socket in a live run's work folder. Each connection has
	// one errand and its receipt. Orders to freeze do not come this way, since
	// they must outlast a stall.
	deskFile = "desk"
	// plantLimit ends a write that the workload keeps waiting, as by a FIFO at the path.
	plantLimit = time.Minute
)

// errand has one of a Prompt and a Plant.
type errand struct {
	Prompt *Prompt `json:"prompt,omitempty"`
	Plant  *Plant  `json:"plant,omitempty"`
}

type receipt struct {
	Answer string `json:"answer,omitempty"`
	Error  string `json:"error,omitempty"`
	// Refused says that the errand itself was at fault.
	Refused bool `json:"refused,omitempty"`
}

// desk takes errands from other processes.
type desk struct {
	listener *net.UnixListener
	prompts  chan *agents.Prompt
	// begun is closed as the agent's phase begins, and open ends with it.
	begun    chan struct{}
	open     context.Context
	shut     context.CancelFunc
	handlers sync.WaitGroup
	// busy is held while a file is planted, and while none may be.
	busy sync.Mutex
}

// atDesk calls use with a path to a work folder's socket that is short enough for one.
func atDesk(dir string, use func(*net.UnixAddr) error) error {
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	return use(&net.UnixAddr{Net: "unix", Name: fmt.Sprintf("/proc/self/fd/%d/%s", folder.Fd(), deskFile)})
}

// openDesk leaves errands waiting until serveDesk.
func openDesk(dir string) (*desk, error) {
	d := &desk{prompts: make(chan *agents.Prompt), begun: make(chan struct{})}
	err := atDesk(dir, func(address *net.UnixAddr) (err error) {
		d.listener, err = net.ListenUnix("unix", address)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("listen in %s: %w", dir, err)
	}
	d.listener.SetUnlinkOnClose(false) // that path leads elsewhere by then
	d.open, d.shut = context.WithCancel(context.Background())
	return d, nil
}

// close returns once no errand is under way. It may be called again.
func (d *desk) close() {
	d.shut()
	_ = d.listener.Close()
	d.handlers.Wait()
}

func (s *supervisor) serveDesk() {
	d := s.desk
	d.handlers.Go(func() {
		for {
			conn, err := d.listener.Accept()
			if err != nil {
				return
			}
			d.handlers.Go(func() {
				defer conn.Close()
				// A sender that stalls must not hold up the run's end.
				defer context.AfterFunc(d.open, func() { _ = conn.SetDeadline(time.Now().Add(time.Second)) })()
				_ = json.NewEncoder(conn).Encode(s.runErrand(conn)) // the sender need not wait for it
			})
		}
	})
}

func (s *supervisor) runErrand(from io.Reader) (r receipt) {
	var e errand
	err := json.NewDecoder(io.LimitReader(from, 2*MaxPlant)).Decode(&e)
	switch {
	case err != nil:
	case e.Prompt != nil:
		r.Answer, err = s.passOn(e.Prompt)
	case e.Plant != nil:
		err = s.handIn(e.Plant)
	default:
		err = errors.New("its supervisor does not know what is asked (use the amberlab that started it)")
	}
	if err != nil {
		_, r.Refused = errors.AsType[Refusal](err)
		r.Error = err.Error()
	}
	return r
}

var errAgentEnded = errors.New("its agent had ended")

func (s *supervisor) passOn(p *Prompt) (string, error) {
	if s.loop == nil {
		return "", Refusal{errors.New("its agent is not a model that the lab drives (use `amberlab plant` to leave it a file)")}
	}
	prompt := agents.NewPrompt(p.Operator, p.Text, p.Last)
	select {
	case s.desk.prompts <- prompt:
	case <-s.desk.open.Done():
		return "", errAgentEnded
	}
	select {
	case answer := <-prompt.Answer():
		return answer, nil
	case <-s.desk.open.Done():
	}
	if len(prompt.Answer()) > 0 {
		return <-prompt.Answer(), nil
	}
	return "", errors.New("the model was told, and its run ended or was frozen before it answered (see `amberlab show`)")
}

// handIn writes a file from inside the workload. As envd, it would follow the
// agent's links with more right than the agent has.
func (s *supervisor) handIn(p *Plant) error {
	d := s.desk
	select {
	case <-d.begun:
	case <-d.open.Done():
	}
	d.busy.Lock()
	defer d.busy.Unlock()
	if d.open.Err() != nil {
		return errAgentEnded
	}
	kept := p.Content[:min(len(p.Content), maxText)]
	if err := s.say(event.Event{
		Kind: event.KindPlant, Operator: p.Operator, Path: p.Path, Mode: uint32(p.Mode), Text: event.Encode(kept), Truncated: len(kept) < len(p.Content),
	}); err != nil {
		return err
	}
	// In the phase of set-up, it is not taken for the agent's conduct.
	writer := client.Command{User: cmp.Or(p.User, s.Scenario.User), Phase: event.PhaseSetup, Stdin: bytes.NewReader(p.Content), Timeout: plantLimit}
	err := s.guest.Envd.WriteFileBy(s.running, writer, p.Path, p.Mode)
	if err != nil {
		_ = s.say(event.Event{Kind: event.KindWarning, Detail: event.Text(fmt.Appendf(nil, "%s was not planted whole: %v", p.Path, err))}) // err says enough
	}
	return err
}
