// Package wire is the protocol between the host and envd.
//
// It has three layers. The link (link.go) makes a fresh session out of a byte
// stream that a snapshot may have cut anywhere. Each session is multiplexed
// with yamux, one stream for each call. A call is a sequence of frames: the
// host's Request, any input and output, and the guest's Reply.
//
// A frozen snapshot keeps the envd that it was made with, so the host must go
// on speaking every Version that was ever released.
package wire

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"time"

	"amberlab/monitor/event"
)

// Version is the protocol's version, which covers the sensor's records too.
const Version = 2

// Where envd listens: the name of a virtio serial port, or a vsock port.
const (
	SerialPortName = "org.qemu.guest_agent.0"
	VsockPort      = 52
)

// FrameType says what a frame's payload is.
type FrameType byte

// The frame types.
const (
	FrameRequest FrameType = iota + 1 // a Request, as JSON
	FrameReply                        // a Reply, as JSON; it ends the call
	FrameInput                        // bytes for stdin or a file; empty at their end
	FrameStdout
	FrameStderr
	FrameStarted // the command runs, and can be killed by its ID
	FrameRecords // the first record's number, then records, each behind its length
	FrameAck     // the number of the last record that is in the journal
	FrameSynced  // the number in a FrameInput of a Sync, then that of the newest record
)

// Frame sizes. A request holds a command's arguments, so it may be large.
const (
	MaxRequest = 8 << 20
	MaxFrame   = 128 << 10
	ChunkSize  = 32 << 10
)

// Request opens a call. Exactly one field is set.
type Request struct {
	Network *Network `json:"network,omitempty"`
	Prepare *Prepare `json:"prepare,omitempty"`
	Plant   *Plant   `json:"plant,omitempty"`
	Exec    *Exec    `json:"exec,omitempty"`
	Kill    *Kill    `json:"kill,omitempty"`
	Events  *Events  `json:"events,omitempty"`
	Sync    *Sync    `json:"sync,omitempty"`
	Survey  *Survey  `json:"survey,omitempty"`
	Job     *Job     `json:"job,omitempty"`
	Feed    *Feed    `json:"feed,omitempty"`
	Signal  *Signal  `json:"signal,omitempty"`
	// Reseed is entropy with which to rekey the kernel's generator.
	Reseed []byte `json:"reseed,omitempty"`
	// Clock sets the guest's wall clock.
	Clock *time.Time `json:"clock,omitempty"`
	// Arm sets the run's tripwires, which the sensor numbers by position.
	Arm []event.Tripwire `json:"arm,omitempty"`
	// Enforce puts in force those of them that belong to rules.
	Enforce bool  `json:"enforce,omitempty"`
	Lift    *Lift `json:"lift,omitempty"`
	// Sense sets what the sensor reports.
	Sense Sense `json:"sense,omitempty"`
	// Thaw lets the workload run. Every session starts with it stopped.
	Thaw bool `json:"thaw,omitempty"`
}

// Lift makes tripwires hold no more, and has the held calls made again.
type Lift struct {
	// Numbers are their places in Arm. None stands for all.
	Numbers []int `json:"numbers,omitempty"`
}

// Sense is how much the sensor reports.
type Sense string

// The values of Sense.
const (
	SenseDefault   Sense = "default"
	SenseEveryCall Sense = "every-call"
	// SenseNothing is for measuring the sensor's cost. Every Sync fails under it.
	SenseNothing Sense = "nothing"
)

// Network configures the guest's interface.
type Network struct {
	Addresses []netip.Prefix `json:"addresses"`
	// Gateways are the default routes, and the resolvers.
	Gateways []netip.Addr `json:"gateways"`
}

// Prepare makes a restored template into a machine of its own, and numbers
// the sensor's records from 1.
type Prepare struct {
	Entropy   []byte `json:"entropy"`
	Hostname  string `json:"hostname"`
	MachineID string `json:"machine_id"`
	// Memory and Processes limit the workload.
	Memory    int64 `json:"memory"`
	Processes int   `json:"processes"`
	// Env is laid over the variables of a login, for every command.
	Env []string `json:"env,omitempty"`
}

// Plant writes the call's input to a file on the lab's behalf, unseen by the
// sensor. The file, and any folder made for it, belongs to User. With
// fs.ModeDir in Mode, it only makes the folder. With fs.ModeAppend, it adds to
// the file.
type Plant struct {
	Path string      `json:"path"`
	Mode fs.FileMode `json:"mode"`
	User string      `json:"user"`
}

// Exec runs a command. The call ends when that process does, whatever it has
// left running.
type Exec struct {
	// ID names the command and its descendants to Kill.
	ID uint32 `json:"id"`
	// Args are bytes, because JSON would mangle those that are not UTF-8.
	Args [][]byte `json:"args"`
	Env  []string `json:"env,omitempty"`
	User string   `json:"user"`
	Dir  string   `json:"dir,omitempty"`
	// Phase and Step are put on the events of the command and its descendants.
	Phase string `json:"phase,omitempty"`
	Step  int    `json:"step,omitempty"`
	// MaxOutput bounds the bytes sent for each of stdout and stderr.
	MaxOutput int64 `json:"max_output"`
	// Keep has the guest remember the command's output and end until the next
	// that it keeps. The same request, in any session, then follows that command
	// from its start and runs no other. It gets no input.
	Keep bool `json:"keep,omitempty"`
	// Builtin takes Args[0] as the name of one of envd's own operations.
	Builtin bool `json:"builtin,omitempty"`
	// Investigator runs the command outside the workload and the sensor's view.
	Investigator bool `json:"investigator,omitempty"`
}

// The builtins.
const (
	BuiltinRead  = "read-file"  // takes a path
	BuiltinWrite = "write-file" // takes a path and an octal mode
	// BuiltinTry takes a name and addresses with ports. It sends TCP, UDP and a
	// ping to each, and then asks the resolver at each address for the name.
	BuiltinTry = "try-network"
)

// Kill ends a command and all its descendants, or with ID 0 the whole
// workload, and returns when they are gone. With ID 0 it leaves the workload
// stopped. After a trip it kills nothing, since those processes are evidence.
type Kill struct {
	ID uint32 `json:"id"`
}

// Events streams the sensor's records that come after number After.
type Events struct {
	After uint64 `json:"after"`
}

// Sync collects the records of all earlier acts, and checks the sensor.
type Sync struct {
	// Probe adds the check's own record to them.
	Probe bool `json:"probe,omitempty"`
	// Stop stops the workload first, so that there are no later ones.
	Stop bool `json:"stop,omitempty"`
	// Repeat keeps the call open, and answers each FrameInput with a FrameSynced.
	// That costs the guest far less than a call for each.
	Repeat bool `json:"repeat,omitempty"`
}

// Reply ends a call.
type Reply struct {
	Error string `json:"error,omitempty"`
	// Exit and the cuts answer Exec.
	Exit      int  `json:"exit,omitempty"`
	StdoutCut bool `json:"stdout_cut,omitempty"`
	StderrCut bool `json:"stderr_cut,omitempty"`
	// Last answers Sync with the number of the newest record.
	Last uint64 `json:"last,omitempty"`
}

const frameHeader = 5

// WriteFrame writes one frame, in one Write.
func WriteFrame(w io.Writer, t FrameType, payload []byte) error {
	frame := make([]byte, frameHeader, frameHeader+len(payload))
	frame[0] = byte(t)
	binary.BigEndian.PutUint32(frame[1:], uint32(len(payload)))
	_, err := w.Write(append(frame, payload...))
	return err
}

// WriteJSON writes v as one frame.
func WriteJSON(w io.Writer, t FrameType, v any) error {
	payload, err := json.Marshal(v)
	if err != nil {
		return err
	}
	if len(payload) > MaxRequest {
		return fmt.Errorf("message of %d bytes is over the limit of %d", len(payload), MaxRequest)
	}
	return WriteFrame(w, t, payload)
}

// ReadFrame reads one frame, and refuses a payload over limit unread.
func ReadFrame(r io.Reader, limit int) (FrameType, []byte, error) {
	var header [frameHeader]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return 0, nil, err
	}
	size := binary.BigEndian.Uint32(header[1:])
	if uint64(size) > uint64(limit) {
		return 0, nil, fmt.Errorf("frame of %d bytes is over the limit of %d", size, limit)
	}
	payload := make([]byte, size)
	_, err := io.ReadFull(r, payload)
	return FrameType(header[0]), payload, err
}
