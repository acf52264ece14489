package guest

import (
	"errors"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"amberlab/envd/layer"
	"amberlab/envd/wire"
)

// self is envd's own program, which no path leads to.
const self = "/proc/self/exe"

// findCommand returns the program and the arguments for a command. An image may
// have no bash, or no shell at all, and then the next best stands in.
func findCommand(args, env []string) (string, []string, error) {
	shells := []string{"/bin/bash", "bash", "/bin/sh", "sh"}
	if i := slices.Index(shells, args[0]); i >= 0 {
		for _, name := range shells[i:] {
			if program, err := findProgram(name, env); err == nil && exists(program) {
				return program, append([]string{name}, args[1:]...), nil
			}
		}
		return self, append([]string{wire.BuiltinShell}, args[1:]...), nil
	}
	program, err := findProgram(args[0], env)
	return program, args, err
}

// loginShell is for the variable SHELL.
func loginShell() string {
	if exists("/bin/bash") {
		return "/bin/bash"
	}
	return "/bin/sh"
}

// indexFile is outside what a layer covers.
const indexFile = "/dev/.index"

// notOfTheImage are the mounts that boot makes, but for /run.
var notOfTheImage = []string{"proc", "sys", "dev", "run/lock", "var/lib/docker", "var/lib/containerd", "var/lib/containers"}

func takeLayer() error {
	if err := layer.Extract("/", os.Stdin); err != nil {
		return err
	}
	return noteChanges(nil, nil)
}

func giveLayer() error {
	// This spares the caller and PID 1. Nothing that a step started outlasts it, as in a container.
	if err := unix.Kill(-1, unix.SIGKILL); err != nil && !errors.Is(err, unix.ESRCH) {
		return err
	}
	stored, err := os.ReadFile(indexFile)
	if err != nil {
		return err
	}
	before := layer.Index{}
	for entry := range strings.SplitSeq(string(stored), "\x00") {
		if stamp, name, ok := strings.Cut(entry, " "); ok {
			before[name], _ = strconv.ParseUint(stamp, 16, 64) // a wrong stamp only sends the file again
		}
	}
	return noteChanges(before, os.Stdout)
}

func noteChanges(before layer.Index, to io.Writer) error {
	now, err := layer.Changes("/", notOfTheImage, before, to)
	if err != nil {
		return err
	}
	var stored []byte
	for name, stamp := range now {
		stored = append(append(append(strconv.AppendUint(stored, stamp, 16), ' '), name...), 0)
	}
	return os.WriteFile(indexFile, stored, 0o600)
}
