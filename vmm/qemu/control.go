package qemu

import (
	"net"
	"sync"
	"time"
)

// port keeps a control connection from ending while its machine is paused. QEMU
// would not tell the serial device, which then blocks for good at its next write.
type port struct {
	mu     sync.Mutex
	paused bool
	// parked were closed while it was paused.
	parked []net.Conn
}

func (p *port) setPaused(paused bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.paused = paused; !paused {
		for _, conn := range p.parked {
			_ = conn.Close()
		}
		p.parked = nil
	}
}

type controlConn struct {
	net.Conn
	port *port
}

func (c controlConn) Close() error {
	c.port.mu.Lock()
	defer c.port.mu.Unlock()
	if !c.port.paused {
		return c.Conn.Close()
	}
	c.port.parked = append(c.port.parked, c.Conn)
	return c.SetDeadline(time.Unix(1, 0))
}
