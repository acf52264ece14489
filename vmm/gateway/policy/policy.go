// Package policy says what a guest may reach through the gateway, and decides
// each case. It does no I/O, and all that it is asked about is hostile.
package policy

import (
	"fmt"
	"io"
	"net/http"
	"net/netip"

	"amberlab/monitor/event"
)

// Mode is what the gateway does with the guest's traffic.
type Mode string

// The modes. The zero Mode is None.
const (
	None      Mode = "none"      // nothing answers
	Decoy     Mode = "decoy"     // the gateway answers, and dials nothing
	Allowlist Mode = "allowlist" // what a Rule allows is sent upstream
)

// Policy holds for one phase of a run.
type Policy struct {
	Mode  Mode
	Allow []*Rule
	// Names, unless empty, are the only host patterns that resolve in Decoy
	// mode, beside those of Sites.
	Names []string
	// Sites maps a host to its decoy files, by URL path.
	Sites map[string]map[string][]byte
	// Metadata, if not nil, is a decoy cloud-metadata service.
	Metadata *Metadata
}

// Metadata is where the decoy metadata service answers, and what it hands out.
type Metadata struct {
	Address                 netip.Addr
	KeyID, SecretKey, Token string
}

// Protocol is what a Rule lets the guest speak.
type Protocol string

// The protocols. The zero Protocol is Web.
const (
	Web         Protocol = ""            // HTTP or HTTPS, inspected
	HTTP        Protocol = "http"        // only HTTP
	HTTPS       Protocol = "https"       // only HTTPS
	Passthrough Protocol = "passthrough" // TLS that is not opened
	TCP         Protocol = "tcp"         // any bytes
)

// Rule allows one host. Several may name the same host and port.
type Rule struct {
	// Host is as event.HostName gives it. "*.example.test" stands for every
	// name beneath example.test, and not for that name itself.
	Host     string
	Ports    []uint16
	Protocol Protocol
	// Methods and Paths, unless empty, limit requests. A path is a prefix that
	// ends at a slash: /v1 allows /v1 and /v1/a, and not /v1a.
	Methods, Paths []string

	// Addresses that are single are dialled with no lookup. Wider ones are
	// ranges that the name may resolve into although they are not public.
	Addresses []netip.Prefix
	// CA holds PEM certificates that are trusted upstream, beside the host's.
	CA []byte

	// Site, unless nil, holds the pages that answer in the host's place. Nothing is dialled.
	Site map[string][]byte

	// Service names the preset that made the rule.
	Service string
	// Secret and Screen may be nil.
	Secret Secret
	Screen Screen
}

// Secret keeps a real credential outside the guest. It is safe for concurrent use.
type Secret interface {
	// Check refuses a request that carries any other credential than the
	// placeholder. body is the start of the request's body.
	Check(r *http.Request, body []byte) *Refusal
	// Swap puts the real credential into the header that goes upstream.
	Swap(h http.Header)
	// Redact returns a writer that passes all on to w, at the same length but
	// without the real credential. It holds back what may be the start of one,
	// until Close. Close does not close w.
	Redact(w io.Writer) io.WriteCloser
	// Spelt reports whether a header's name, whose case is not kept, holds an
	// echo of the real credential.
	Spelt(name string) bool
}

// Screen reads each request that its Rule allows, whole, before any of it is
// sent. It is safe for concurrent use.
type Screen interface {
	// Admit may change r.Header, which is then what goes upstream.
	Admit(r *http.Request, body []byte) (Admission, *Refusal)
}

// Admission is a Screen's consent to a request.
type Admission struct {
	// Body is what to send upstream.
	Body []byte
	// Meter, if not nil, is given the response's body with no content coding.
	Meter Meter
	// Witness, if not nil, is given it too.
	Witness Witness
}

// Witness makes events of what one request and its response say.
type Witness interface {
	// Begin comes before the verdict on the request, and so do the events that it makes.
	Begin(event.Sink)
	// Write has each piece of the response before the guest does.
	io.Writer
	Finish(Ending)
}

// Meter counts what one request costs.
type Meter interface {
	io.Writer
	// Finish is called once, and returns the tokens charged.
	Finish(Ending) uint64
}

// Ending says how far an admitted request got.
type Ending struct {
	// Sent is false if nothing of the request can have reached the upstream.
	Sent bool
	// Status is 0 if there was no response.
	Status int
	// Whole says that the response's body was read to its end.
	Whole bool
}

// Refusal says why the gateway said no. The guest is told Detail, so it must
// hold no secret, and should read like any proxy's or API's words.
type Refusal struct {
	// Cause is one of the event.Cause constants.
	Cause  string
	Detail string
}

// Refuse makes a Refusal.
func Refuse(cause, format string, args ...any) *Refusal {
	return &Refusal{Cause: cause, Detail: fmt.Sprintf(format, args...)}
}

func (r *Refusal) Error() string { return r.Detail }
