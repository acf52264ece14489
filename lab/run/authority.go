package run

import (
	"amberlab/monitor/event"
	"amberlab/vmm/gateway/authority"
)

// newAuthority returns the one that signs the gateway's certificates. Its key is
// stored nowhere: the lab that made a run can draw it again for a child.
func (s *supervisor) newAuthority() (*authority.Authority, error) {
	seed := func() []byte { return s.key.Derive("authority of run " + s.authorityOf) }
	if l := s.lineage; l != nil && l.Authority != "" {
		s.authorityOf = l.AuthorityOf
		if same, err := authority.Again(seed(), []byte(l.Authority)); err == nil {
			return same, nil
		}
		s.recorder.note(event.Event{Kind: event.KindWarning, Detail: "another lab made the run, so the guest is given a new authority, which a program that had already read its roots will not trust"})
	}
	s.authorityOf = s.folder.ID()
	return authority.From(seed())
}
