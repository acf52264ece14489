package guest

import "runtime"

// thread is one of the system's. The processes that it starts inherit its
// namespaces and filters, and the sensor tells by it whose they are.
type thread struct{ jobs chan func() }

func newThread() *thread {
	t := &thread{jobs: make(chan func())}
	go func() {
		runtime.LockOSThread()
		for job := range t.jobs {
			job()
		}
	}()
	return t
}

func (t *thread) do(job func() error) error {
	done := make(chan error, 1)
	t.jobs <- func() { done <- job() }
	return <-done
}
