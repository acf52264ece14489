package run

// Interruption is a cause with which to cancel a run's context. The run ends as
// incomplete, with why as its reason.
func Interruption(why error) error { return cutShort{why} }
