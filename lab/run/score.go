package run

// scoreLive runs the scorer in the run's own machine, and returns why the run ends.
func (s *supervisor) scoreLive() error {
	exit, err := s.phase([]string{s.Scenario.Score.Run})
	if err != nil {
		return err
	}
	if s.score = new(0.0); exit == 0 {
		s.score = new(1.0)
	}
	return errFinished
}
