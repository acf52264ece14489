package pager

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// mapping is an entry of Firecracker's handshake.
type mapping struct {
	Address  uint64 `json:"base_host_virt_addr"`
	Size     uint64 `json:"size"`
	Offset   uint64 `json:"offset"`
	PageSize uint64 `json:"page_size"`
}

// region is where the file's pages from first to end lie in the VMM.
type region struct {
	address    uint64
	first, end int
}

// clip returns the pages of the region that lie between two addresses.
func (r region) clip(from, to uint64) (first, end int) {
	page := func(address uint64) int {
		return r.first + int(min((max(address, r.address)-r.address)/pageSize, uint64(r.end-r.first)))
	}
	return page(from), page(to)
}

// pageAt returns -1 for an address in no region.
func (p *Pager) pageAt(address uint64) int {
	for _, r := range p.regions {
		if page, _ := r.clip(address, address); address >= r.address && page < r.end {
			return page
		}
	}
	return -1
}

func (p *Pager) regionOf(page int) region {
	return p.regions[slices.IndexFunc(p.regions, func(r region) bool { return page < r.end })]
}

// shakeHands reads the VMM's one message: its regions, with the descriptor attached.
func shakeHands(conn *net.UnixConn, pages int) (*os.File, []region, error) {
	text, control := make([]byte, 4096), make([]byte, unix.CmsgSpace(4))
	n, controlled, _, _, err := conn.ReadMsgUnix(text, control)
	if err != nil {
		return nil, nil, err
	}
	var fds []int
	if messages, _ := unix.ParseSocketControlMessage(control[:controlled]); len(messages) > 0 {
		fds, _ = unix.ParseUnixRights(&messages[0])
	}
	regions, err := parseRegions(text[:n], pages)
	if err == nil && (len(fds) != 1 || !isUserfaultfd(fds[0])) {
		err = errors.New("it sent none, or more than one")
	}
	if err == nil {
		err = unix.SetNonblock(fds[0], true)
	}
	if err != nil {
		for _, fd := range fds {
			_ = unix.Close(fd)
		}
		return nil, nil, err
	}
	return os.NewFile(uintptr(fds[0]), "userfaultfd"), regions, nil
}

func isUserfaultfd(fd int) bool {
	kind, _ := os.Readlink(fmt.Sprint("/proc/self/fd/", fd))
	return kind == "anon_inode:[userfaultfd]"
}

// parseRegions accepts only regions that cover the file from end to end.
func parseRegions(text []byte, pages int) (regions []region, err error) {
	var mappings []mapping
	if json.Unmarshal(text, &mappings) != nil {
		return nil, errors.New("its list of regions is malformed")
	}
	errMisfit := errors.New("its regions are not the memory file in pages of 4 KiB")
	next := 0
	for _, m := range mappings {
		if m.PageSize != pageSize || (m.Address|m.Size)%pageSize != 0 || m.Offset != uint64(next)*pageSize ||
			m.Size > uint64(pages-next)*pageSize || m.Address > math.MaxInt64 {
			return nil, errMisfit
		}
		regions = append(regions, region{m.Address, next, next + int(m.Size/pageSize)})
		next += int(m.Size / pageSize)
	}
	if next != pages {
		return nil, errMisfit
	}
	return regions, nil
}
