package guest

import "amberlab/envd/wire"

// ownFiles are those that envd writes by itself, up to the end of Prepare.
var ownFiles = []string{dmiTable, "/etc/hostname", "/etc/hosts", "/etc/machine-id", "/etc/resolv.conf"}

// notePlanted lets a survey tell the lab's files from the workload's.
func (s *server) notePlanted(r *wire.Request) {
	switch {
	case r.Prepare != nil:
		s.surveyor.Planted(ownFiles...)
	case r.Plant != nil:
		s.surveyor.Planted(r.Plant.Path)
	}
}

// callOutput sends what is written to it as a call's standard output.
type callOutput struct{ *call }

func (c callOutput) Write(p []byte) (int, error) {
	n := 0
	for n < len(p) {
		part := p[n:min(len(p), n+wire.ChunkSize)]
		if err := c.send(wire.FrameStdout, part); err != nil {
			return n, err
		}
		n += len(part)
	}
	return n, nil
}
