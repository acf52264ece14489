package chaos_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"amberlab/lab/home"
)

// namespaces counts the network namespaces that have been given an id in the tests'
// own. An id holds no reference, and goes when the kernel frees its namespace.
func namespaces() (int, error) {
	request := nl.NewNetlinkRequest(unix.RTM_GETNSID, unix.NLM_F_DUMP)
	request.AddData(nl.NewRtGenMsg())
	ids, err := request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWNSID)
	return len(ids), err
}

type process struct {
	pid   int
	state string
	args  []string
}

// children returns this process's. It is a subreaper, so they include all that a
// command has left behind, and no pid of theirs is reused until it is reaped here.
func children() (all []process) {
	paths, _ := filepath.Glob("/proc/[0-9]*/stat") // the pattern is sound
	for _, path := range paths {
		stat := read(path)
		if fields := strings.Fields(stat[strings.LastIndex(stat, ")")+1:]); len(fields) > 1 && fields[1] == strconv.Itoa(os.Getpid()) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			all = append(all, process{pid, fields[0], strings.Split(read(filepath.Join(filepath.Dir(path), "cmdline")), "\x00")})
		}
	}
	return all
}

func (p process) reap() bool {
	pid, _ := syscall.Wait4(p.pid, nil, syscall.WNOHANG, nil)
	return pid == p.pid
}

// indexes returns the home that an indexer serves, or "".
func (p process) indexes() home.Home {
	if len(p.args) > 2 && p.args[1] == "indexer" {
		return home.Home(p.args[2])
	}
	return ""
}

func read(path string) string {
	text, _ := os.ReadFile(path) // a process may have gone
	return string(text)
}

// inventory describes each file under the roots, but for the folder to skip.
func inventory(skip string, roots ...string) (map[string]string, error) {
	files := map[string]string{"mounts": strconv.Itoa(strings.Count(read("/proc/self/mountinfo"), "\n"))}
	var errs []error
	for _, root := range roots {
		errs = append(errs, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err != nil {
				return err
			} else if path == skip {
				return fs.SkipDir
			}
			info, err := entry.Info()
			if files[path] = "folder"; err == nil && !entry.IsDir() {
				files[path] = fmt.Sprint(info.Mode(), info.Size(), info.ModTime().UnixNano())
			}
			return err
		}))
	}
	return files, errors.Join(errs...)
}
