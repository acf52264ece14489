//go:build linux

package e2b

import (
	"cmp"
	"io/fs"
	"time"

	"amberlab/lab/sandbox"
)

type entry struct {
	Name          string    `json:"name"`
	Type          string    `json:"type"`
	Path          string    `json:"path"`
	Size          int64     `json:"size,string"`
	Mode          uint32    `json:"mode"`
	Permissions   string    `json:"permissions"`
	Owner         string    `json:"owner"`
	Group         string    `json:"group"`
	Modified      time.Time `json:"modifiedTime"`
	SymlinkTarget string    `json:"symlinkTarget,omitempty"`
	IsSymlink     bool      `json:"isSymlink,omitempty"`
}

// entryOf gives a link the type of what it leads to. The SDKs drop an entry with no type, so a device or a pipe is a file.
func entryOf(f sandbox.FileInfo) *entry {
	kind := map[string]string{"dir": "FILE_TYPE_DIRECTORY", "symlink": "FILE_TYPE_SYMLINK"}[cmp.Or(f.TargetType, f.Type)]
	mode := fs.FileMode(f.Mode).Perm() | map[string]fs.FileMode{"dir": fs.ModeDir, "symlink": fs.ModeSymlink}[f.Type]
	return &entry{
		Name: f.Name, Type: cmp.Or(kind, "FILE_TYPE_FILE"), Path: f.Path, Size: f.Size, Mode: f.Mode, Permissions: mode.String(),
		Owner: f.Owner, Group: f.Group, Modified: f.Modified.UTC(), SymlinkTarget: f.Target, IsSymlink: f.Type == "symlink",
	}
}

type pathRequest struct {
	Path  string `json:"path"`
	Depth uint16 `json:"depth"`
}

type entryResponse struct {
	Entry *entry `json:"entry"`
}

func answer(f sandbox.FileInfo, err error) (entryResponse, error) {
	return entryResponse{entryOf(f)}, err
}

var errNoPath = invalidf("the request has no path (give one)")

func (c *call) stat(in *pathRequest) (entryResponse, error) {
	return answer(c.box.Stat(c.ctx, c.caller(), c.locate(cmp.Or(in.Path, "."))))
}

func (c *call) listDir(in *pathRequest) (map[string][]*entry, error) {
	files, err := c.box.List(c.ctx, c.caller(), c.locate(cmp.Or(in.Path, ".")), max(int(in.Depth), 1))
	entries := []*entry{}
	for _, f := range files {
		entries = append(entries, entryOf(f))
	}
	return map[string][]*entry{"entries": entries}, err
}

func (c *call) makeDir(in *pathRequest) (entryResponse, error) {
	if in.Path == "" {
		return entryResponse{}, errNoPath
	}
	return answer(c.box.Mkdir(c.ctx, c.caller(), c.locate(in.Path)))
}

type moveRequest struct {
	Source      string `json:"source"`
	Destination string `json:"destination"`
}

func (c *call) move(in *moveRequest) (entryResponse, error) {
	if in.Source == "" || in.Destination == "" {
		return entryResponse{}, errNoPath
	}
	return answer(c.box.Move(c.ctx, c.caller(), c.locate(in.Source), c.locate(in.Destination)))
}

func (c *call) remove(in *pathRequest) (empty, error) {
	// That would be the whole home.
	if in.Path == "" {
		return empty{}, errNoPath
	}
	return empty{}, c.box.Remove(c.ctx, c.caller(), c.locate(in.Path))
}
