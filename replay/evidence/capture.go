package evidence

import (
	"bufio"
	"encoding/binary"
	"io"
	"os"
)

// StripKeys copies a run's capture without its Decryption Secrets Blocks, which
// hold the keys of its TLS sessions. It stops before a block that is not whole.
func StripKeys(to io.Writer, capture string) error {
	const secretsBlock, shortestBlock = 10, 12
	file, err := os.Open(capture)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	in, out := bufio.NewReaderSize(file, 256<<10), bufio.NewWriterSize(to, 256<<10)
	for left := info.Size(); left >= shortestBlock; {
		head, err := in.Peek(8)
		if err != nil {
			return err
		}
		kind, length := binary.LittleEndian.Uint32(head), int64(binary.LittleEndian.Uint32(head[4:]))
		if left -= length; length < shortestBlock || left < 0 {
			break
		}
		for length > 0 {
			part, err := in.Peek(int(min(length, int64(in.Size()))))
			if err != nil {
				return err
			}
			if kind != secretsBlock {
				_, _ = out.Write(part) // out keeps its first error for Flush
			}
			_, _ = in.Discard(len(part)) // they are in the buffer
			length -= int64(len(part))
		}
	}
	return out.Flush()
}
