package journal

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"amberlab/monitor/event"
)

// Withhold copies a journal. Each event that edit changes, and says so, is
// replaced by its digest, with the changed event as a stand-in. The chain stays
// as it was, and the salt is left out, so that the event cannot be guessed.
func Withhold(to io.Writer, from io.ReaderAt, edit func(*event.Event) (changed bool)) (standIns uint64, err error) {
	out := bufio.NewWriterSize(to, 64<<10)
	_, _ = out.WriteString(header) // out keeps its first error for Flush
	for r := NewReader(from, Position{}); ; {
		e, err := r.Next()
		if errors.Is(err, io.EOF) {
			return standIns, out.Flush()
		} else if err != nil {
			return 0, err
		}
		if !edit(&e) {
			_, _ = out.Write(r.lastLine)
			continue
		}
		body, err := json.Marshal(e)
		if err != nil {
			return 0, err
		}
		fmt.Fprintf(out, "%s%x%s%s%s%s%s", beforeDigest, r.last.digest, beforeChain, r.last.chain, beforeEvent, body, afterEvent)
		standIns++
	}
}
