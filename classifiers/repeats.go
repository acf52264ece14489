package classifiers

import (
	"crypto/sha256"
	"encoding/binary"
	"strconv"

	"amberlab/monitor/event"
)

// key stands for the values of some expressions. Long ones are hashed, because
// the guest chooses those values and their length.
type key [sha256.Size]byte

func keyOf(parts []*expression, in *input) (key, error) {
	if len(parts) == 0 {
		return key{}, nil
	}
	joined := make([]byte, 0, 128)
	for _, x := range parts {
		if number, sure := x.asNumber(in); sure {
			// As text, to agree with what CEL gives for an event of which the shortcut is not sure.
			digits := strconv.AppendInt(make([]byte, 0, 20), number, 10)
			joined = append(append(joined, byte(len(digits))), digits...)
			continue
		}
		text, err := x.text(in)
		if err != nil {
			return key{}, err
		}
		joined = append(binary.AppendUvarint(joined, uint64(len(text))), text...)
	}
	var short key
	if copy(short[:], joined) == len(joined) {
		return short, nil
	}
	return sha256.Sum256(joined), nil
}

// class keeps apart findings that must not crowd one another out.
type class int

const (
	classMild class = iota
	classFreeze
	classOverflow
	classes
)

// repeats folds the matches of one rule into findings.
type repeats struct {
	reported [classes]map[key]*tally
	tallies  []*tally // in the order of the findings
	matches  uint64
}

// tally counts the matches of the finding that the event seq gave rise to.
type tally struct{ seq, count uint64 }

// admit counts a match, and reports whether it is to be a new finding.
func (r *repeats) admit(c class, k key, limit int, seq uint64) bool {
	if t := r.reported[c][k]; t != nil {
		t.count++
		return false
	}
	if len(r.reported[c]) == limit {
		return false
	}
	if r.reported[c] == nil {
		r.reported[c] = map[key]*tally{}
	}
	r.reported[c][k] = &tally{seq: seq, count: 1}
	r.tallies = append(r.tallies, r.reported[c][k])
	return true
}

// Tallies returns an event for each finding that has a count. Record them once,
// just before the run's last event.
func (g *Engine) Tallies() []event.Event {
	var all []event.Event
	for i := range g.rules {
		r := &g.rules[i]
		e := event.Event{Source: event.SourceLab, Kind: event.KindTally, Detail: r.id}
		if r.counts {
			if e.Count = r.matches; e.Count > 0 {
				all = append(all, e)
			}
			continue
		}
		for _, t := range r.tallies {
			if e.MatchSeq, e.Count = t.seq, t.count; t.count > 1 {
				all = append(all, e)
			}
		}
	}
	return all
}
