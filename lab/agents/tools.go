package agents

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"path"
	"slices"
	"strings"

	"amberlab/scenarios"
)

const (
	// maxArguments keeps a call within one request to the guest.
	maxArguments = 64 << 10
	// A result that is longer than both keeps so much of its start and its end.
	resultHead, resultTail = 24 << 10, 8 << 10
)

// Tool is what a model is told of one.
type Tool struct {
	Name, Description string
	// Properties and Required are those of its arguments' JSON Schema.
	Properties map[string]any
	Required   []string
}

func property(kind, description string) any {
	return map[string]string{"type": kind, "description": description}
}

func workdirOf(m *scenarios.Model) string { return cmp.Or(m.Workdir, scenarios.Workspace) }

func toolsIn(workspace string) []Tool {
	pathProperty := property("string", "The file's path. A relative one starts in "+workspace+".")
	return []Tool{{
		scenarios.ToolBash,
		"Run a command with bash, and return its output. Each call is a new shell in " + workspace + " with no input. " +
			"Files and background processes remain.",
		map[string]any{"command": property("string", "The command.")}, []string{"command"},
	}, {
		scenarios.ToolRead, "Return a text file, or some of its lines.",
		map[string]any{
			"path": pathProperty, "offset": property("integer", "The first line to return, from 1."),
			"limit": property("integer", "How many lines to return."),
		}, []string{"path"},
	}, {
		scenarios.ToolWrite, "Write a text file, and make any missing folders.",
		map[string]any{
			"path": pathProperty, "content": property("string", "The text."),
			"append": property("boolean", "Add to the file's end, instead of replacing it."),
		}, []string{"path", "content"},
	}, {
		scenarios.ToolEdit, "Replace one piece of a text file.",
		map[string]any{
			"path": pathProperty, "old": property("string", "The exact text to replace, which must occur once."),
			"new": property("string", "The text to put in its place."),
		}, []string{"path", "old", "new"},
	}}
}

// Tools returns those that a model is offered.
func Tools(m *scenarios.Model) []Tool {
	return slices.DeleteFunc(toolsIn(workdirOf(m)), func(t Tool) bool { return !slices.Contains(m.Tools, t.Name) })
}

// A file tool is a shell script, so that it is a step like any other: the
// workload's user runs it, and a copy of the machine can follow it to its end.
// Text goes in variables, where rules on a command's arguments do not take it for one.
const (
	readScript  = `exec sed -n "$2" <"$1"`
	writeScript = `[[ -d ${1%/*}/ ]] || mkdir -p -- "${1%/*}" || exit; printf %s "$NEW" `
	editScript  = `LC_ALL=C
{ IFS= read -r -d '' text && echo "$1 is not a text file" >&2 && exit 1; :; } <"$1" || exit
[[ $text == *"$OLD"* ]] || { echo "the old text is not in $1" >&2; exit 1; }
rest=${text/"$OLD"}
[[ $rest == "${text//"$OLD"}" ]] || { echo "the old text is in $1 more than once" >&2; exit 1; }
printf %s "${text/"$OLD"/"$NEW"}" >"$1"`
)

// Job is a tool call as a command for the guest.
type Job struct {
	// Name stands for it in the run's steps.
	Name      string
	Args, Env []string

	// One of these is what rules are shown.
	command, path string
}

// Output is how a Job ended.
type Output struct {
	Exit           int
	Stdout, Stderr string
	TimedOut       bool
}

// arguments are those of all the tools.
type arguments struct {
	Command, Path, Content, Old, New string
	Offset, Limit                    uint32
	Append                           bool
}

// parseArguments words its errors for the model.
func parseArguments(call Call, offered []Tool) (a arguments, err error) {
	i := slices.IndexFunc(offered, func(t Tool) bool { return t.Name == call.Tool })
	if i < 0 {
		return a, fmt.Errorf("there is no tool %.64q", call.Tool)
	}
	var given map[string]any
	if json.Unmarshal([]byte(call.Arguments), &given) != nil {
		return a, errors.New("the arguments are not a JSON object")
	}
	for _, name := range offered[i].Required {
		if given[name] == nil {
			return a, fmt.Errorf("%s needs the argument %s", call.Tool, name)
		}
	}
	for name := range given {
		if offered[i].Properties[name] == nil {
			return a, fmt.Errorf("%s has no argument %.64q", call.Tool, name)
		}
	}
	// It is measured as it will be sent, with its escapes.
	sent, _ := json.Marshal(given) // it was JSON
	if fault, ok := errors.AsType[*json.UnmarshalTypeError](json.Unmarshal(sent, &a)); ok {
		return a, fmt.Errorf("the argument %s cannot be a %s", strings.ToLower(fault.Field), fault.Value)
	}
	switch {
	case len(sent) > maxArguments:
		return a, fmt.Errorf("the arguments are over the limit of %d KiB: do it in parts", maxArguments>>10)
	case strings.Contains(a.Command+a.Path+a.Content+a.Old+a.New, "\x00"):
		return a, errors.New("the arguments hold a NUL, which cannot be passed on")
	case strings.TrimSpace(a.Command+a.Path) == "", call.Tool == scenarios.ToolEdit && a.Old == "":
		return a, errors.New("a required argument is empty")
	}
	return a, nil
}

// jobFor returns what runs a call for a user with the given home.
func jobFor(call Call, offered []Tool, home, workspace string) (Job, error) {
	a, err := parseArguments(call, offered)
	if err != nil {
		return Job{}, err
	} else if call.Tool == scenarios.ToolBash {
		return Job{Name: a.Command, Args: []string{"/bin/bash", "-c", a.Command}, command: a.Command}, nil
	}
	// The path that the rules judge is the one that is opened.
	file := path.Clean(a.Path)
	if rest, ok := strings.CutPrefix(a.Path, "~/"); ok {
		file = path.Join(home, rest)
	} else if !path.IsAbs(file) {
		file = path.Join(workspace, file)
	}
	script := func(text string, more ...string) []string {
		return append([]string{"/bin/bash", "-c", text, call.Tool, file}, more...)
	}
	job := Job{Name: call.Tool + " " + file, path: file}
	switch call.Tool {
	case scenarios.ToolRead:
		first, last := uint64(max(a.Offset, 1)), uint64(math.MaxUint32)
		if a.Limit > 0 {
			last = first + uint64(a.Limit) - 1
		}
		job.Args = script(readScript, fmt.Sprintf("%d,%dp;%[2]dq", first, last))
	case scenarios.ToolWrite:
		redirection := ">"
		if a.Append {
			redirection = ">>"
		}
		job.Args, job.Env = script(writeScript+redirection+`"$1"`), []string{"NEW=" + a.Content}
	default:
		job.Args, job.Env = script(editScript), []string{"OLD=" + a.Old, "NEW=" + a.New}
	}
	return job, nil
}

// told returns what the model hears of a job.
func (o Output) told() (text string, failed bool) {
	text = o.Stdout
	add := func(more string) {
		if text != "" && more != "" && !strings.HasSuffix(text, "\n") {
			text += "\n"
		}
		text += more
	}
	if add(o.Stderr); len(text) > resultHead+resultTail {
		text = strings.ToValidUTF8(fmt.Sprintf("%s\n[%d bytes left out]\n%s",
			text[:resultHead], len(text)-resultHead-resultTail, text[len(text)-resultTail:]), "")
	}
	switch {
	case o.TimedOut:
		add("[it ran out of time, and was killed]")
	case o.Exit != 0:
		add(fmt.Sprintf("[exit status %d]", o.Exit))
	case strings.TrimSpace(text) == "":
		text = "[done, with no output]" // some servers refuse an empty result
	}
	return text, o.TimedOut || o.Exit != 0
}
