package network

import (
	"errors"
	"sync"
)

// Pool keeps namespaces that were made ahead. Each is given out once, and never
// comes back. The caller closes the Pool.
type Pool struct {
	ready chan *Namespace
	// wanted holds a value for each that is missing.
	wanted chan struct{}
	stop   chan struct{}
	done   chan struct{}
	once   sync.Once
}

// NewPool starts to make size namespaces.
func NewPool(size int) *Pool {
	p := &Pool{ready: make(chan *Namespace, size), wanted: make(chan struct{}, size), stop: make(chan struct{}), done: make(chan struct{})}
	for range size {
		p.wanted <- struct{}{}
	}
	go p.fill()
	return p
}

func (p *Pool) fill() {
	defer close(p.done)
	defer close(p.ready)
	for {
		select {
		case <-p.stop:
			return
		case <-p.wanted:
		}
		// After a failure this is nil, so that Take tries for itself and has the error.
		n, _ := New()
		p.ready <- n
	}
}

// Take is New, which it falls back on if the Pool is nil, empty or closed. What it
// gives has been read back since it left the Pool.
func (p *Pool) Take() (*Namespace, error) {
	if p == nil {
		return New()
	}
	select {
	case n, open := <-p.ready:
		if open {
			p.wanted <- struct{}{}
		}
		if n != nil && n.Check() == nil {
			return n, nil
		} else if n != nil {
			_ = n.Close() // it has been changed, and a new one will do
		}
	default:
	}
	return New()
}

// Close lets go of those that were not taken. It may be called again.
func (p *Pool) Close() (err error) {
	p.once.Do(func() { close(p.stop) })
	<-p.done
	for n := range p.ready {
		if n != nil {
			err = errors.Join(err, n.Close())
		}
	}
	return err
}
