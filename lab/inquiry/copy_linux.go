package inquiry

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"amberlab/envd/client"
	"amberlab/envd/wire"
	"amberlab/lab/template"
	"amberlab/replay/evidence"
	"amberlab/replay/examine"
	"amberlab/replay/restore"
	"amberlab/vmm"
)

const examineDeadline = 10 * time.Minute

// InCopy calls use while a copy of the machine runs, with its workload stopped.
// So does a copy of each other machine of its range.
func (l Lab) InCopy(ctx context.Context, folder evidence.Folder, at evidence.At, use func(*client.Client) error) error {
	return l.InRange(ctx, folder, at, false, use)
}

// InRange is InCopy. With wake, the workloads of the other machines go on, apart
// from one that holds a call.
func (l Lab) InRange(ctx context.Context, folder evidence.Folder, at evidence.At, wake bool, use func(*client.Client) error) error {
	return l.withCopy(ctx, "restoring a machine", folder, restore.Wanted{At: at, Machine: l.Machine}, func(machine *restore.Copy, _ string) error {
		for _, other := range machine.Others {
			if !wake {
				break
			} else if err := other.Wake(ctx); err != nil {
				return machine.Explain(err)
			}
		}
		return machine.Explain(use(machine.Envd))
	})
}

// ExamineCopy takes an examination in a copy of the machine, whoever sealed the run.
func (l Lab) ExamineCopy(ctx context.Context, folder evidence.Folder, at evidence.At, request wire.Survey) (x *examine.Examination, err error) {
	err = l.withCopy(ctx, "examining a machine that has not been exported", folder, restore.Wanted{At: at, Machine: l.Machine, Alone: true}, func(machine *restore.Copy, scratch string) error {
		ctx, cancel := context.WithTimeoutCause(ctx, examineDeadline, fmt.Errorf("it took over %s (name a folder to `replay diff`, or use `replay memory`)", examineDeadline))
		defer cancel()
		if x, err = examine.Take(ctx, machine.Envd, request, scratch); err == nil {
			x.Machine = l.Machine
		}
		return err
	})
	return x, err
}

func (l Lab) withCopy(ctx context.Context, purpose string, folder evidence.Folder, want restore.Wanted, use func(machine *restore.Copy, scratch string) error) error {
	if l.Admit != nil {
		done, err := l.Admit(ctx, purpose)
		if err != nil {
			return err
		}
		defer done()
	}
	work, err := l.Home.NewScratch(ctx, "replay")
	if err != nil {
		return err
	}
	defer work.Close()
	machine, err := restore.Frozen(ctx, folder, want, l.origins(ctx), work)
	if err != nil {
		return err
	}
	defer machine.Close()
	if machine.Warning != "" {
		l.warn(machine.Warning)
	}
	return use(machine, work.Dir)
}

// origins finds templates. The VMM is always the home's own.
func (l Lab) origins(ctx context.Context) restore.Templates {
	find := l.Template
	if find == nil {
		find = func(_ context.Context, machine evidence.Machine) (*template.Template, error) {
			return template.Of(machine, l.Home)
		}
	}
	return originFunc(func(machine evidence.Machine) (restore.Base, vmm.Snapshot, error) {
		t, err := find(ctx, machine)
		if err != nil {
			return restore.Base{}, vmm.Snapshot{}, err
		}
		return t.On(l.Home)
	})
}

type originFunc func(evidence.Machine) (restore.Base, vmm.Snapshot, error)

func (f originFunc) Origin(machine evidence.Machine) (restore.Base, vmm.Snapshot, error) {
	return f(machine)
}

// Shell returns an investigator's command for a terminal of the given type: the
// program in args, or else a shell.
func Shell(args []string, dir, term string) client.Command {
	// The agent may have written the start-up files.
	if len(args) == 0 {
		args = []string{"bash", "--noprofile", "--norc"}
	}
	return client.Command{User: "root", Investigator: true, Args: args, Dir: dir, Env: []string{"TERM=" + cmp.Or(term, "xterm"), `PS1=(replay) \w\$ `}}
}
