//go:build linux

package api

import (
	"crypto/tls"
	"sync/atomic"
)

// LoadTLS reads a certificate and its key. They are read again for each new
// connection, so that renewing them needs no restart, which would end the runs.
func LoadTLS(certificateFile, keyFile string) (*tls.Config, error) {
	var last atomic.Pointer[tls.Certificate]
	load := func() error {
		pair, err := tls.LoadX509KeyPair(certificateFile, keyFile)
		if err == nil {
			last.Store(&pair)
		}
		return err
	}
	return &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		_ = load() // in the midst of a renewal, the old pair still serves
		return last.Load(), nil
	}}, load()
}
