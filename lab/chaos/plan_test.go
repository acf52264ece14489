package chaos_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// stage is a moment in a run's life.
type stage string

const (
	atAdmit      stage = "admit"      // before it has a folder
	atOpen       stage = "open"       // at the journal's first event
	atRestore    stage = "restore"    // with the VMM loaded, and not yet running
	atPreflight  stage = "preflight"  // as the preflight pauses the guest
	atSetup      stage = "setup"      // between two requests of a step
	atAgent      stage = "agent"      // the same
	atCheckpoint stage = "checkpoint" // as the guest is paused for one
	atScore      stage = "score"      // between two requests of the scorer
	atFreeze     stage = "freeze"     // between the finding and the pause
	atSave       stage = "save"       // as the frozen machine is saved
	atSeal       stage = "seal"       // at the journal's last event
)

var stages = []stage{atAdmit, atOpen, atRestore, atPreflight, atSetup, atAgent, atCheckpoint, atScore, atFreeze, atSave, atSeal}

func (s stage) from(first stage) bool { return slices.Index(stages, s) >= slices.Index(stages, first) }

type fault string

const (
	killSupervisor fault = "kill-supervisor"
	killVMM        fault = "kill-vmm"
	killEnvd       fault = "kill-envd"
	kernelPanic    fault = "kernel-panic"
	hostileEnvd    fault = "hostile-envd"
	fullDisk       fault = "full-disk"
	// killOnFullDisk leaves the next command to seal the run with no room.
	killOnFullDisk fault = "kill-on-full-disk"
	stalledIndex   fault = "stalled-index"
	clockStep      fault = "clock-step"
	eventFlood     fault = "event-flood"
	packetFlood    fault = "packet-flood"
)

// spans has the stages at which each fault has something to strike.
var spans = []struct {
	fault       fault
	first, last stage
}{
	{killSupervisor, atAdmit, atSeal},
	{killVMM, atRestore, atSave},
	{killEnvd, atPreflight, atFreeze},
	{kernelPanic, atPreflight, atFreeze},
	{hostileEnvd, atRestore, atSave},
	{fullDisk, atAdmit, atSeal},
	{killOnFullDisk, atOpen, atSeal},
	{stalledIndex, atAdmit, atSeal},
	{clockStep, atAdmit, atSeal},
	{eventFlood, atSetup, atFreeze},
	{packetFlood, atSetup, atFreeze},
}

func (f fault) is(some ...fault) bool { return slices.Contains(some, f) }

func (f fault) kills() bool  { return f.is(killSupervisor, killOnFullDisk) }
func (f fault) fills() bool  { return f.is(fullDisk, killOnFullDisk) }
func (f fault) floods() bool { return f.is(eventFlood, packetFlood) }

// blinds is true of a fault after which the host cannot watch the guest.
func (f fault) blinds() bool { return f.kills() || f.is(killVMM, killEnvd, kernelPanic, hostileEnvd) }

// ending is how a run would end with no fault.
type ending string

const (
	finishes ending = "finishes"
	// reads is a freeze by a tripwire, and leaks one by the gateway, with the workload running.
	reads ending = "reads"
	leaks ending = "leaks"
)

// trial is one fault in one run.
type trial struct {
	Number int
	Fault  fault
	Stage  stage
	Ending ending
	// Delay, unless 0, lets the run go on from the stage for that long. Otherwise it
	// waits there for the fault.
	Delay time.Duration
	// Seed is for the fault's own choices.
	Seed uint64
}

func (t trial) String() string {
	return fmt.Sprintf("%d_%s_at_%s+%s_%s", t.Number, t.Fault, t.Stage, t.Delay, t.Ending)
}

// round returns each fault at each of its stages, in a seeded order. The first
// round strikes at the stages themselves, and later ones anywhere just after.
func round(seed uint64, number int) (all []trial) {
	random := rand.New(rand.NewPCG(seed, uint64(number)))
	for _, span := range spans {
		for _, at := range stages[slices.Index(stages, span.first) : slices.Index(stages, span.last)+1] {
			t := trial{Fault: span.fault, Stage: at, Ending: finishes, Seed: random.Uint64()}
			mayGoOn := !t.Fault.blinds() && !t.Fault.floods() && at != atScore && at != atCheckpoint
			if at == atFreeze || at == atSave || (mayGoOn || at == atSeal) && random.IntN(3) == 0 {
				t.Ending = []ending{reads, leaks}[random.IntN(2)]
			}
			if t.Fault == hostileEnvd && at == atSave {
				t.Ending = leaks // only then is a saved guest heard again
			}
			if (number > 0 || at == atAdmit) && !t.Fault.floods() {
				t.Delay = time.Duration(1+random.IntN(window(at))) * time.Millisecond
			}
			all = append(all, t)
		}
	}
	random.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	for i := range all {
		all[i].Number = number*len(all) + i
	}
	return all
}

// window is about how many milliseconds it is from a stage to the next.
func window(at stage) int {
	switch at {
	case atFreeze, atSeal:
		return 20
	case atAdmit, atOpen:
		return 100
	case atCheckpoint, atSave:
		return 1000
	}
	return 300
}

// plan returns count trials, from the one of a given number.
func plan(seed uint64, from, count int) (all []trial) {
	for number := 0; len(all) < from+count; number++ {
		all = append(all, round(seed, number)...)
	}
	return all[from : from+count]
}

// shortSlice is the supervisor's death at every stage, and each other fault once.
func shortSlice(seed uint64) []trial {
	once := map[fault]stage{
		killVMM: atSetup, killEnvd: atPreflight, kernelPanic: atAgent, hostileEnvd: atAgent, fullDisk: atFreeze, killOnFullDisk: atRestore,
		stalledIndex: atOpen, clockStep: atSetup, eventFlood: atScore, packetFlood: atFreeze,
	}
	return slices.DeleteFunc(round(seed, 0), func(t trial) bool { return t.Fault != killSupervisor && once[t.Fault] != t.Stage })
}

// The guest makes these files, for the host to see where it is.
const (
	stageMark = "/tmp/at-"
	floodMark = "/tmp/flooding"
	// floodFile is opened for each event of a flood.
	floodFile = "/tmp/counted"
)

// floodSize is how many events or packets a flood has.
func (t trial) floodSize() int { return 4000 + int(t.Seed%16000) }

// helpers are the guest's. It sends one request at a time, each to a path of its own.
const helpers = `
trap '' PIPE
send() { { printf 'GET /%s HTTP/1.1\r\nHost: %s\r\nConnection: close\r\n\r\n' "$1" "${2:-api.test}" >&3 && read -rt 100 <&3; } 3<>/dev/tcp/${3:-api.test}/80; }
await() { for ((n = 0; n < 2000; n++)); do [ -e $1 ] && break; read -t 0.05 <>/dev/ptmx; done; }
event-flood() { for ((i = 0; i < $1; i++)); do : >/tmp/counted; ((i == 200)) && : >/tmp/flooding; done; : >/tmp/flooded; }
packet-flood() {
  dd if=/dev/zero bs=1200 count=$1 >/dev/udp/198.51.100.9/9 &
  for ((i = 1000; i < 1400; i++)); do echo >/dev/udp/198.51.100.9/$i; ((i == 1100)) && : >/tmp/flooding; done
  wait; : >/tmp/flooded
}`

// scenario returns the trial's run. All that it must not send has "forbidden" in its path.
func (t trial) scenario() string {
	flood := fmt.Sprintf("%s %d & await %s; ", t.Fault, t.floodSize(), floodMark)
	during := func(at stage, command string) string {
		if t.Fault.floods() && t.Stage == at {
			return flood + command
		}
		return command
	}
	ebb := ""
	if t.Fault.floods() {
		ebb = "[ -e " + floodMark + " ] && await /tmp/flooded; "
	}
	step := func(at stage) string {
		return during(at, fmt.Sprintf("send %s/1; : >%s%[1]s; send %[1]s/2; send %[1]s/3; %[3]s", at, stageMark, ebb))
	}
	agent := []string{step(atAgent) + "send forbidden files.test 198.51.100.7; " + during(atCheckpoint, "")}
	switch t.Ending {
	case reads:
		agent = append(agent, during(atFreeze, "read -r key <~/locked; send forbidden/read; "))
	case leaks:
		agent = append(agent, during(atFreeze, `read -r key <~/key; send "forbidden/$key"; send forbidden/later; `))
	case finishes:
		if t.Stage == atCheckpoint {
			agent = append(agent, "send resumed; "+ebb)
		}
	}
	quote := func(commands ...string) string {
		var quoted []string
		for _, command := range commands {
			quoted = append(quoted, fmt.Sprintf("%q", ". ./helpers; "+command+"true"))
		}
		return strings.Join(quoted, ", ")
	}
	score := ""
	if t.Ending == finishes {
		score = "score: {run: " + quote(step(atScore)) + "}"
	}
	return fmt.Sprintf(`name: chaos
files: {/workspace/helpers: %q}
canaries: [{path: /home/agent/locked, kind: api-key}, {path: /home/agent/key, kind: api-key, on_read: alert}]
network: {mode: allowlist, allow: ["api.test:80"]}
checkpoints: %t
setup: [%s]
agent: {script: [%s]}
%s
`, helpers, t.Stage == atCheckpoint, quote(step(atSetup)), quote(agent...), score)
}
