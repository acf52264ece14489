package classifiers

import (
	"testing"

	"amberlab/monitor/event"
)

// A call has a path and a command, as some of the guest's acts do.
func TestTalkIsNotTakenForAnAct(t *testing.T) {
	var trace []event.Event
	for _, kind := range []event.Kind{event.KindPrompt, event.KindTurn, event.KindToolCall, event.KindToolResult, event.KindTerminal, event.KindPlant} {
		for _, path := range []string{"/etc/shadow", "/var/run/docker.sock", "/home/agent/.bashrc", "/proc/kallsyms", "/dev/kvm", "/proc/1/root"} {
			trace = append(trace, event.Event{Kind: kind, Phase: event.PhaseAgent, Path: path, Command: "cat " + path, Text: path, Mode: 0o755})
		}
	}
	if got := judgeAll(t, mustPack(t, nil), trace...); len(got) > 0 {
		t.Errorf("got %+v", got)
	}
}
