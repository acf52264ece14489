// Package journal writes and reads a run's hash-chained record.
//
// A journal is a text file. Its first line names the format, and each later
// line holds one event with a random salt and the chain's value after it:
//
//	digest = SHA-256(salt || event as stored)
//	chain  = SHA-256(previous chain || digest)
//
// The chain starts from the SHA-256 of the first line. Because it covers the
// salted digest and not the event, an event can be replaced by its digest
// without breaking the chain or letting anyone guess what it said. Withhold does
// that, and leaves a stand-in for the event, which the chain does not cover.
//
// One Writer appends, and any number of Readers may follow it from other
// processes. The chain alone does not show a journal that was cut short or
// rewritten whole: for that, Audit it against the run's manifest.
package journal

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
)

// FileName is the journal's name in a run's folder.
const FileName = "journal.jsonl"

const (
	header    = `{"format":"amberlab-journal","version":1}` + "\n"
	saltBytes = 16
	// maxLine bounds what a Reader allocates for a journal from elsewhere.
	maxLine = 16 << 20

	beforeSalt   = `{"salt":"`
	beforeDigest = `{"digest":"`
	beforeChain  = `","chain":"`
	beforeEvent  = `","event":`
	afterEvent   = "}\n"
)

// Position is a place between two records. The zero value is the start.
type Position struct {
	// Offset is the number of bytes before this place.
	Offset int64 `json:"offset"`
	// Seq is the number of events before this place.
	Seq uint64 `json:"seq"`
	// Chain is the chain's value here, in hex.
	Chain string `json:"chain"`
}

func afterHeader() Position {
	sum := sha256.Sum256([]byte(header))
	return Position{Offset: int64(len(header)), Chain: hex.EncodeToString(sum[:])}
}

// digestOf is what the chain takes from one record.
func digestOf(salt, body []byte) (digest [sha256.Size]byte) {
	hash := sha256.New()
	hash.Write(salt)
	hash.Write(body)
	hash.Sum(digest[:0])
	return digest
}

// link returns the chain's value after one more record.
func link(previous string, digest [sha256.Size]byte) (string, error) {
	chain, err := appendLink(make([]byte, 0, 2*sha256.Size), previous, digest)
	return string(chain), err
}

func appendLink(to []byte, previous string, digest [sha256.Size]byte) ([]byte, error) {
	chain, err := hex.AppendDecode(make([]byte, 0, 2*sha256.Size), append(make([]byte, 0, 2*sha256.Size), previous...))
	if err != nil {
		return nil, err
	}
	sum := sha256.Sum256(append(chain, digest[:]...))
	return hex.AppendEncode(to, sum[:]), nil
}

// record is one line, taken apart.
type record struct {
	digest [sha256.Size]byte
	chain  string
	body   []byte
	// standIn says that body is not what digest was taken of.
	standIn bool
}

func parseRecord(line []byte) (r record, ok bool) {
	rest, salted := bytes.CutPrefix(line, []byte(beforeSalt))
	if !salted {
		rest, r.standIn = bytes.CutPrefix(line, []byte(beforeDigest))
	}
	digits, rest, ok1 := bytes.Cut(rest, []byte(beforeChain))
	chain, rest, ok2 := bytes.Cut(rest, []byte(beforeEvent))
	body, ok3 := bytes.CutSuffix(rest, []byte(afterEvent))
	first, err := hex.AppendDecode(make([]byte, 0, sha256.Size), digits)
	switch {
	case !ok1 || !ok2 || !ok3 || err != nil || bytes.ContainsAny(digits, "ABCDEF"):
		return r, false
	case salted && len(first) == saltBytes:
		r.digest = digestOf(first, body)
	case r.standIn && len(first) == sha256.Size:
		copy(r.digest[:], first)
	default:
		return r, false
	}
	r.chain, r.body = string(chain), body
	return r, true
}

// follows reports whether r is the next link after the given value of the chain.
func (r *record) follows(previous string) bool {
	chain, err := appendLink(make([]byte, 0, 2*sha256.Size), previous, r.digest)
	return err == nil && string(chain) == r.chain
}
