//go:build linux

package sandbox

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strconv"
	"strings"

	"amberlab/envd/wire"
)

const (
	// maxLine bounds a FileInfo or a Change, and maxListed the bytes of a listing.
	maxLine, maxListed = 64 << 10, 32 << 20
	maxDepth           = 256
)

// operation is a call of wire.BuiltinHelper.
type operation struct {
	as              As
	name, path, arg string
	input           io.Reader
	by              string
}

func checkPath(path string) error {
	if path == "" || len(path) > maxPath || strings.Contains(path, "\x00") {
		return errorf(ErrInvalid, "%.40q is no path (give one of 1 to %d bytes, with no zero byte)", path, maxPath)
	}
	return nil
}

// ReadFile copies a file to w. A limit of 0 is none. If the file cannot be opened, or its
// size is over the limit, nothing is written.
func (s *Sandbox) ReadFile(ctx context.Context, as As, path string, limit int64, w io.Writer) error {
	if limit < 0 {
		return errorf(ErrInvalid, "the limit cannot be %d (give a number of bytes, or 0 for none)", limit)
	}
	return s.operate(ctx, operation{as: as, name: wire.OpRead, path: path, arg: strconv.FormatInt(limit, 10)}, func(r io.Reader) error {
		if limit == 0 {
			_, err := io.Copy(w, r)
			return err
		} else if _, err := io.Copy(w, io.LimitReader(r, limit)); err != nil {
			return err
		}
		if n, err := r.Read(make([]byte, 1)); n == 0 && !errors.Is(err, io.EOF) {
			return err
		} else if n > 0 {
			return &FileError{"EFBIG", fmt.Sprintf("read %s: it is over the limit of %d bytes", path, limit)}
		}
		return nil
	})
}

// WriteFile writes a file, and any missing folders. The mode is for a new file, and 0 is 0644.
func (s *Sandbox) WriteFile(ctx context.Context, as As, path string, mode fs.FileMode, r io.Reader) (FileInfo, error) {
	return s.describeAfter(ctx, operation{as: as, name: wire.OpWrite, path: path, arg: strconv.FormatUint(uint64(cmp.Or(mode.Perm(), 0o644)), 8), input: r})
}

// Stat describes a file.
func (s *Sandbox) Stat(ctx context.Context, as As, path string) (FileInfo, error) {
	return s.describeAfter(ctx, operation{as: as, name: wire.OpStat, path: path})
}

// Mkdir makes a folder and any above it. It gives EEXIST if the last is there.
func (s *Sandbox) Mkdir(ctx context.Context, as As, path string) (FileInfo, error) {
	return s.describeAfter(ctx, operation{as: as, name: wire.OpMkdir, path: path})
}

// Move renames a file, and makes any missing folders.
func (s *Sandbox) Move(ctx context.Context, as As, from, to string) (FileInfo, error) {
	if err := checkPath(to); err != nil {
		return FileInfo{}, err
	}
	return s.describeAfter(ctx, operation{as: as, name: wire.OpMove, path: from, arg: to})
}

// Remove removes a file, or a folder with all that it holds. A missing one is no error.
func (s *Sandbox) Remove(ctx context.Context, as As, path string) error {
	_, err := s.describeAll(ctx, operation{as: as, name: wire.OpRemove, path: path})
	return err
}

// List describes what a folder holds, to a depth of which 0 is 1.
func (s *Sandbox) List(ctx context.Context, as As, path string, depth int) ([]FileInfo, error) {
	if depth < 0 {
		return nil, errorf(ErrInvalid, "the depth cannot be %d (give 1 or more)", depth)
	}
	return s.describeAll(ctx, operation{as: as, name: wire.OpList, path: path, arg: strconv.Itoa(min(depth, maxDepth))})
}

func (s *Sandbox) describeAfter(ctx context.Context, op operation) (FileInfo, error) {
	all, err := s.describeAll(ctx, op)
	if err != nil {
		return FileInfo{}, err
	} else if len(all) != 1 {
		return FileInfo{}, errNonsense
	}
	return all[0], nil
}

var errNonsense = &FileError{"EIO", "the guest gave a malformed answer"}

func (s *Sandbox) describeAll(ctx context.Context, op operation) ([]FileInfo, error) {
	all := []FileInfo{}
	err := s.operate(ctx, op, func(r io.Reader) error {
		lines := bufio.NewReaderSize(r, maxLine)
		for size := 0; size < maxListed; {
			var file FileInfo
			n, err := readLine(lines, &file)
			if errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
			all, size = append(all, file), size+max(n, 128)
		}
		return &FileError{"EFBIG", fmt.Sprintf("list %s: the answer is over %d MiB (give a smaller depth)", op.path, maxListed>>20)}
	})
	if err != nil {
		return nil, err
	}
	return all, nil
}

func readLine(r *bufio.Reader, v any) (size int, err error) {
	line, err := r.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) || err == nil && json.Unmarshal(line, v) != nil {
		err = errNonsense
	}
	return len(line), err
}

// Watcher follows the changes under a folder. While it is open the sandbox is not idle.
type Watcher struct {
	helper  *helper
	changes chan Change
	// err is set before changes is closed.
	err error
}

// Watch returns once it sees every change. ctx bounds only that. A pause ends the Watcher.
func (s *Sandbox) Watch(ctx context.Context, as As, path string, recursive bool) (*Watcher, error) {
	h, err := s.openHelper(ctx, operation{as: as, name: wire.OpWatch, path: path, arg: strconv.FormatBool(recursive)})
	if err != nil {
		return nil, err
	}
	w := &Watcher{helper: h, changes: make(chan Change, 64)}
	go func() {
		defer close(w.changes)
		for lines := bufio.NewReaderSize(h, maxLine); w.err == nil; {
			var c Change
			if _, w.err = readLine(lines, &c); w.err != nil {
				return
			}
			select {
			case w.changes <- c:
			case <-h.closed:
				w.err = io.ErrClosedPipe
			}
		}
	}()
	return w, nil
}

// Next waits for a change. If ctx ends first, nothing is lost.
func (w *Watcher) Next(ctx context.Context) (Change, error) {
	select {
	case c, ok := <-w.changes:
		if !ok {
			return c, w.err
		}
		return c, nil
	case <-ctx.Done():
		return Change{}, context.Cause(ctx)
	}
}

// Close may be called again.
func (w *Watcher) Close() { w.helper.close() }
