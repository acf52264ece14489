package jail

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Still reports whether the jail in dir, which may be another process's, has no
// thread that can run: its process is stopped, gone or not yet started.
func Still(dir string) bool {
	list, err := os.ReadFile(filepath.Join(dir, cgroupList))
	var pids []byte
	if group, _, _ := strings.Cut(string(list), "\n"); group != "" {
		pids, err = os.ReadFile(filepath.Join(group, "cgroup.procs"))
	}
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	for pid := range strings.FieldsSeq(string(pids)) {
		threads, _ := filepath.Glob("/proc/" + pid + "/task/*/stat") // the pattern is sound
		for _, path := range threads {
			// The state follows the name, which may hold anything.
			stat, _ := os.ReadFile(path)
			if state := stat[bytes.LastIndexByte(stat, ')')+1:]; len(state) > 1 && !strings.ContainsRune("TtZX", rune(state[1])) {
				return false
			}
		}
	}
	return true
}
