package evidence

import (
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/json"
)

// HandoverDir holds what a child run needs beside each machine that was kept.
const HandoverDir = "handover"

const (
	releaseKind = "release"
	releaseFile = "release.json"
)

// Release says that a run was released, and as which run it went on.
type Release struct {
	Format   int    `json:"format"`
	Child    string `json:"child"`
	Operator string `json:"operator"`
	Reason   string `json:"reason"`
}

// AddRelease records a release as an annex.
func (f Folder) AddRelease(key *Key, r Release) error {
	r.Format = Format
	data, err := json.Marshal(r)
	if err == nil {
		_, err = f.AddAnnex(key, releaseKind, map[string][]byte{releaseFile: append(data, '\n')})
	}
	return err
}

// Derive returns 32 secret bytes that only this key gives for a purpose, and that
// say nothing of it.
func (k *Key) Derive(purpose string) []byte {
	secret, _ := hkdf.Key(sha256.New, k.private.Seed(), nil, "amberlab "+purpose, sha256.Size) // fails only for a greater length
	return secret
}
