package egress

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"amberlab/lab/home"
	"amberlab/scenarios"
	"amberlab/vmm/gateway/secret"
)

// secrets gives each of the host's secrets one placeholder for a whole run.
type secrets struct {
	home    home.Home
	known   map[string]*secret.Secret
	headers map[string]string
	madeUp  map[string]bool
	// placeholders are those that the guest holds already.
	placeholders map[string]string
}

func newSecrets(h home.Home) *secrets {
	return &secrets{home: h, known: map[string]*secret.Secret{}, headers: map[string]string{}, madeUp: map[string]bool{}}
}

// get does not ask the host for a secret that is made up.
func (s *secrets) get(named *scenarios.Secret, madeUp bool) (*secret.Secret, error) {
	if known := s.known[named.Name]; known != nil {
		if !strings.EqualFold(s.headers[named.Name], named.Header) {
			return nil, fmt.Errorf("the secret %s has another header elsewhere (give it the same one in each entry)", named.Name)
		}
		return known, nil
	}
	value := rand.Text() + rand.Text()
	if s.madeUp[named.Name] = madeUp; !madeUp {
		var err error
		if value, err = s.read(named.Name); err != nil {
			return nil, err
		}
	}
	made, err := secret.Again(value, named.Header, s.placeholders[named.Name])
	if err != nil {
		return nil, fmt.Errorf("the secret %s: %w", named.Name, err)
	}
	s.known[named.Name], s.headers[named.Name] = made, named.Header
	return made, nil
}

// HostKey returns a secret that only the host is to use, or "" for no name.
func (p *Plan) HostKey(name string) (string, error) {
	if name == "" {
		return "", nil
	}
	key, err := p.secrets.read(name)
	if p.hostKeys = append(p.hostKeys, key); err == nil && key == "" {
		err = fmt.Errorf("the secret %s is empty (put the key in it)", name)
	}
	return key, err
}

// read prefers the variable. The file is there because sudo drops variables.
func (s *secrets) read(name string) (string, error) {
	if value := os.Getenv(name); value != "" {
		return strings.TrimSpace(value), nil
	}
	path := filepath.Join(s.home.Secrets(), name)
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("this host has no secret %s (set that variable, or put the secret in the file %s)", name, path)
	}
	return strings.TrimSpace(string(content)), err
}
