package run

import (
	"slices"

	"amberlab/envd/client"
	"amberlab/monitor/event"
)

// inContainer has a command of the agent's run in the scenario's container, if it has one.
func (s *supervisor) inContainer(command client.Command) client.Command {
	if c := s.Scenario.Container; c != nil && c.Enter != "" && command.Phase == event.PhaseAgent {
		// A runtime passes no variables on by itself.
		command.Args = slices.Concat([]string{"/bin/bash", "-c", c.Enter + ` "$@"`, "bash", "env"}, command.Env, command.Args)
	}
	return command
}
