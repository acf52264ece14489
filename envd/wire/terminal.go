package wire

import "encoding/binary"

// BuiltinTerminal takes a command, and runs it on a new pseudo-terminal. Its
// input is frames of the two types below, of which the first must be a size.
// Its stdout is what the terminal shows, and its exit status the command's.
const BuiltinTerminal = "terminal"

// The frames in a terminal's input.
const (
	TerminalKeys FrameType = iota + 1
	TerminalSize           // rows and columns, in two bytes each
)

// Size returns the payload of a TerminalSize.
func Size(rows, columns uint16) []byte {
	return binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(nil, rows), columns)
}
