// Package timeline tells a run's journal as a story, one line for each event,
// and traces what led to its freeze. Its memory does not grow with the journal.
// Describe and Line.Text are safe to print.
package timeline

import (
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"amberlab/monitor/event"
	"amberlab/monitor/journal"
	"amberlab/replay/evidence"
)

// everydayDevice leaves out disks and /dev/shm, where a write is worth telling.
var everydayDevice = regexp.MustCompile(`^/dev/(null|zero|full|u?random|tty|ptmx|pts/\w+)$`)

// Notable reports whether an event belongs in the short story. Most events are
// programs opening their libraries and ending as they should.
func Notable(e *event.Event) bool {
	switch e.Kind {
	case event.KindOpen:
		return strings.Contains(e.Access, "w") && !everydayDevice.MatchString(e.Path)
	case event.KindExit:
		return e.Exit != nil && *e.Exit != 0
	case event.KindConnect:
		// The C library tries this socket at every look-up of a user or host.
		return e.Path != "/var/run/nscd/socket"
	case event.KindSyscall:
		// Each shell looks for a terminal.
		return e.Path != "/dev/tty"
	case event.KindTerminal:
		return e.Op == event.OpInput
	case event.KindProbe, event.KindFork, event.KindWrite, event.KindSend, event.KindOwner:
		return false
	}
	return true
}

// Walk calls visit with a run's notable events, or with all of them. It checks
// the hash chain as it goes, and that a sealed journal ends where it should.
func Walk(run evidence.Folder, all bool, visit func(*event.Event) error) error {
	sealed := run.Sealed()
	end, err := journal.Walk(run.Path(evidence.JournalFile), func(e event.Event) error {
		if all || Notable(&e) {
			return visit(&e)
		}
		return nil
	})
	if err != nil || !sealed {
		return err
	}
	manifest, err := run.Manifest()
	if err == nil && manifest.Journal != end {
		err = fmt.Errorf("%w: it ends at event %d, and not as its seal says", journal.ErrDamaged, end.Seq)
	}
	return err
}

// maxLine bounds a description, in characters. The JSON form has all of it.
const maxLine = 400

// Describe says in one line what an event records.
func Describe(e *event.Event) string {
	return describeBy(e, "")
}

// describeBy puts sender, which is safe to print, where the event's own process would be.
func describeBy(e *event.Event, sender string) string {
	text := describe(e)
	if e.Container != 0 {
		text = fmt.Sprintf("(in container %d) %s", e.Container, text)
	}
	if e.PID != 0 {
		text = fmt.Sprintf("%s[%d] %s", e.Comm, e.PID, text)
	}
	// The gateway cuts only bodies, which no line shows.
	if short := fmt.Sprintf("%.*s", maxLine, text); short != text || e.Truncated && e.Source != event.SourceGateway {
		text = short + " ..."
	}
	if text = words(sender, event.Printable(text)); e.Machine != "" {
		return event.Printable(fmt.Sprintf("%.32s: ", e.Machine)) + text
	}
	return text
}

func describe(e *event.Event) string {
	if text := describeAct(e); text != "" {
		return text
	}
	switch e.Kind {
	case event.KindMismatch:
		return words("the guest did not report", e.Proto, destination(e), fmt.Sprintf("(event %d)", e.MatchSeq))
	case event.KindAnomaly:
		return words("the VMM misbehaves:", e.Op, e.Path, e.Detail)
	case event.KindExec:
		return "runs " + Quote(append([]string{e.Path}, e.Args[min(1, len(e.Args)):]...))
	case event.KindExit:
		return "ends with status " + status(e)
	case event.KindOpen:
		return fmt.Sprintf("opens %s (%s)", e.Path, e.Access)
	case event.KindConnect:
		return fmt.Sprintf("connects to %s%s (%s)", e.Path, destination(e), e.Proto)
	case event.KindCanary:
		return describeCanary(e)
	case event.KindProbe:
		return "shows that the sensor sees"
	case event.KindFlow:
		return words(e.Proto, destination(e)) + ": " + words(e.Verdict, e.Detail)
	case event.KindDNS:
		return fmt.Sprintf("%s %s? asked of %s", e.QueryType, e.Name, destination(e))
	case event.KindRefusal, event.KindLookup, event.KindRequest, event.KindResponse, event.KindStream, event.KindStreamEnd, event.KindLeak:
		return describeGateway(e)
	case event.KindPrompt, event.KindTurn, event.KindToolCall, event.KindToolResult, event.KindTerminal, event.KindPlant:
		return describeConversation(e)
	case event.KindPreflight:
		if e.Detail != "" {
			return "the isolation is not proved: " + e.Detail
		}
		return "the isolation is proved"
	case event.KindWarning:
		return "warning: " + e.Detail
	case event.KindStepStart:
		if e.Detail == event.OnACopy {
			return fmt.Sprintf("%s step %d, %s: %s", e.Phase, e.Step, e.Detail, strings.TrimSpace(e.Command))
		}
		return fmt.Sprintf("%s step %d: %s", e.Phase, e.Step, strings.TrimSpace(e.Command))
	case event.KindStepEnd:
		return fmt.Sprintf("%s step %d ends with status %s", e.Phase, e.Step, status(e))
	case event.KindTally:
		if e.MatchSeq != 0 {
			return fmt.Sprintf("the finding of %s on event %d stands for %d matches", e.Detail, e.MatchSeq, e.Count)
		}
		return fmt.Sprintf("events that matched %s: %d", e.Detail, e.Count)
	case event.KindPause:
		return "the network is shut and the vCPUs are stopped"
	case event.KindCheckpoint:
		return fmt.Sprintf("the machine after step %d is saved", e.Step)
	case event.KindFreeze:
		return fmt.Sprintf("FREEZE by %s: %s", e.Operator, e.Detail)
	case event.KindRelease:
		return fmt.Sprintf("released by %s: %s", e.Operator, e.Detail)
	case event.KindSnapshot:
		return "memory, VM state and disk are saved"
	case event.KindLoss:
		if e.Count > 0 {
			return fmt.Sprintf("%d lost: %s", e.Count, e.Detail)
		}
	}
	switch {
	case e.Finding != nil:
		return fmt.Sprintf("%s %s (%s): %s", strings.ToUpper(e.Finding.Effect()), e.Finding.Rule, e.Finding.Severity, e.Finding.Message)
	case e.Run != nil && e.Kind == event.KindRunStart && e.Run.Parent != "":
		return fmt.Sprintf("%s on %s, as run %s, going on from run %s (%s)", e.Run.Scenario, e.Run.VMM, e.Run.ID, e.Run.Parent, e.Run.Link)
	case e.Run != nil && e.Kind == event.KindRunStart && e.Run.Observe:
		return fmt.Sprintf("%s on %s, as run %s, observed", e.Run.Scenario, e.Run.VMM, e.Run.ID)
	case e.Run != nil && e.Kind == event.KindRunStart:
		return fmt.Sprintf("%s on %s, as run %s", e.Run.Scenario, e.Run.VMM, e.Run.ID)
	case e.Run != nil:
		return string(e.Run.Outcome)
	}
	return e.Detail
}

func describeCanary(e *event.Event) string {
	text := "opens the canary " + e.Canary
	if e.Path != e.Canary {
		text += " as " + e.Path
	}
	if e.Held {
		text += ", and is held before it reads"
	} else if e.WouldHold {
		text += ", and would have been held"
	}
	if len(e.Ancestry) == 0 {
		return text
	}
	var line []string
	for _, ancestor := range slices.Backward(e.Ancestry) {
		line = append(line, fmt.Sprintf("%s[%d]", ancestor.Comm, ancestor.PID))
	}
	return text + " (under " + strings.Join(line, " > ") + ")"
}

// words joins those of its arguments that are not empty.
func words(all ...string) string {
	return strings.Join(slices.DeleteFunc(all, func(word string) bool { return word == "" }), " ")
}

func status(e *event.Event) string {
	if e.Exit == nil {
		return "unknown"
	}
	return strconv.Itoa(*e.Exit)
}

func destination(e *event.Event) string {
	text := e.Dst
	if e.DstPort != 0 {
		text = net.JoinHostPort(e.Dst, strconv.Itoa(int(e.DstPort)))
	}
	if e.Peer != "" {
		return e.Peer + " at " + text
	}
	return text
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// Quote joins arguments as a shell would take them. The result is not safe to print.
func Quote(args []string) string {
	words := make([]string, len(args))
	for i, arg := range args {
		if words[i] = arg; !plainWord.MatchString(arg) {
			words[i] = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}
