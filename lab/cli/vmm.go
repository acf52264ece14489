package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// vmmFlag is the value of --vmm.
type vmmFlag struct{ name *string }

func (f vmmFlag) String() string { return *f.name }
func (vmmFlag) Type() string     { return strings.Join(vmmNames, "|") }

func (f vmmFlag) Set(value string) error {
	if *f.name = strings.ToLower(value); !slices.Contains(vmmNames, *f.name) {
		return fmt.Errorf("use %s", strings.Join(vmmNames, " or "))
	}
	return nil
}

func addVMMFlag(c *cobra.Command, name *string) {
	c.Flags().Var(vmmFlag{name}, "vmm", "the VMM to use (default: firecracker on hardware KVM, else qemu)")
}
