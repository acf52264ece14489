package guest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"amberlab/envd/wire"
)

// helper is the builtin of that name.
func helper(op, path, arg string) (exit int) {
	err := operate(op, path, arg)
	if err == nil {
		return 0
	}
	errno, _ := errors.AsType[syscall.Errno](err)
	_ = json.NewEncoder(os.Stderr).Encode(wire.Refusal{Errno: cmp.Or(unix.ErrnoName(errno), "EIO"), Message: fmt.Sprintf("%.1000s", err)})
	return 1
}

func operate(op, path, arg string) error {
	if op == wire.OpDial {
		return relay(path)
	}
	path, home := expand(path, os.Getenv("HOME")), os.Getenv("HOME")
	number, _ := strconv.ParseInt(arg, 10, 64)
	var err error
	switch op {
	case wire.OpRead:
		return readUpTo(path, number)
	case wire.OpList:
		return list(path, number)
	case wire.OpRemove:
		return os.RemoveAll(path)
	case wire.OpWatch:
		return watch(path, arg == "true")
	case wire.OpWrite:
		err = writeFile(path, arg)
	case wire.OpMkdir:
		if err = os.MkdirAll(filepath.Dir(filepath.Clean(path)), 0o755); err == nil {
			err = os.Mkdir(path, 0o755)
		}
	case wire.OpMove:
		from := path
		path = expand(arg, home)
		if _, err = os.Lstat(from); err == nil {
			err = cmp.Or(os.MkdirAll(filepath.Dir(filepath.Clean(path)), 0o755), os.Rename(from, path))
		}
	}
	if err != nil {
		return err
	}
	return describe(path)
}

// expand takes ~ for the home.
func expand(path, home string) string {
	if path == "~" || strings.HasPrefix(path, "~/") {
		return home + path[1:]
	}
	return path
}

func readUpTo(path string, limit int64) error {
	if limit == 0 {
		return readFile(path)
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	over := fmt.Errorf("read %s: %w (the limit is %d bytes)", path, syscall.EFBIG, limit)
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() && info.Size() > limit {
		return over
	}
	// A device or a growing file has more than its size says.
	if _, err := io.CopyN(struct{ io.Writer }{os.Stdout}, file, limit); err != nil && !errors.Is(err, io.EOF) {
		return err
	} else if n, _ := file.Read(make([]byte, 1)); n > 0 {
		return over
	}
	return nil
}

func list(dir string, depth int64) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		// One that has gone or is closed to the user does not hide the rest.
		if describe(path) == nil && entry.IsDir() && depth > 1 {
			_ = list(path, depth-1)
		}
	}
	return err
}

func describe(path string) error {
	info, err := os.Lstat(path)
	if err != nil {
		return err
	}
	stat := info.Sys().(*syscall.Stat_t)
	file := wire.FileInfo{
		Name: info.Name(), Type: typeOf(info), Size: info.Size(), Mode: stat.Mode & 0o7777, Modified: info.ModTime().UTC(),
		Owner: ownerName(stat.Uid, false), Group: ownerName(stat.Gid, true),
	}
	if file.Path, err = filepath.Abs(path); err != nil {
		return err
	}
	if info.Mode()&fs.ModeSymlink != 0 {
		file.Target, _ = os.Readlink(path)
		if target, err := os.Stat(path); err == nil {
			file.TargetType = typeOf(target)
		}
	}
	// JSON has no way to write a year beyond 9999.
	if year := file.Modified.Year(); year < 0 || year > 9999 {
		file.Modified = file.Modified.AddDate(min(max(year, 1), 9998)-year, 0, 0)
	}
	return json.NewEncoder(os.Stdout).Encode(file)
}

func typeOf(info fs.FileInfo) string {
	return cmp.Or(map[fs.FileMode]string{0: "file", fs.ModeDir: "dir", fs.ModeSymlink: "symlink"}[info.Mode().Type()], "other")
}

var ownerNames = map[string]string{}

// ownerName gives the number itself, if that has no name.
func ownerName(id uint32, group bool) string {
	number := strconv.FormatUint(uint64(id), 10)
	key := fmt.Sprint(number, group)
	if ownerNames[key] != "" {
		return ownerNames[key]
	}
	if ownerNames[key] = number; group {
		if g, err := user.LookupGroupId(number); err == nil {
			ownerNames[key] = g.Name
		}
	} else if u, err := user.LookupId(number); err == nil {
		ownerNames[key] = u.Username
	}
	return ownerNames[key]
}

// relay ends when the other side does.
func relay(port string) error {
	conn, err := net.Dial("tcp4", net.JoinHostPort("127.0.0.1", port))
	if err != nil {
		var again error
		if conn, again = net.Dial("tcp6", net.JoinHostPort("::1", port)); again != nil {
			return err
		}
	}
	fmt.Println()
	go func() {
		_, _ = io.Copy(conn, os.Stdin)
		_ = conn.(*net.TCPConn).CloseWrite()
	}()
	_, _ = io.Copy(os.Stdout, struct{ io.Reader }{conn}) // a reset is an end too
	return nil
}
