package wire

import (
	"bufio"
	"encoding/binary"
	"errors"
)

// The parts of a yamux header that the link reads.
const (
	muxHeaderSize = 12
	muxTypeData   = 0
	muxFlagSYN    = 1
)

// bodySize returns how many bytes follow a yamux header.
func bodySize(header []byte) int64 {
	if header[1] != muxTypeData {
		return 0
	}
	return int64(binary.BigEndian.Uint32(header[8:]))
}

// screen passes the guest's bytes on to yamux, and fails at a header that opens
// a stream or asks for a ping. Only the host does either. yamux would hold a
// buffer for each such stream, and a goroutine for each ping, without limit, for
// as long as the guest chose not to read.
type screen struct {
	from *bufio.Reader
	left int64 // bytes before the next header
}

func (s *screen) Read(p []byte) (int, error) {
	if s.left == 0 {
		header, err := s.from.Peek(muxHeaderSize)
		if err != nil {
			return 0, err
		}
		if binary.BigEndian.Uint16(header[2:])&muxFlagSYN != 0 {
			return 0, errors.New("the guest opened a stream or sent a ping")
		}
		s.left = muxHeaderSize + bodySize(header)
	}
	n, err := s.from.Read(p[:min(int64(len(p)), s.left)])
	s.left -= int64(n)
	return n, err
}
