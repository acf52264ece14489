package wire

import "time"

// BuiltinHelper takes one of the operations below, and its arguments. A path may
// start with ~ for the user's home. If it fails, its stderr is a Refusal.
const BuiltinHelper = "file-op"

// The operations. Those that give a FileInfo or a Notice write a line of JSON for each.
const (
	OpRead   = "read"   // a path, and a limit in bytes or 0: the content
	OpWrite  = "write"  // a path and an octal mode, with the content as input: a FileInfo
	OpStat   = "stat"   // a path: a FileInfo
	OpList   = "list"   // a path and a depth: a FileInfo for each entry
	OpMkdir  = "mkdir"  // a path: a FileInfo
	OpMove   = "move"   // two paths: a FileInfo
	OpRemove = "remove" // a path
	OpWatch  = "watch"  // a path, and true if it is recursive: an empty line, and then each Notice
	OpDial   = "dial"   // a port of the loopback: an empty line, and then it relays input and output
)

// Refusal is why an operation failed.
type Refusal struct {
	// Errno is a name such as ENOENT.
	Errno   string `json:"errno"`
	Message string `json:"message"`
}

// FileInfo describes a file. It does not follow a last link.
type FileInfo struct {
	Name string `json:"name"`
	Path string `json:"path"`
	// Type is file, dir, symlink or other.
	Type string `json:"type"`
	Size int64  `json:"size"`
	// Mode holds the permission bits, as chmod takes them.
	Mode     uint32    `json:"mode"`
	Owner    string    `json:"owner"`
	Group    string    `json:"group"`
	Modified time.Time `json:"modified"`
	// Target is where a link points, and TargetType the Type of what it leads to, if anything.
	Target     string `json:"target,omitempty"`
	TargetType string `json:"target_type,omitempty"`
}

// Notice is something that happened under a watched folder.
type Notice struct {
	// Name is the path from that folder.
	Name string `json:"name"`
	// Op is create, write, remove, rename (of the old name) or chmod.
	Op string `json:"op"`
}
