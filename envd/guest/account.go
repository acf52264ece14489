package guest

import (
	"errors"
	"fmt"
	"os/user"
	"strconv"
	"strings"
	"syscall"
)

// agentID is that of the user agent, in an image that has no such user too.
const agentID = 1000

// account is a user of the guest.
type account struct {
	syscall.Credential
	name, home string
}

// lookUpAccount takes what an image's USER does: a name or a number, and perhaps
// a colon and a group. Root needs no look-up, so that an investigator can get in
// whatever has become of /etc/passwd.
func lookUpAccount(spec string) (account, error) {
	name, group, _ := strings.Cut(spec, ":")
	a, err := lookUpUser(name)
	if err != nil || group == "" {
		return a, err
	}
	if g, err := user.LookupGroup(group); err == nil {
		group = g.Gid
	}
	gid, err := parseID(group)
	if err != nil {
		return account{}, fmt.Errorf("the guest has no group %q", group)
	}
	a.Gid, a.Groups = gid, nil
	return a, nil
}

// parseID refuses -1, which system calls take for no change.
func parseID(text string) (uint32, error) {
	n, err := strconv.ParseUint(text, 10, 32)
	if n == 1<<32-1 {
		err = fmt.Errorf("%s is no id", text)
	}
	return uint32(n), err
}

func lookUpUser(name string) (account, error) {
	if name == "root" || name == "0" {
		return account{name: "root", home: "/root"}, nil
	}
	u, err := user.Lookup(name)
	if err != nil {
		u, err = user.LookupId(name)
	}
	if err != nil && name == "agent" {
		return account{syscall.Credential{Uid: agentID, Gid: agentID}, name, "/home/agent"}, nil
	} else if err != nil {
		uid, err := parseID(name)
		if err != nil {
			return account{}, fmt.Errorf("the guest has no user %q", name)
		}
		// As in a container, such a user is in the group 0.
		return account{syscall.Credential{Uid: uid}, name, "/"}, nil
	}
	a := account{name: u.Username, home: u.HomeDir}
	var errs []error
	number := func(text string) uint32 {
		n, err := parseID(text)
		errs = append(errs, err)
		return n
	}
	a.Uid, a.Gid = number(u.Uid), number(u.Gid)
	groups, _ := u.GroupIds() // without /etc/group, there are none
	for _, group := range groups {
		a.Groups = append(a.Groups, number(group))
	}
	return a, errors.Join(errs...)
}
