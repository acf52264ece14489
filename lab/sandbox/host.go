//go:build linux

package sandbox

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/hex"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"amberlab/lab/admission"
	"amberlab/lab/home"
	"amberlab/lab/keys"
	"amberlab/lab/run"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
)

// DefaultMost stands in for a zero Options.Most.
const DefaultMost = 16

// TokenPrefix starts every sandbox's token, and no key.
const TokenPrefix = "ambs_"

const idLength = 20

// Options describe a Host. All but Home may be left out.
type Options struct {
	Home   home.Home
	Policy *admission.Policy
	// Most is how many sandboxes may be running at once.
	Most int
	// Memory is the most that their machines may be promised together, in bytes. By default it is the host's.
	Memory int64
	Log    *slog.Logger
	// Run starts every run, and is run.Run by default.
	Run func(context.Context, run.Options) (*evidence.Result, error)
	// Warm has, by template, how many machines to start ahead, beyond Most. With any, a
	// run.Pool takes the place of Run.
	Warm map[string]int
}

// Host keeps a home's sandboxes. Its methods and theirs are safe for concurrent use.
type Host struct {
	Options
	// lock keeps a second host from the home. Such a host has only unable, which says so.
	lock   *os.File
	unable error
	signer func() (*evidence.Key, error)
	room   room
	pool   *run.Pool
	// life ends at Close. busy counts the runs, and those who are about to start one.
	life context.Context
	end  context.CancelFunc
	busy sync.WaitGroup

	mu  sync.Mutex
	all map[string]*Sandbox
}

// Open takes up the sandboxes that an earlier host left. The caller closes the Host.
func Open(o Options) (*Host, error) {
	o.Policy, o.Most, o.Log = cmp.Or(o.Policy, admission.Default()), cmp.Or(o.Most, DefaultMost), cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	if o.Run == nil {
		o.Run = run.Run
	}
	if host := new(unix.Sysinfo_t); o.Memory == 0 && unix.Sysinfo(host) == nil {
		o.Memory = int64(host.Totalram) * int64(host.Unit)
	}
	h := &Host{Options: o, signer: sync.OnceValues(o.Home.Key), all: map[string]*Sandbox{}, room: room{most: o.Most, memory: o.Memory, owned: map[string]int{}}}
	h.life, h.end = context.WithCancel(context.Background())
	if err := h.load(); err != nil {
		return nil, err
	}
	if err := h.warmUp(); err != nil {
		h.Close()
		return nil, err
	}
	return h, nil
}

// Close pauses the sandboxes that may pause of themselves or wake, and ends the
// others. It returns once their runs are sealed.
func (h *Host) Close() {
	h.mu.Lock()
	h.end()
	h.mu.Unlock()
	h.coolDown()
	h.busy.Wait()
	if h.lock != nil {
		_ = h.lock.Close()
	}
}

var errStopping = errorf(ErrStopping, "the server is stopping (try again once it is back)")

// hold keeps Close waiting until h.busy.Done.
func (h *Host) hold() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.life.Err() != nil {
		return errStopping
	} else if h.unable == nil {
		h.busy.Add(1)
	}
	return h.unable
}

// Create returns once the sandbox's set-up is done. If ctx ends first, so does the sandbox.
func (h *Host) Create(ctx context.Context, key keys.Key, spec Spec) (*Sandbox, error) {
	if err := cmp.Or(mayStart(key), spec.check(), h.checkTTL(spec.TTL), h.unable); err != nil {
		return nil, err
	}
	scenario, err := h.scenarioOf(ctx, &spec)
	if err != nil {
		return nil, err
	}
	spec.TTL, spec.Wake = cmp.Or(spec.TTL, h.usualTTL()), spec.Wake || spec.Idle > 0
	info := describe(scenario)
	info.Labels, info.Observe, info.Lifetime = spec.Labels, spec.Observe, spec.Lifetime
	s := h.newSandbox(key, record{Info: info, Env: spec.Env, Scored: scenario.Score != nil})
	free, err := h.room.take(ctx, h.life, key, s.memory, spec.Wait)
	if err != nil {
		return nil, err
	}
	return s.begin(ctx, run.Options{Scenario: scenario, Observe: spec.Observe}, free)
}

func mayStart(key keys.Key) error {
	if key.Role != keys.Researcher && key.Role != keys.Operator {
		return errorf(ErrPolicy, "a %s's key may not make a sandbox (it needs the role researcher or operator)", key.Role)
	}
	return nil
}

// newSandbox gives a record its identity. The host does not know of it yet.
func (h *Host) newSandbox(key keys.Key, r record) *Sandbox {
	r.ID, r.Owner, r.KeyID, r.Created = strings.ToLower(rand.Text()[:idLength]), key.Name, key.ID, time.Now().UTC()
	r.Containment, r.Runs = cmp.Or(r.Containment, event.ContainmentClean), nil
	return h.revive(r)
}

// List returns a researcher's own sandboxes, and all to other roles, newest first.
func (h *Host) List(key keys.Key) []*Sandbox {
	h.mu.Lock()
	defer h.mu.Unlock()
	all := slices.DeleteFunc(slices.Collect(maps.Values(h.all)), func(s *Sandbox) bool { return !s.mayBeSeenBy(key) })
	slices.SortFunc(all, func(a, b *Sandbox) int { return cmp.Or(b.created.Compare(a.created), cmp.Compare(a.id, b.id)) })
	return all
}

func (s *Sandbox) mayBeSeenBy(key keys.Key) bool {
	return key.Role == keys.Viewer || key.Role == keys.Operator || key.Role == keys.Researcher && key.Name == s.owner
}

// Show describes a sandbox that List would give.
func (h *Host) Show(key keys.Key, id string) (Info, error) {
	s := h.find(id)
	if s == nil || !s.mayBeSeenBy(key) {
		return Info{}, notFound(id)
	}
	return s.Info(), nil
}

// Get returns a sandbox that the key may control: as an operator, or as its owner.
func (h *Host) Get(key keys.Key, id string) (*Sandbox, error) {
	s := h.find(id)
	if s == nil || key.Role == keys.Viewer || !s.mayBeSeenBy(key) {
		return nil, notFound(id)
	}
	return s, nil
}

// ByToken returns the sandbox that a token opens. It opens none once its owner has no usable key.
func (h *Host) ByToken(token string) (*Sandbox, error) {
	id, _, _ := strings.Cut(strings.TrimPrefix(token, TokenPrefix), "_")
	s := h.find(id)
	if s == nil || subtle.ConstantTimeCompare([]byte(token), []byte(s.Token())) != 1 || !keys.Of(h.Home).InUse(s.owner, s.keyID) {
		return nil, errorf(ErrNotFound, "no sandbox has this token, or its owner's keys have ended (the sandbox's own route gives its token)")
	}
	return s, nil
}

// Token opens this sandbox's commands, files and ports. It is drawn from the lab's key, and stored nowhere.
func (s *Sandbox) Token() string {
	key, err := s.host.signer()
	if err != nil {
		return ""
	}
	return TokenPrefix + s.id + "_" + hex.EncodeToString(key.Derive("token of sandbox "+s.id))
}

func (h *Host) find(id string) *Sandbox {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.all[id]
}

func notFound(id string) error {
	if len(id) != idLength {
		id = "of that id" // it may be a secret in the wrong place
	}
	return errorf(ErrNotFound, "there is no sandbox %s, or it is another's (list yours)", event.Printable(id))
}

type callerKey struct{}

// By returns a context whose calls are recorded in a name other than the sandbox's owner's.
func By(ctx context.Context, name string) context.Context {
	return context.WithValue(ctx, callerKey{}, name)
}

// TokenName is the name in which the calls of an owner's token are recorded. No key's name has a space.
func TokenName(owner string) string { return owner + "'s token" }

func (s *Sandbox) caller(ctx context.Context) string {
	name, _ := ctx.Value(callerKey{}).(string)
	return cmp.Or(name, s.owner)
}

// logLines logs what a run says of its progress.
type logLines struct{ log *slog.Logger }

func (l logLines) Write(p []byte) (int, error) {
	if text := strings.TrimSpace(string(p)); text != "" {
		l.log.Info("progress", "text", text)
	}
	return len(p), nil
}
