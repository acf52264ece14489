package fleet

// ShortenLanes has lanes continue as new after that many events, until the result is called.
func ShortenLanes(events int) (restore func()) {
	usual := laneHistory
	laneHistory = events
	return func() { laneHistory = usual }
}
