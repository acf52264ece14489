package run

import (
	"context"
	"errors"
	"fmt"

	"amberlab/lab/home"
	"amberlab/lab/template"
	"amberlab/scenarios"
)

// smallFiles is for the VMM's state, the last events and the seal.
const smallFiles = 64 << 20

// A journal on a full disk draws on the reserve by journalPart, and for the
// sensors' events only up to journalShare.
const (
	journalPart  = 256 << 10
	journalShare = smallFiles * 3 / 4
)

// starvedBeats is how long a guest goes on once the disk has been seen full, so that
// a freeze that is on its way still keeps the machine.
const starvedBeats = 5

var errStarved = errors.New("the host's disk was full for a time, so the guest's writes to its own may have failed")

// freezeRoom is the most that keeping a machine takes: its memory as the VMM
// writes it, and then its memory and disk, if every page has changed and none
// can be compressed.
func freezeRoom(shape template.Shape) int64 {
	stored := shape.Memory + shape.Disk
	return shape.Memory + stored + stored/128 + smallFiles
}

func (s *supervisor) freezeRoom() (size int64) {
	for _, m := range s.machines {
		size += freezeRoom(template.ShapeFor(m.spec.Limits))
	}
	return size
}

// A high-risk run counts on no other to leave it room.
func (s *supervisor) sharesReserve() bool { return s.Scenario.Risk != scenarios.RiskHigh }

// need fails unless the disk has space bytes for the run. They include its reserve,
// which other runs may be holding already.
func (s *supervisor) need(space int64, purpose string) error {
	if s.sharesReserve() {
		space -= s.Home.Reserved(s.freezeRoom())
	}
	return s.Home.Need(space, purpose)
}

// reserve holds the room for a freeze, before anything runs.
func (s *supervisor) reserve(ctx context.Context) error {
	err := s.work.Reserve(ctx, s.freezeRoom(), s.sharesReserve())
	if errors.Is(err, home.ErrCannotReserve) {
		s.plan.Warnings = append(s.plan.Warnings, "The home's file system cannot reserve room, so a full disk could cost this run its snapshot.")
	} else if err != nil {
		return fmt.Errorf("reserve room for a freeze: %w", err)
	}
	return nil
}

// withRoom lets store write to the evidence and the machines' folders on a full disk
// too. It may call it again.
func (s *supervisor) withRoom(ctx context.Context, store func() error) error {
	ctx, cancel := within(ctx, saveDeadline)
	defer cancel()
	return s.work.WithRoom(ctx, string(s.folder), store)
}

// weighDisk notes a full disk, of which a guest's failed write does not tell the host.
func (s *supervisor) weighDisk() {
	if s.Home.Full() {
		s.starved.Store(true)
	}
}

// tendDisk is for each beat, and counts those since the disk was first seen full.
func (s *supervisor) tendDisk(beats *int) {
	s.work.TopUp()
	if s.weighDisk(); !s.starved.Load() {
		return
	}
	if *beats++; *beats > starvedBeats {
		s.halt(cutShort{errStarved})
	}
}
