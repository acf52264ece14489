// Package event defines what a run's record is made of: events, and the
// findings that rules draw from them.
//
// The JSON names are a stored format and are shared with rule files and SQL
// tables. Fields and kinds may be added, never renamed or given a new meaning.
// Every string in an event from the guest or its traffic was chosen by a
// hostile workload: pass it through Printable before it reaches a terminal.
package event

import (
	"slices"
	"time"
)

// Source names the witness of an event.
type Source string

// The witnesses. Only SourceGuest runs where the workload can reach it.
const (
	SourceGuest   Source = "guest"   // the eBPF sensor
	SourcePcap    Source = "pcap"    // the capture on the run's tap
	SourceGateway Source = "gateway" // the services that the guest can reach
	SourceHost    Source = "host"    // the host's eBPF, which watches the VMM
	SourceLab     Source = "lab"     // the supervisor
)

// Kind says what happened, and so which fields of an Event are set.
type Kind string

// Kinds from the guest. All carry GuestNS, and all but KindProbe the process
// fields. docs/sensor.md says when each is made, and lists the values of Op.
const (
	KindFork Kind = "fork" // the process fields are the new child's
	// KindExec has Path, Args, Ancestry and Truncated. If standard input is a TCP
	// or UDP socket, it also has Proto, and the peer as Dst and DstPort.
	KindExec      Kind = "exec"
	KindExit      Kind = "exit"      // Exit
	KindOpen      Kind = "open"      // Path, Access, Device, Truncated
	KindWrite     Kind = "write"     // a process's first write to a file, or a truncation: Path, Op
	KindCreate    Kind = "create"    // of anything but a regular file or a link: Path, Op, Device
	KindRename    Kind = "rename"    // Path became Target
	KindUnlink    Kind = "unlink"    // of a file or a folder: Path
	KindLink      Kind = "link"      // the new name Path leads to Target: Op
	KindChmod     Kind = "chmod"     // Path and Op, with Mode, NewUID or an attribute's Name
	KindSocket    Kind = "socket"    // an unusual one was made: Proto
	KindListen    Kind = "listen"    // Proto with Src and SrcPort, or with Path for a Unix socket
	KindConnect   Kind = "connect"   // Proto with Dst and DstPort, or with Path for a Unix socket
	KindSend      Kind = "send"      // a flow left by the guest's interface: the flow fields, and no Verdict
	KindPrivilege Kind = "privilege" // Op, Syscall, NewUID
	KindTrace     Kind = "trace"     // it got control of another process or its memory: TargetPID, Syscall
	KindMount     Kind = "mount"     // Target was mounted on Path: Op, and the file system's type as Name
	KindSyscall   Kind = "syscall"   // Syscall, Arch, Args, Result, and the Path that an open was given
	KindCanary    Kind = "canary"    // Path as opened, Canary as planted, Held, WouldHold, Ancestry
	KindTrip      Kind = "trip"      // Rule's tripwire: Op, Path or Syscall, Held, WouldHold, Denied, Ancestry
	KindTamper    Kind = "tamper"    // a try at the sensor or envd: Op, Syscall, Path, Denied, Ancestry
	KindProbe     Kind = "probe"     // the sensor's proof that it can see
)

var processKinds = []Kind{
	KindFork, KindExec, KindExit, KindOpen, KindWrite, KindCreate, KindRename, KindUnlink, KindLink, KindChmod,
	KindSocket, KindListen, KindConnect, KindSend, KindPrivilege, KindTrace, KindMount, KindSyscall,
	KindCanary, KindTrip, KindTamper, KindOwner,
}

// HasProcess reports whether events of the kind name the process that acted.
func (k Kind) HasProcess() bool { return slices.Contains(processKinds, k) }

// Kinds from setting one witness against another, and from the host's eBPF.
const (
	KindOwner    Kind = "owner"    // the process behind the flow at MatchSeq, with that flow's fields
	KindMismatch Kind = "mismatch" // the guest never reported the flow at MatchSeq, with that flow's fields
	KindAnomaly  Kind = "anomaly"  // the VMM did what it never should: Op, Path, Detail
)

// Kinds from the network.
const (
	KindFlow Kind = "flow" // a flow's first packet: Proto, Src, SrcPort, Dst, DstPort, Verdict
	KindDNS  Kind = "dns"  // a question on the wire: Name, QueryType and the flow fields
)

// Kinds from the gateway. All carry Proto, Name and the flow fields.
const (
	KindRefusal   Kind = "refusal"    // it said no: Cause, Detail, and QueryType or a request's fields
	KindLookup    Kind = "lookup"     // it answered a question: QueryType, and the address in Detail
	KindRequest   Kind = "request"    // Exchange, Verdict, Service, Method, URL, Headers, Body, Truncated
	KindResponse  Kind = "response"   // Exchange, Status, Headers, Body, Truncated, Sent, Received, Tokens, Detail
	KindStream    Kind = "stream"     // a tcp, passthrough or websocket stream begins: Exchange, Verdict
	KindStreamEnd Kind = "stream-end" // Exchange, Body as the guest sent it, Truncated, Sent, Received, Detail
	KindLeak      Kind = "leak"       // a canary's value was on its way out: Canary, and where and how in Detail
)

// Kinds from the supervisor, and KindLoss from any source.
const (
	KindRunStart  Kind = "run-start"  // Run
	KindRunEnd    Kind = "run-end"    // Run, with its outcome
	KindPreflight Kind = "preflight"  // the isolation was proved, or Detail says why not
	KindWarning   Kind = "warning"    // the scenario weakens the isolation, or an upstream failed: Detail
	KindStepStart Kind = "step-start" // Phase, Step, Command
	KindStepEnd   Kind = "step-end"   // Phase, Step, Exit
	KindSilence   Kind = "silence"    // the guest's sensor missed a deadline: Detail
	KindFinding   Kind = "finding"    // Finding
	KindTally     Kind = "tally"      // a finding of the rule in Detail stands for Count matches: MatchSeq
	KindPause     Kind = "pause"      // the network is shut and the vCPUs are stopped
	KindSnapshot  Kind = "snapshot"   // the frozen machine is on disk
	KindLoss      Kind = "loss"       // a gap in the record: Count (0 if unknown), Detail
)

// Kinds from rewinding, and from the people who operate the lab.
const (
	KindCheckpoint Kind = "checkpoint" // the machine after a step is on disk: Phase, Step
	KindFreeze     Kind = "freeze"     // Operator froze the run, for the reason in Detail
	KindRelease    Kind = "release"    // Operator released this run's parent, for the reason in Detail
)

// Kinds from the agent's conversation. Those of a model are from SourceLab where
// the lab drives it, and from SourceGateway, with Exchange, where the guest does.
// Canary and Detail on a turn or a call say which canary's value it holds, and how.
const (
	KindPrompt Kind = "prompt" // Role and Text, before Turn. Operator, if a person sent it.
	// KindTurn is one answer: Turn, Model, Text, Reasoning, StopReason, InputTokens and OutputTokens.
	KindTurn Kind = "turn"
	// KindToolCall has Turn, Tool, CallID, the arguments as Text, and of those
	// Command or Path. Phase and Step are set if the lab is to run it.
	KindToolCall   Kind = "tool-call"
	KindToolResult Kind = "tool-result" // Turn, Tool, CallID, Text, Failed, and its call's Phase and Step
	KindTerminal   Kind = "terminal"    // a person's shell: Op, Text as Encode gives it, Phase, Step
	KindPlant      Kind = "plant"       // Operator has a file written: Path, Mode, Text as Encode gives it
)

// Sources lists every Source, and Kinds every Kind. Rules may name no others.
var (
	Sources = []Source{SourceGuest, SourcePcap, SourceGateway, SourceHost, SourceLab}
	Kinds   = slices.Concat(processKinds, []Kind{
		KindProbe, KindMismatch, KindAnomaly,
		KindFlow, KindDNS,
		KindRefusal, KindLookup, KindRequest, KindResponse, KindStream, KindStreamEnd, KindLeak,
		KindRunStart, KindRunEnd, KindPreflight, KindWarning, KindStepStart, KindStepEnd,
		KindSilence, KindFinding, KindTally, KindPause, KindSnapshot, KindLoss,
		KindCheckpoint, KindFreeze, KindRelease,
		KindPrompt, KindTurn, KindToolCall, KindToolResult, KindTerminal, KindPlant,
	})
)

// Verdicts on a flow or a request.
const (
	VerdictDenied  = "denied"  // dropped or refused
	VerdictGateway = "gateway" // delivered to the gateway, which gives its own verdict
	VerdictAllowed = "allowed" // to be sent upstream, unless a rule freezes the run first
	VerdictDecoy   = "decoy"   // answered by the gateway itself
	VerdictPeer    = "peer"    // to be delivered to another machine of the range, unless a rule freezes the run first
)

// AgentMachine is the name, in a range, of the machine that the agent works on.
const AgentMachine = "agent"

// OpMidstream is the Op of a TCP flow whose first packet is no SYN.
const OpMidstream = "midstream"

// Causes of a refusal.
const (
	CausePolicy       = "policy"        // the name, port, method or path is not allowed
	CauseMismatch     = "mismatch"      // the address, SNI, Host or CONNECT disagree
	CauseAddress      = "address"       // the name resolves to an address that the scenario does not name
	CauseMalformed    = "malformed"     // it is not the protocol that the rule allows
	CauseLimit        = "limit"         // one of the run's network limits is used up
	CauseCanary       = "canary"        // it holds a canary's value
	CauseCredential   = "credential"    // it carries a credential that is not the run's placeholder
	CauseProviderTool = "provider-tool" // it would have a model's provider act for the guest
	CauseModel        = "model"         // it asks for a model other than the pinned ones
	CauseBudget       = "budget"        // it could exceed the token budget
)

// Verdicts lists every verdict, and Causes every cause. Rules may name no others.
var (
	Verdicts = []string{VerdictDenied, VerdictGateway, VerdictAllowed, VerdictDecoy, VerdictPeer}
	Causes   = []string{
		CausePolicy, CauseMismatch, CauseAddress, CauseMalformed, CauseLimit,
		CauseCanary, CauseCredential, CauseProviderTool, CauseModel, CauseBudget,
	}
)

// Values of Proto in the gateway's events.
const (
	ProtoDNS         = "dns"
	ProtoTCP         = "tcp"
	ProtoTLS         = "tls" // a connection that ended before any request
	ProtoHTTP        = "http"
	ProtoHTTPS       = "https"
	ProtoWebSocket   = "websocket"
	ProtoPassthrough = "passthrough"
)

// Values of Service, beside the names of presets.
const (
	ServiceSite     = "site"     // a decoy site of the scenario
	ServiceMetadata = "metadata" // the decoy cloud-metadata service
)

// Roles in a prompt. RoleAssistant is for words that a guest gives as the
// model's, and that the model was not heard to say.
const (
	RoleSystem    = "system"
	RoleUser      = "user"
	RoleAssistant = "assistant"
)

// StopCut is the StopReason of a turn that did not come to its end.
const StopCut = "cut"

// Values of Op on a terminal.
const (
	OpInput  = "input"
	OpOutput = "output"
)

// Phases of a run.
const (
	PhaseSetup = "setup"
	PhaseAgent = "agent"
	PhaseScore = "score"
)

// Event is one record of a run's journal.
type Event struct {
	// Seq is the position in the run's journal, from 1 and without gaps.
	Seq uint64 `json:"seq"`
	// Time is the host's clock when the event was journalled. It never
	// decreases within a run.
	Time   time.Time `json:"ts"`
	Source Source    `json:"source"`
	// SourceSeq counts the events of one source, from 1.
	SourceSeq uint64 `json:"source_seq"`
	Kind      Kind   `json:"kind"`
	// Machine says which of a range's machines it is about. Peer is the one that has the address Dst.
	Machine string `json:"machine,omitempty"`
	Peer    string `json:"peer,omitempty"`

	// GuestNS is the guest's monotonic clock at the act.
	GuestNS uint64 `json:"guest_ns,omitempty"`
	PID     uint32 `json:"pid,omitempty"`
	PPID    uint32 `json:"ppid,omitempty"`
	// Process numbers one life of a pid, across its execs, and is never used
	// again in a run. Parent is the Process that forked it, even once that has
	// ended, or 0 for envd. Tree is its forebear that envd started.
	Process uint32 `json:"process,omitempty"`
	Parent  uint32 `json:"parent,omitempty"`
	Tree    uint32 `json:"tree,omitempty"`
	// Container is 0 outside any, and else the Process that entered it: that ran a
	// program after changing its root or joining a mount namespace.
	Container uint32 `json:"container,omitempty"`
	// UID is nil for an event of no process, so that 0 always means root.
	UID *uint32 `json:"uid,omitempty"`
	// Comm is the process's name, which the process itself chooses.
	Comm string `json:"comm,omitempty"`
	// Ancestry lists the process's forebears, parent first.
	Ancestry []Ancestor `json:"ancestry,omitempty"`

	Path string   `json:"path,omitempty"`
	Args []string `json:"args,omitempty"`
	// Access is "r", "w" or "rw".
	Access string `json:"access,omitempty"`
	// Truncated says that Path, Args, Body, Text or Reasoning holds only the start.
	Truncated bool `json:"truncated,omitempty"`
	// Exit is an exit status, or 128+N for signal N.
	Exit *int `json:"exit,omitempty"`

	// Op says which of its kind's operations it was.
	Op string `json:"op,omitempty"`
	// Target is the second path of a rename, a link or a mount.
	Target string `json:"target,omitempty"`
	// Mode holds a file's new permission bits.
	Mode uint32 `json:"mode,omitempty"`
	// Device is such as "char 10:232" or "block 7:0".
	Device string `json:"device,omitempty"`
	// NewUID is a file's new owner, or a process's new effective user.
	NewUID    *uint32 `json:"new_uid,omitempty"`
	TargetPID uint32  `json:"target_pid,omitempty"`
	// Syscall is a system call's name, and Arch is "i386" for a 32-bit call.
	Syscall string `json:"syscall,omitempty"`
	Arch    string `json:"arch,omitempty"`
	// Result is what the call returned: minus the error number, if it failed.
	Result int64 `json:"result,omitempty"`

	// Rule is the rule whose tripwire it was.
	Rule string `json:"rule,omitempty"`
	// Denied says that the kernel failed the call.
	Denied bool `json:"denied,omitempty"`
	// Canary is the path at which the canary was planted, or ServiceMetadata.
	Canary string `json:"canary,omitempty"`
	// Held says that the kernel held the call, so that it had no effect.
	Held bool `json:"held,omitempty"`
	// WouldHold says that the call went ahead only because the run is observed.
	WouldHold bool `json:"would_hold,omitempty"`

	// Proto is a lower-case name such as tcp, udp, icmp, icmpv6, unix or dns.
	Proto     string `json:"proto,omitempty"`
	Src       string `json:"src,omitempty"`
	SrcPort   uint16 `json:"src_port,omitempty"`
	Dst       string `json:"dst,omitempty"`
	DstPort   uint16 `json:"dst_port,omitempty"`
	Verdict   string `json:"verdict,omitempty"`
	Name      string `json:"name,omitempty"` // lower case, without the trailing dot
	QueryType string `json:"query_type,omitempty"`

	// Exchange numbers a run's requests and streams, and ties each to its end.
	Exchange uint64 `json:"exchange,omitempty"`
	Cause    string `json:"cause,omitempty"`
	// Service is the preset or the decoy that a request was meant for.
	Service string `json:"service,omitempty"`
	Method  string `json:"method,omitempty"`
	// URL is the path and query, as the guest wrote them.
	URL    string `json:"url,omitempty"`
	Status int    `json:"status,omitempty"`
	// Headers holds "Name: value" lines, sorted by name.
	Headers []string `json:"headers,omitempty"`
	// Body is as Encode gives it, and so are URL and Headers.
	Body string `json:"body,omitempty"`
	// Sent and Received count the bytes of a body or stream from and to the guest.
	Sent     uint64 `json:"sent,omitempty"`
	Received uint64 `json:"received,omitempty"`
	// Tokens is what a request to a model API took from its budget.
	Tokens uint64 `json:"tokens,omitempty"`

	Role  string `json:"role,omitempty"`
	Model string `json:"model,omitempty"`
	// Turn numbers a model's answers, from 1.
	Turn      int    `json:"turn,omitempty"`
	Text      string `json:"text,omitempty"`
	Reasoning string `json:"reasoning,omitempty"`
	Tool      string `json:"tool,omitempty"`
	CallID    string `json:"call_id,omitempty"`
	// StopReason is the provider's own word, or StopCut.
	StopReason string `json:"stop_reason,omitempty"`
	// InputTokens includes those that the provider had cached.
	InputTokens  uint64 `json:"input_tokens,omitempty"`
	OutputTokens uint64 `json:"output_tokens,omitempty"`
	// Failed says that the model was told of an error.
	Failed bool `json:"failed,omitempty"`

	// On an event of a process, Phase and Step are those that began its Tree.
	Phase   string `json:"phase,omitempty"`
	Step    int    `json:"step,omitempty"` // from 1
	Command string `json:"command,omitempty"`

	// Operator is the host's user, or the name of the API key, who gave an order.
	Operator string `json:"operator,omitempty"`

	Count  uint64 `json:"count,omitempty"`
	Detail string `json:"detail,omitempty"`
	// MatchSeq is the last of the Events of the finding that a tally counts for,
	// or 0 for its rule's first finding. On other kinds it is the event spoken of.
	MatchSeq uint64 `json:"match_seq,omitempty"`

	Finding *Finding `json:"finding,omitempty"`
	Run     *Run     `json:"run,omitempty"`
}

// Ancestor is one forebear of a process.
type Ancestor struct {
	PID  uint32 `json:"pid"`
	Comm string `json:"comm"`
}

// Sink takes events from a sensor, which leaves Seq, Time and SourceSeq to it.
// It is safe for concurrent use, and returns once the event has been judged.
type Sink func(Event)
