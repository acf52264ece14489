package chdb

import (
	"fmt"
	"path/filepath"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

// Library is the loaded engine. It is safe for concurrent use.
type Library struct {
	setSignalHandlers func(enabled int32)
	connect           func(argc int32, argv **byte) *uintptr
	closeConn         func(conn *uintptr)
	query             func(conn uintptr, sql *byte, sqlLen uintptr, format string, formatLen uintptr) uintptr
	classify          func(conn uintptr, sql *byte, sqlLen uintptr, database *byte, databaseLen uintptr, out *analysis) int32
	insert            func(conn uintptr, sql string, sqlLen uintptr, format string, formatLen uintptr) uintptr
	insertError       func(stream uintptr) string
	insertAppend      func(stream uintptr, data *byte, length uintptr) int32
	insertDone        func(stream uintptr) uintptr
	destroyInsert     func(stream uintptr)
	resultBuffer      func(result uintptr) *byte
	resultLength      func(result uintptr) uintptr
	resultError       func(result uintptr) string
	destroyResult     func(result uintptr)
}

// Load opens the engine that Install put in dir.
func Load(dir string) (*Library, error) {
	if err := Require(dir); err != nil {
		return nil, err
	}
	// Given a bare name, dlopen would search the system's folders.
	path, err := filepath.Abs(libraryPath(dir))
	if err != nil {
		return nil, err
	}
	handle, err := purego.Dlopen(path, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return nil, fmt.Errorf("load the ClickHouse engine: %w (delete %s and run `amberlab setup`)", err, dir)
	}
	l := new(Library)
	for name, function := range map[string]any{
		"chdb_set_signal_handlers_enabled": &l.setSignalHandlers,
		"chdb_connect":                     &l.connect,
		"chdb_close_conn":                  &l.closeConn,
		"chdb_query_n":                     &l.query,
		"chdb_classify_query_n":            &l.classify,
		"chdb_stream_insert_n":             &l.insert,
		"chdb_stream_insert_error":         &l.insertError,
		"chdb_stream_append":               &l.insertAppend,
		"chdb_stream_done":                 &l.insertDone,
		"chdb_destroy_insert_stream":       &l.destroyInsert,
		"chdb_result_buffer":               &l.resultBuffer,
		"chdb_result_length":               &l.resultLength,
		"chdb_result_error":                &l.resultError,
		"chdb_destroy_query_result":        &l.destroyResult,
	} {
		address, err := purego.Dlsym(handle, name)
		if err != nil {
			return nil, fmt.Errorf("load the ClickHouse engine: %w", err)
		}
		purego.RegisterFunc(function, address)
	}
	keepingSignalHandlers(func() { l.setSignalHandlers(0) })
	return l, nil
}

// keepingSignalHandlers undoes what call does to the handlers of fault signals.
// Told to install none of its own, the engine may reset them to the default,
// which would turn any nil dereference in Go into a silent death.
func keepingSignalHandlers(call func()) {
	type action [4]uint64 // the kernel's struct sigaction
	sigaction := func(signal unix.Signal, set, get *action) {
		const maskBytes = 8
		// It fails only on a bad signal or address.
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal),
			uintptr(unsafe.Pointer(set)), uintptr(unsafe.Pointer(get)), maskBytes, 0, 0)
	}
	for _, signal := range []unix.Signal{
		unix.SIGABRT, unix.SIGBUS, unix.SIGFPE, unix.SIGILL, unix.SIGSEGV, unix.SIGSYS, unix.SIGTRAP, unix.SIGTSTP,
	} {
		saved := new(action)
		sigaction(signal, nil, saved)
		defer sigaction(signal, saved, nil)
	}
	call()
}
