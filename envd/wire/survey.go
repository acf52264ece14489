package wire

import (
	"bytes"
	"time"
)

// Survey asks envd what the stopped workload is doing and what it has changed.
// The answer's FrameStdout payloads, joined, are frames again: a FrameRecords
// for each SurveyRecord, and FrameStdout for the content of files.
type Survey struct {
	Processes bool `json:"processes,omitempty"`
	Files     bool `json:"files,omitempty"`
	// Under, if not empty, limits the files to these clean paths and what is in them.
	Under []string `json:"under,omitempty"`
	// MaxContent bounds the content that is sent. Small files come first.
	MaxContent int64 `json:"max_content,omitempty"`
}

// The bounds of a survey's answer. What they cut off is named in an omission.
const (
	MaxSurveyRecord    = 4 << 20
	MaxSurveyChanges   = 100_000
	MaxSurveyProcesses = 10_000
	MaxSurveyOmissions = 100
	// MaxSurveyCost is for all the records about processes, and again for those about files.
	MaxSurveyCost = 128 << 20
)

// SurveyCost is about the memory that a record takes once it is decoded, which
// for many tiny values is far more than its text.
func SurveyCost(record []byte) int { return len(record) + 16*bytes.Count(record, []byte{','}) }

// SurveyRecord has one field set. Its types are also a stored format, and their
// strings are as event.Encode gives them.
type SurveyRecord struct {
	Process *Process `json:"process,omitempty"`
	Change  *Change  `json:"change,omitempty"`
	Content *Content `json:"content,omitempty"`
	// Omission says what the survey could not cover.
	Omission string `json:"omission,omitempty"`
}

// Process is one process, as the guest's kernel describes it.
type Process struct {
	PID  uint32 `json:"pid"`
	PPID uint32 `json:"ppid"`
	// UID and GID are the effective ones.
	UID     uint32   `json:"uid"`
	GID     uint32   `json:"gid"`
	User    string   `json:"user,omitempty"`
	State   string   `json:"state"`
	Threads int      `json:"threads"`
	Comm    string   `json:"comm"`
	Program string   `json:"program"`
	Dir     string   `json:"cwd"`
	Args    []string `json:"args"`
	// Env is what it was started with, unless it has written over that.
	Env   []string   `json:"env,omitempty"`
	Files []OpenFile `json:"files"`
	// Truncated says that Args, Env or Files holds only the start.
	Truncated bool `json:"truncated,omitempty"`
}

// OpenFile is one descriptor.
type OpenFile struct {
	FD int `json:"fd"`
	// Access is "r", "w" or "rw", and is empty for a descriptor that only names a path.
	Access string `json:"access"`
	// Target is a path, or such as "pipe:[12]".
	Target string  `json:"target"`
	Socket *Socket `json:"socket,omitempty"`
}

// Socket describes a descriptor that is one.
type Socket struct {
	Proto  string `json:"proto"`
	Local  string `json:"local,omitempty"`
	Remote string `json:"remote,omitempty"`
	State  string `json:"state,omitempty"`
}

// Change is a path that is not as the template has it, or as the lab left it.
type Change struct {
	Path string `json:"path"`
	// Before is nil for a file that was added, and After for one that was removed.
	Before *File `json:"before"`
	After  *File `json:"after"`
	// ByLab says that After is the lab's own work, which the workload left alone.
	ByLab bool `json:"by_lab,omitempty"`
	// Planted says that Before is the lab's work, and not the template's.
	Planted bool `json:"planted,omitempty"`
	// InMemory says that the file is on no disk.
	InMemory bool `json:"in_memory,omitempty"`
}

// The values of File.Type.
const (
	TypeFile   = "file"
	TypeFolder = "folder"
	TypeLink   = "link"
	TypeDevice = "device"
	TypeFIFO   = "fifo"
	TypeSocket = "socket"
)

// File describes whatever a path names.
type File struct {
	Type string `json:"type"`
	// Mode has the permissions, and the setuid, setgid and sticky bits.
	Mode uint32 `json:"mode"`
	UID  uint32 `json:"uid"`
	GID  uint32 `json:"gid"`
	Size int64  `json:"size"`
	// Target is a link's text, or a device such as "char 1:3".
	Target string `json:"target,omitempty"`
	// Attributes lists a regular file's extended attributes, as NAME=HEX.
	Attributes string `json:"attributes,omitempty"`
	// Changed is the inode's last change, by the guest's clock.
	Changed time.Time `json:"changed,omitzero"`
	// SHA256 is set by the host, for a file whose content it got.
	SHA256 string `json:"sha256,omitempty"`
}

// Content says that the frames up to the next record hold a file. They are
// fewer than its size if it could not be read to its end.
type Content struct {
	// Change counts the survey's changes from 0.
	Change int  `json:"change"`
	Before bool `json:"before,omitempty"`
}
