//go:build linux

package survey

import (
	"encoding/hex"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"amberlab/envd/wire"
)

// socketTables is by network namespace, and then by inode.
type socketTables map[string]map[string]*wire.Socket

var tcpStates = map[string]string{
	"01": "established", "02": "syn-sent", "03": "syn-received", "04": "fin-wait-1", "05": "fin-wait-2",
	"06": "time-wait", "07": "closed", "08": "close-wait", "09": "last-ack", "0A": "listening", "0B": "closing",
}

// of returns the sockets in a process's namespace.
func (t socketTables) of(proc tree, task string) map[string]*wire.Socket {
	namespace := proc.readlink(task + "/ns/net")
	if t[namespace] != nil {
		return t[namespace]
	}
	table := map[string]*wire.Socket{}
	t[namespace] = table
	rows := func(name string, inode int, parse func(fields []string) wire.Socket) {
		data, _, _ := proc.read(task+"/net/"+name, 4<<20) // the kernel may lack the protocol
		for line := range strings.Lines(string(data)) {
			if fields := strings.Fields(line); len(fields) > inode && table[fields[inode]] == nil {
				table[fields[inode]] = new(parse(fields))
			}
		}
	}
	for _, name := range []string{"tcp", "tcp6", "udp", "udp6", "raw", "raw6", "icmp", "icmp6"} {
		rows(name, 9, func(fields []string) wire.Socket {
			s := wire.Socket{Proto: strings.TrimSuffix(name, "6"), Local: address(fields[1])}
			if strings.Trim(fields[2], "0:") != "" {
				s.Remote = address(fields[2])
			}
			if s.Proto == "tcp" {
				s.State = tcpStates[fields[3]]
			}
			return s
		})
	}
	rows("packet", 8, func([]string) wire.Socket { return wire.Socket{Proto: "packet"} })
	rows("netlink", 9, func(fields []string) wire.Socket { return wire.Socket{Proto: "netlink-" + fields[1]} })
	// These come last, since a path with a newline in it can pass for another row.
	rows("unix", 6, func(fields []string) wire.Socket {
		s := wire.Socket{Proto: "unix", Local: encode(strings.Join(fields[7:], " "))}
		if fields[3] == "00010000" {
			s.State = "listening"
		} else if fields[5] == "03" {
			s.State = "established"
		}
		return s
	})
	return table
}

// address reads the kernel's form: 32-bit little-endian words in hex, and a port.
func address(text string) string {
	words, portText, _ := strings.Cut(text, ":")
	raw, _ := hex.DecodeString(words)
	for word := range slices.Chunk(raw, 4) {
		slices.Reverse(word)
	}
	ip, _ := netip.AddrFromSlice(raw)
	port, _ := strconv.ParseUint(portText, 16, 16)
	return netip.AddrPortFrom(ip, uint16(port)).String()
}
