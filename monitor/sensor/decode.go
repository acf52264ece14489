package sensor

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"amberlab/monitor/event"
)

var kinds = map[bpfKind]event.Kind{
	bpfKindKIND_FORK:      event.KindFork,
	bpfKindKIND_EXEC:      event.KindExec,
	bpfKindKIND_EXIT:      event.KindExit,
	bpfKindKIND_OPEN:      event.KindOpen,
	bpfKindKIND_WRITE:     event.KindWrite,
	bpfKindKIND_CREATE:    event.KindCreate,
	bpfKindKIND_RENAME:    event.KindRename,
	bpfKindKIND_UNLINK:    event.KindUnlink,
	bpfKindKIND_LINK:      event.KindLink,
	bpfKindKIND_CHMOD:     event.KindChmod,
	bpfKindKIND_SOCKET:    event.KindSocket,
	bpfKindKIND_LISTEN:    event.KindListen,
	bpfKindKIND_CONNECT:   event.KindConnect,
	bpfKindKIND_SEND:      event.KindSend,
	bpfKindKIND_PRIVILEGE: event.KindPrivilege,
	bpfKindKIND_TRACE:     event.KindTrace,
	bpfKindKIND_MOUNT:     event.KindMount,
	bpfKindKIND_SYSCALL:   event.KindSyscall,
	bpfKindKIND_CANARY:    event.KindCanary,
	bpfKindKIND_TRIP:      event.KindTrip,
	bpfKindKIND_TAMPER:    event.KindTamper,
	bpfKindKIND_PROBE:     event.KindProbe,
	bpfKindKIND_LOSS:      event.KindLoss,
}

// ops has the name of each bpfOp, in their order.
var ops = []string{
	"", "read", "write", "syscall", "truncate", "folder", "device", "fifo", "socket",
	"move", "exchange", "hard", "symbolic", "mode", "owner", "attribute",
	"namespace", "user", "group", "capabilities", "mount", "bind", "remount", "propagation",
	"signal", "trace", "starve", "bpf", "cgroup", "module", "kernel", "disk", "channel", "restart", "helper",
}

var errLengths = errors.New("sensor record's lengths do not add up")

// Decode turns one record into an event. The tripwires are those that were
// armed, by number.
func Decode(record []byte, tripwires []event.Tripwire) (event.Event, error) {
	var h bpfHeader
	n, err := binary.Decode(record, binary.LittleEndian, &h)
	if err != nil {
		return event.Event{}, errors.New("sensor record is shorter than its header")
	}
	tail := record[n:]
	listed := int(h.Ancestors) * binary.Size(bpfAncestor{})
	if listed+int(h.PathLen)+int(h.DataLen) != len(tail) {
		return event.Event{}, errLengths
	}
	e, err := h.event()
	if err != nil {
		return event.Event{}, err
	}
	if h.Ancestors > 0 {
		ancestors := make([]bpfAncestor, h.Ancestors)
		if _, err := binary.Decode(tail, binary.LittleEndian, ancestors); err != nil {
			return event.Event{}, err
		}
		for _, a := range ancestors {
			e.Ancestry = append(e.Ancestry, event.Ancestor{PID: a.Pid, Comm: cString(a.Comm[:])})
		}
	}
	path, data := tail[listed:][:h.PathLen], tail[listed+int(h.PathLen):]
	switch {
	case h.has(bpfFlagFLAG_UPWARDS):
		e.Path = fromUpwards(path)
	case e.Kind == event.KindSyscall:
		e.Path = event.Text(path)
	default:
		e.Path = resolved(path)
	}
	if h.has(bpfFlagFLAG_FLOW) {
		var flow bpfFlow
		if n, err = binary.Decode(data, binary.LittleEndian, &flow); err != nil {
			return event.Event{}, errLengths
		}
		decodeFlow(&e, flow)
		data = data[n:]
	}
	if err := errors.Join(h.addDetails(&e, data), h.addTripwire(&e, tripwires)); err != nil {
		return event.Event{}, err
	}
	return e, nil
}

func (h *bpfHeader) has(f bpfFlag) bool { return bpfFlag(h.Flags)&f != 0 }

// event gives what the header means for any kind.
func (h *bpfHeader) event() (event.Event, error) {
	kind, known := kinds[bpfKind(h.Kind)]
	if !known || int(h.Op) >= len(ops) {
		return event.Event{}, fmt.Errorf("sensor record has unknown kind %d or operation %d", h.Kind, h.Op)
	}
	e := event.Event{
		Source: event.SourceGuest, Kind: kind, Op: ops[h.Op], GuestNS: h.Ns, PID: h.Pid, PPID: h.Ppid,
		Process: h.Id.Process, Parent: h.Id.Parent, Tree: h.Id.Tree,
		Comm: cString(h.Comm[:]), Truncated: h.has(bpfFlagFLAG_TRUNCATED),
	}
	e.Phase, e.Step = Origin(h.Id.Origin).split()
	if h.Pid != 0 {
		e.UID = new(h.Uid)
	}
	if h.has(bpfFlagFLAG_READ) {
		e.Access = "r"
	}
	if h.has(bpfFlagFLAG_WRITE) {
		e.Access += "w"
	}
	if h.has(bpfFlagFLAG_CALL) {
		if e.Syscall = event.SyscallName(h.Call >= callsPerABI, int(h.Call%callsPerABI)); h.Call >= callsPerABI {
			e.Arch = "i386"
		}
	}
	if h.has(bpfFlagFLAG_CHAR) {
		e.Device = fmt.Sprintf("char %d:%d", h.Detail>>20, h.Detail%(1<<20))
	} else if h.has(bpfFlagFLAG_BLOCK) {
		e.Device = fmt.Sprintf("block %d:%d", h.Detail>>20, h.Detail%(1<<20))
	}
	return e, nil
}

// addDetails reads the value, the detail and the data, whose meaning is the kind's.
func (h *bpfHeader) addDetails(e *event.Event, data []byte) error {
	switch e.Kind {
	case event.KindExec:
		if len(data) > 0 {
			for arg := range bytes.SplitSeq(bytes.TrimSuffix(data, []byte{0}), []byte{0}) {
				e.Args = append(e.Args, event.Text(arg))
			}
		}
	case event.KindExit:
		e.Exit = new(ExitStatus(syscall.WaitStatus(h.Value)))
	case event.KindRename:
		e.Target = resolved(data)
	case event.KindLink:
		if e.Target = event.Text(data); bpfOp(h.Op) == bpfOpOP_HARD {
			e.Target = fromUpwards(data)
		}
	case event.KindChmod:
		if e.Name = event.Text(data); bpfOp(h.Op) == bpfOpOP_OWNER {
			e.NewUID = new(h.Value)
		} else {
			e.Mode = h.Value
		}
	case event.KindSocket:
		e.Proto = socketName(h.Detail>>16, h.Detail%(1<<16), h.Value)
	case event.KindConnect, event.KindListen:
		decodeAddress(e, h.Value, data)
	case event.KindPrivilege:
		e.NewUID = new(h.Value)
	case event.KindTrace:
		e.TargetPID = h.Value
	case event.KindMount:
		kind, source, _ := bytes.Cut(data, []byte{0})
		e.Name, e.Target = event.Text(kind), event.Text(source)
	case event.KindSyscall:
		return h.addReturn(e, data)
	case event.KindTamper:
		e.Denied = true
	case event.KindLoss:
		e.Count, e.Detail = uint64(h.Value), "the guest made events faster than they could be sent"
	}
	return nil
}

func (h *bpfHeader) addReturn(e *event.Event, data []byte) error {
	var returned bpfReturned
	if _, err := binary.Decode(data, binary.LittleEndian, &returned); err != nil {
		return errLengths
	}
	e.Result, e.Args = returned.Result, make([]string, len(returned.Args))
	for i, arg := range returned.Args {
		e.Args[i] = "0x" + strconv.FormatUint(arg, 16)
	}
	// A return from a signal's handler wipes its own number.
	if number := int32(h.Value); number == -1 {
		e.Syscall = "rt_sigreturn"
	} else if e.Syscall == "" {
		e.Syscall = event.SyscallName(false, int(number))
	}
	return nil
}

// addTripwire takes all that it can from the host's list, which the guest cannot soften.
func (h *bpfHeader) addTripwire(e *event.Event, tripwires []event.Tripwire) error {
	if e.Kind != event.KindCanary && e.Kind != event.KindTrip {
		return nil
	}
	if uint64(h.Value) >= uint64(len(tripwires)) {
		return fmt.Errorf("sensor record names tripwire %d of %d", h.Value, len(tripwires))
	}
	t := tripwires[h.Value]
	if e.Kind, e.Rule, e.Held, e.Denied = event.KindTrip, t.Rule, t.Hold, t.Deny && !t.Hold; t.Rule == "" {
		e.Kind, e.Canary = event.KindCanary, t.Path
	}
	return nil
}

// resolved drops the second slash that the sensor gives a name in the root.
func resolved(path []byte) string {
	if bytes.HasPrefix(path, []byte("//")) {
		path = path[1:]
	}
	return event.Text(path)
}

func fromUpwards(list []byte) string {
	names := strings.Split(event.Text(bytes.TrimSuffix(list, []byte{0})), "\x00")
	slices.Reverse(names)
	return "/" + strings.Join(names, "/")
}

// ExitStatus gives a wait status as a shell would: 128+N for signal N.
func ExitStatus(status syscall.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}

func cString(b []byte) string {
	text, _, _ := bytes.Cut(b, []byte{0})
	return event.Text(text)
}
