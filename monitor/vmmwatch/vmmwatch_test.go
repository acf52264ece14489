package vmmwatch_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"amberlab/monitor/vmmwatch"
)

const roleVariable = "AMBERLAB_TEST_ROLE"

func TestMain(m *testing.M) {
	switch role := os.Getenv(roleVariable); role {
	case "":
		os.Exit(m.Run())
	case "keeper":
		keep()
	default:
		// A stand-in for a VMM, which does one harmless thing when it is told to.
		runtime.LockOSThread()
		fmt.Println("ready")
		_, _ = os.Stdin.Read([]byte{0})
		acts[role]()
	}
}

// keep is PID 1, which may do as it likes. It runs the stand-in, and says how that ended.
func keep() {
	child := exec.Command("/proc/self/exe")
	child.Env, child.Stdin, child.Stdout = []string{roleVariable + "=" + os.Args[1]}, os.Stdin, os.Stdout
	err := child.Run()
	open("/etc/group", unix.O_RDONLY)
	fmt.Println(err)
}

func open(path string, flags int) { _, _ = unix.Open(path, flags, 0) }
func socket(family int)           { _, _ = unix.Socket(family, unix.SOCK_STREAM, 0) }
func run()                        { _ = unix.Exec("/bin/true", []string{"true"}, nil) }

// refuse installs a seccomp filter that answers one call with an action.
func refuse(call, action uint32) {
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: call, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: action},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
		panic(errno)
	}
}

var expected = vmmwatch.Expected{Reads: []string{"/etc/passwd", "/absent/"}, Writes: []string{"/dev/null"}, UnixSockets: true}

var acts = map[string]func(){
	"expected": func() {
		open("/etc/passwd", unix.O_RDONLY)
		open("/absent/a/b", unix.O_RDONLY)
		open("/dev/null", unix.O_RDWR)
		socket(unix.AF_UNIX)
	},
	"other_file":     func() { open("/etc/group", unix.O_RDONLY) },
	"longer_name":    func() { open("/etc/passwd.absent", unix.O_RDONLY) },
	"write":          func() { open("/absent/a", unix.O_WRONLY) },
	"openat2":        func() { _, _ = unix.Openat2(unix.AT_FDCWD, "/etc/passwd", &unix.OpenHow{}) },
	"socket":         func() { socket(unix.AF_INET) },
	"socket_pair":    func() { _, _ = unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0) },
	"exec":           run,
	"exec_killed":    func() { refuse(unix.SYS_EXECVE, unix.SECCOMP_RET_KILL_PROCESS); run() },
	"exec_failed":    func() { refuse(unix.SYS_EXECVE, unix.SECCOMP_RET_ERRNO|uint32(unix.EPERM)); run() },
	"socket_trapped": func() { refuse(unix.SYS_SOCKET, unix.SECCOMP_RET_TRAP); socket(unix.AF_INET) },
	"other_trapped":  func() { refuse(unix.SYS_GETPPID, unix.SECCOMP_RET_TRAP); unix.Getppid() },
}

func needRoot(t *testing.T) {
	if testing.Short() {
		t.Skip("needs root, which -short leaves out")
	}
}

// standIn returns a watch on a new stand-in, and a function that has it act and says how it ended.
func standIn(t *testing.T, act string, expected vmmwatch.Expected) (*vmmwatch.Watch, func() string) {
	keeper := exec.Command("/proc/self/exe", act)
	keeper.Env = []string{roleVariable + "=keeper"}
	keeper.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWNET}
	in, _ := keeper.StdinPipe()
	out, _ := keeper.StdoutPipe()
	if err := keeper.Start(); err != nil {
		t.Fatalf("%v (run as root)", err)
	}
	t.Cleanup(func() { _, _ = keeper.Process.Kill(), keeper.Wait() })
	lines := bufio.NewReader(out)
	if _, err := lines.ReadString('\n'); err != nil {
		t.Fatal(err)
	}
	w, err := vmmwatch.Start(keeper.Process.Pid, expected)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = w.Close() })
	return w, func() string {
		_ = in.Close()
		end, _ := io.ReadAll(lines)
		return strings.TrimSpace(string(end))
	}
}

func TestAnomalyKillsTheVMM(t *testing.T) {
	needRoot(t)
	for act, want := range map[string]string{
		"other_file":     "open openat /etc/group for reading",
		"longer_name":    "open openat /etc/passwd.absent for reading, which failed: no such file or directory",
		"write":          "open openat /absent/a for writing, which failed: no such file or directory",
		"openat2":        "open openat2 /etc/passwd",
		"socket":         "socket socket of family 2",
		"socket_pair":    "socket socketpair of family 1",
		"exec":           "exec execve true",
		"exec_killed":    "exec execve /bin/true which its seccomp filter refused",
		"exec_failed":    "exec execve /bin/true which failed: operation not permitted",
		"socket_trapped": "socket socket of family 2, which its seccomp filter refused",
		"other_trapped":  "syscall getppid which its seccomp filter refused",
	} {
		t.Run(act, func(t *testing.T) {
			w, act := standIn(t, act, expected)
			end := act()
			e, _ := w.Anomaly()
			if got := strings.Join(strings.Fields(fmt.Sprintln(e.Op, e.Syscall, e.Path, e.Detail)), " "); got != want || !strings.HasPrefix(end, "signal: ") {
				t.Errorf("it ended with %q, and the anomaly is %q", end, got)
			}
		})
	}
	t.Run("unix_socket_unless_expected", func(t *testing.T) {
		w, act := standIn(t, "expected", vmmwatch.Expected{Reads: expected.Reads, Writes: expected.Writes})
		end := act()
		if e, _ := w.Anomaly(); e.Op != "socket" || end != "signal: killed" {
			t.Errorf("it ended with %q, and the anomaly is %+v", end, e)
		}
	})
}

func TestNothingElseIsTouched(t *testing.T) {
	needRoot(t)
	sound, act := standIn(t, "expected", expected)
	// This process, the neighbour and both keepers do what the sound one may not.
	_, neighbour := standIn(t, "other_file", expected)
	if end := neighbour(); end != "signal: killed" {
		t.Errorf("the neighbour ended with %q", end)
	}
	end := act()
	if e, found := sound.Anomaly(); found || end != "<nil>" {
		t.Errorf("it ended with %q, and the anomaly is %+v", end, e)
	}
	if _, err := vmmwatch.Start(os.Getpid(), expected); err == nil || !strings.Contains(err.Error(), strconv.Itoa(os.Getpid())+" has no pid namespace") {
		t.Errorf("watching this process gave %v", err)
	}
}

// BenchmarkStart measures what the watch adds to the start of a run.
func BenchmarkStart(b *testing.B) {
	idle := exec.Command("sleep", "60")
	idle.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID}
	if err := idle.Start(); err != nil {
		b.Fatal(err)
	}
	defer func() { _, _ = idle.Process.Kill(), idle.Wait() }()
	for b.Loop() {
		w, err := vmmwatch.Start(idle.Process.Pid, expected)
		if err != nil {
			b.Fatal(err)
		}
		b.StopTimer()
		_ = w.Close()
		time.Sleep(200 * time.Millisecond) // the kernel finishes detaching meanwhile
		b.StartTimer()
	}
}
