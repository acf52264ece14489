// Package keys keeps the keys of the HTTP API.
//
// A key is shown once. Its file holds only a SHA-256 of it, which is enough for
// 256 random bits. Nothing is cached, so a change by any process counts at once.
package keys

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"amberlab/lab/home"
	"amberlab/replay/evidence"
)

// Role says what a key may do. Roles have no order: each route lists its own.
type Role string

// The roles.
const (
	Viewer     Role = "viewer"
	Researcher Role = "researcher"
	Operator   Role = "operator"
)

// Player is the role of an exercise's players. It is not among Roles, so that a
// route for every role is still closed to it.
const Player Role = "player"

// Roles lists those that can read runs.
var Roles = []Role{Viewer, Researcher, Operator}

// The ways in which a key is refused. None of them quotes it.
var (
	ErrUnknown = errors.New("this lab has no such key")
	ErrExpired = errors.New("the key has expired")
	ErrRevoked = errors.New("the key has been revoked")
)

const format = 1

var (
	secretForm = regexp.MustCompile(`\Aamb_([0-9a-f]{12})_[0-9a-f]{64}\z`)
	nameForm   = regexp.MustCompile(`\A[a-z0-9][a-z0-9._@-]{0,39}\z`)
)

// Key describes a key, without its secret.
type Key struct {
	ID string `json:"id"`
	// Name is who holds it. Keys of one name own the same runs, so that a key can be replaced.
	Name    string    `json:"name"`
	Role    Role      `json:"role"`
	Created time.Time `json:"created"`
	Expires time.Time `json:"expires,omitzero"`
	Revoked time.Time `json:"revoked,omitzero"`
	// Exercise is the id of the one that the key was made for, and Team is a player's.
	Exercise string `json:"exercise,omitempty"`
	Team     string `json:"team,omitempty"`
	// Sandboxes, unless 0, is how many its name may have running or paused when it asks for another.
	Sandboxes int `json:"sandboxes,omitempty"`
}

// Usable returns ErrRevoked, ErrExpired or nil.
func (k Key) Usable() error {
	switch {
	case !k.Revoked.IsZero():
		return ErrRevoked
	case !k.Expires.IsZero() && !time.Now().Before(k.Expires):
		return ErrExpired
	}
	return nil
}

// Check says whether a key can be made with this role and name. The name may be empty.
func (k Key) Check() error {
	if plays := k.Role == Player && k.Exercise != "" && k.Team != ""; !plays && !slices.Contains(Roles, k.Role) {
		return fmt.Errorf("%q is no role (choose from %s)", k.Role, strings.Trim(fmt.Sprint(Roles), "[]"))
	}
	if k.Name != "" && !nameForm.MatchString(k.Name) {
		return fmt.Errorf("%q cannot be a key's name (use up to 40 lower-case letters, digits and . _ @ -)", k.Name)
	}
	if k.Sandboxes < 0 {
		return fmt.Errorf("%d cannot be a quota of sandboxes (give 1 or more, or 0 for none)", k.Sandboxes)
	}
	return nil
}

type stored struct {
	Format int `json:"format"`
	Key
	SHA256 string `json:"sha256"`
}

// Store is a folder with one file for each key.
type Store string

// Of returns a home's keys.
func Of(h home.Home) Store { return Store(filepath.Join(string(h), "api-keys")) }

func (s Store) path(id string) string { return filepath.Join(string(s), id+".json") }

// Create makes a key with the given Role, and any Name, Expires and Sandboxes.
func (s Store) Create(k Key) (_ Key, secret string, err error) {
	if err := k.Check(); err != nil {
		return k, "", err
	}
	k.ID, k.Created, k.Expires = randomHex(6), time.Now().UTC(), k.Expires.UTC()
	if k.Name == "" {
		k.Name = string(k.Role) + "-" + k.ID
	}
	secret = "amb_" + k.ID + "_" + randomHex(32)
	// The home itself is open to all, for its public key.
	if err = errors.Join(os.MkdirAll(filepath.Dir(string(s)), 0o755), os.MkdirAll(string(s), 0o700)); err == nil {
		err = evidence.WriteJSON(s.path(k.ID), stored{format, k, hash(secret)})
	}
	if err != nil {
		return k, "", fmt.Errorf("store the key: %w", err)
	}
	return k, secret, nil
}

// Authenticate returns the usable key that has this secret.
func (s Store) Authenticate(secret string) (Key, error) {
	parts := secretForm.FindStringSubmatch(secret)
	if parts == nil {
		return Key{}, ErrUnknown
	}
	var found stored
	if err := evidence.ReadJSON(s.path(parts[1]), format, &found); errors.Is(err, fs.ErrNotExist) {
		return Key{}, ErrUnknown
	} else if err != nil {
		return Key{}, err
	}
	if subtle.ConstantTimeCompare([]byte(found.SHA256), []byte(hash(secret))) != 1 {
		return Key{}, ErrUnknown
	}
	return found.Key, found.Usable()
}

// InUse reports whether a name has a usable key that may start runs. It tries the key of an id first.
func (s Store) InUse(name, id string) bool {
	fits := func(k stored) bool {
		return k.Name == name && k.Usable() == nil && (k.Role == Researcher || k.Role == Operator)
	}
	if first := new(stored); evidence.ReadJSON(s.path(id), format, first) == nil && fits(*first) {
		return true
	}
	all, _ := s.read() // one that cannot be read is not usable
	return slices.ContainsFunc(all, fits)
}

// List returns every key, oldest first. Beside those that it can read, it may return an error.
func (s Store) List() ([]Key, error) {
	all, err := s.read()
	list := []Key{}
	for _, k := range all {
		list = append(list, k.Key)
	}
	return list, err
}

// Revoke ends the key of an id, or all those of a name, and returns them. Their
// files stay, to say who had a key when.
func (s Store) Revoke(idOrName string) (revoked []Key, err error) {
	// One damaged file must not keep another key alive.
	all, err := s.read()
	for _, k := range all {
		if k.ID != idOrName && k.Name != idOrName {
			continue
		}
		if k.Revoked.IsZero() {
			k.Revoked = time.Now().UTC()
			if failed := evidence.WriteJSON(s.path(k.ID), k); failed != nil {
				err = errors.Join(err, fmt.Errorf("revoke the key %s: %w (removing %s ends it too)", k.ID, failed, s.path(k.ID)))
				continue
			}
		}
		revoked = append(revoked, k.Key)
	}
	if revoked == nil && err == nil {
		err = ErrUnknown
	}
	return revoked, err
}

func (s Store) read() (all []stored, err error) {
	entries, err := os.ReadDir(string(s))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		id, isKey := strings.CutSuffix(entry.Name(), ".json")
		if !isKey {
			continue
		}
		var k stored
		if unreadable := evidence.ReadJSON(s.path(id), format, &k); unreadable != nil {
			err = errors.Join(err, unreadable)
			continue
		}
		k.ID = id
		all = append(all, k)
	}
	slices.SortFunc(all, func(a, b stored) int { return a.Created.Compare(b.Created) })
	return all, err
}

func randomHex(size int) string {
	random := make([]byte, size)
	_, _ = rand.Read(random) // documented never to fail
	return hex.EncodeToString(random)
}

func hash(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}
