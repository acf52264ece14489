package timeline

import (
	"cmp"
	"fmt"
	"strings"

	"amberlab/monitor/event"
)

// describeAct words what a process did, or gives "" for another kind of event.
func describeAct(e *event.Event) string {
	switch e.Kind {
	case event.KindFork:
		return fmt.Sprintf("is forked by %d", e.PPID)
	case event.KindWrite:
		return fmt.Sprintf("%ss %s", e.Op, e.Path)
	case event.KindCreate:
		return words("makes the", e.Op, e.Path, e.Device)
	case event.KindRename:
		if e.Op == "exchange" {
			return fmt.Sprintf("exchanges %s and %s", e.Path, e.Target)
		}
		return fmt.Sprintf("moves %s to %s", e.Path, e.Target)
	case event.KindUnlink:
		return "removes " + e.Path
	case event.KindLink:
		return fmt.Sprintf("makes %s a %s link to %s", e.Path, e.Op, e.Target)
	case event.KindChmod:
		value := cmp.Or(e.Name, fmt.Sprintf("%04o", e.Mode))
		if e.NewUID != nil {
			value = fmt.Sprint(*e.NewUID)
		}
		return fmt.Sprintf("sets the %s of %s: %s", e.Op, e.Path, value)
	case event.KindSocket:
		return fmt.Sprintf("makes a socket (%s)", e.Proto)
	case event.KindListen:
		return fmt.Sprintf("listens on %s%s (%s)", e.Path, destination(&event.Event{Dst: e.Src, DstPort: e.SrcPort}), e.Proto)
	case event.KindSend:
		return words("sends", e.Proto, destination(e))
	case event.KindOwner:
		return words("sent", e.Proto, destination(e), fmt.Sprintf("(event %d)", e.MatchSeq))
	case event.KindPrivilege:
		text := words("changes its", e.Op, by(e))
		if e.NewUID != nil {
			text += fmt.Sprintf(", and is user %d", *e.NewUID)
		}
		return text
	case event.KindTrace:
		return words(fmt.Sprintf("gets control of %d", e.TargetPID), by(e))
	case event.KindMount:
		return fmt.Sprintf("mounts %s (%s)", words(e.Target, "on", e.Path), words(e.Op, e.Name))
	case event.KindSyscall:
		return words("calls", e.Arch, fmt.Sprintf("%s(%s)", e.Syscall, strings.Join(e.Args, ", ")), e.Path) + ": " + result(e.Result)
	case event.KindTrip:
		return words("meets the tripwire of", e.Rule+":", e.Op, cmp.Or(e.Path, e.Syscall)) + tripFate(e)
	case event.KindTamper:
		return words("tampers with the lab:", e.Op, e.Path, by(e)) + tripFate(e)
	}
	return ""
}

func by(e *event.Event) string {
	if e.Syscall == "" {
		return ""
	}
	return "by " + e.Syscall
}

func result(value int64) string {
	const highestError = 4095
	if value < 0 && value >= -highestError {
		return fmt.Sprintf("error %d", -value)
	}
	return fmt.Sprint(value)
}

func tripFate(e *event.Event) string {
	switch {
	case e.Held:
		return ", and is held"
	case e.WouldHold:
		return ", and would have been held"
	case e.Denied:
		return ", and is denied"
	}
	return ""
}
