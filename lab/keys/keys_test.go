package keys

import (
	"errors"
	"os"
	"strings"
	"testing"

	"amberlab/lab/home"
)

func TestOnlyAHashIsKeptAndOnlyForRoot(t *testing.T) {
	s := Of(home.Home(t.TempDir()))
	key, secret, err := s.Create(Key{Role: Viewer})
	if err != nil {
		t.Fatal(err)
	}
	text, err := os.ReadFile(s.path(key.ID))
	if err != nil || strings.Contains(string(text), secret[len(secret)-16:]) {
		t.Errorf("the file holds %s, %v", text, err)
	}
	if info, err := os.Stat(string(s)); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("the folder is %v, %v", info, err)
	}
	if found, err := s.Authenticate(secret); err != nil || found != key {
		t.Errorf("got %v, %v, want %v", found, err, key)
	}
	// What the file holds is no key.
	if _, err := s.Authenticate("amb_" + key.ID + "_" + hash(secret)); !errors.Is(err, ErrUnknown) {
		t.Errorf("its hash gave %v", err)
	}
}

func TestADamagedFileKeepsNoOtherKeyAlive(t *testing.T) {
	s := Of(home.Home(t.TempDir()))
	var secrets []string
	for _, name := range []string{"red", "red", "blue"} {
		_, secret, err := s.Create(Key{Role: Researcher, Name: name})
		if secrets = append(secrets, secret); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.WriteFile(s.path("000000000000"), []byte("{"), 0o600); err != nil {
		t.Fatal(err)
	}
	if revoked, err := s.Revoke("red"); len(revoked) != 2 || err == nil {
		t.Errorf("revoked %v, with %v", revoked, err)
	}
	for i, want := range []error{ErrRevoked, ErrRevoked, nil} {
		if _, err := s.Authenticate(secrets[i]); !errors.Is(err, want) {
			t.Errorf("key %d gave %v, want %v", i, err, want)
		}
	}
}
