package guest

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/mdlayher/vsock"

	"amberlab/envd/wire"
)

// listen serves the control channel on whichever device the VMM has given us.
func (s *server) listen() error {
	if ports, _ := filepath.Glob("/sys/bus/virtio/drivers/virtio_console/virtio*"); len(ports) > 0 {
		return s.listenSerial()
	}
	listener, err := vsock.Listen(wire.VsockPort, nil)
	if err != nil {
		return err
	}
	endLast := func() {}
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		if peer, ok := conn.RemoteAddr().(*vsock.Addr); !ok || peer.ContextID != vsock.Host {
			_ = conn.Close()
			continue
		}
		// If the last connection's end were noticed later, it would stop a
		// workload that this one had started.
		endLast()
		ended := make(chan struct{})
		endLast = func() {
			_ = conn.Close()
			<-ended
		}
		go func() {
			defer close(ended)
			_ = s.serveLink(conn)
			_ = conn.Close()
		}()
	}
}

func (s *server) listenSerial() error {
	var node string
	err := await("the control port", func() bool {
		names, _ := filepath.Glob("/sys/class/virtio-ports/*/name")
		for _, path := range names {
			if name, _ := os.ReadFile(path); string(bytes.TrimSpace(name)) == wire.SerialPortName {
				node = "/dev/" + filepath.Base(filepath.Dir(path))
			}
		}
		return node != "" && exists(node)
	})
	if err != nil {
		return err
	}
	number, err := device(node)
	if err := errors.Join(err, s.sensor.GuardPort(number)); err != nil {
		return err
	}
	port, err := os.OpenFile(node, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	for {
		if err := s.serveLink(port); !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
			return err
		}
		// With no host attached, the port reads as ended and cannot be waited on.
		time.Sleep(5 * time.Millisecond)
	}
}
