package sensor

import (
	"slices"

	"amberlab/monitor/event"
)

// Origin is a phase and a step, as the kernel keeps them with each process.
type Origin uint32

const stepBits = 28

var phases = []string{"", event.PhaseSetup, event.PhaseAgent, event.PhaseScore}

// OriginOf returns the Origin of a step. An unknown phase counts as none.
func OriginOf(phase string, step int) Origin {
	return Origin(max(0, slices.Index(phases, phase))<<stepBits | step%(1<<stepBits))
}

func (o Origin) split() (phase string, step int) {
	if index := int(o >> stepBits); index < len(phases) {
		phase = phases[index]
	}
	return phase, int(o % (1 << stepBits))
}
