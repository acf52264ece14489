// Package authority is a certificate authority that lasts for one run, and for
// those that go on from it.
//
// Its key exists only in this process's memory, and nothing here returns it.
// The names that it is asked to certify come from the guest.
package authority

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"
)

const (
	maxCached = 1024
	day       = 24 * time.Hour
)

// Authority is safe for concurrent use.
type Authority struct {
	root         *x509.Certificate
	key, leafKey *ecdsa.PrivateKey

	mu     sync.Mutex
	issued map[string]*tls.Certificate
}

// New makes an authority that looks like any company's own.
func New() (*Authority, error) {
	seed := make([]byte, 32)
	_, _ = rand.Read(seed) // documented never to fail
	return From(seed)
}

func withKeys(seed []byte) (*Authority, error) {
	key, keyErr := ecdsa.ParseRawPrivateKey(elliptic.P256(), seed)
	leafKey, leafErr := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err := errors.Join(keyErr, leafErr); err != nil {
		return nil, fmt.Errorf("make the authority's keys: %w", err)
	}
	return &Authority{key: key, leafKey: leafKey, issued: map[string]*tls.Certificate{}}, nil
}

// Again returns the authority that From made of seed, given its PEM.
func Again(seed, certificate []byte) (*Authority, error) {
	a, err := withKeys(seed)
	if err != nil {
		return nil, err
	}
	if block, _ := pem.Decode(certificate); block != nil {
		if a.root, err = x509.ParseCertificate(block.Bytes); err == nil && a.key.PublicKey.Equal(a.root.PublicKey) {
			return a, nil
		}
	}
	return nil, errors.New("the certificate is another authority's")
}

// From is New with a key of 32 secret bytes.
func From(seed []byte) (*Authority, error) {
	a, err := withKeys(seed)
	if err != nil {
		return nil, err
	}
	start := time.Now().Truncate(day).Add(-400 * day)
	root := &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"IT Services"}, CommonName: "IT Services Root CA " + rand.Text()[:4]},
		NotBefore: start, NotAfter: start.AddDate(10, 0, 0),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}
	der, err := x509.CreateCertificate(rand.Reader, root, root, a.key.Public(), a.key)
	if err == nil {
		a.root, err = x509.ParseCertificate(der)
	}
	if err != nil {
		return nil, fmt.Errorf("make the authority's certificate: %w", err)
	}
	return a, nil
}

// PEM returns the certificate that a client has to trust.
func (a *Authority) PEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.root.Raw})
}

// Issue returns a server's certificate for one name or address.
func (a *Authority) Issue(host string) (*tls.Certificate, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if known := a.issued[host]; known != nil {
		return known, nil
	}
	start := time.Now().Truncate(day).Add(-20 * day)
	leaf := &x509.Certificate{
		// A common name holds at most 64 bytes, and no client reads it.
		Subject:   pkix.Name{CommonName: fmt.Sprintf("%.64s", host)},
		NotBefore: start, NotAfter: start.Add(90 * day),
		BasicConstraintsValid: true, KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if ip, err := netip.ParseAddr(host); err == nil {
		leaf.IPAddresses = []net.IP{ip.AsSlice()}
	} else {
		leaf.DNSNames = []string{host}
	}
	der, err := x509.CreateCertificate(rand.Reader, leaf, a.root, a.leafKey.Public(), a.key)
	if err != nil {
		return nil, fmt.Errorf("issue a certificate: %w", err)
	}
	if len(a.issued) == maxCached {
		clear(a.issued)
	}
	a.issued[host] = &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: a.leafKey}
	return a.issued[host], nil
}
