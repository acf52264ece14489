//go:build linux

package builder

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"amberlab/lab/image"
	"amberlab/lab/image/rootfs"
)

const (
	maxDockerfile   = 1 << 20
	maxInstructions = 1024
	maxHeld         = 3 * rootfs.MaxEntries
)

// Dockerfile is one with all that it is built with.
type Dockerfile struct {
	// Name is for errors.
	Name, Text string
	Context    Context
	Args       map[string]string
	// Target is the stage to build, or empty for the last.
	Target string
}

// platformArgs are there for any Dockerfile to declare.
var platformArgs = []string{
	"BUILDPLATFORM=linux/amd64", "BUILDOS=linux", "BUILDARCH=amd64", "BUILDVARIANT=",
	"TARGETPLATFORM=linux/amd64", "TARGETOS=linux", "TARGETARCH=amd64", "TARGETVARIANT=",
}

// recipe is a Dockerfile that is being followed.
type recipe struct {
	*Dockerfile
	*build
	stages []instructions.Stage
	target int
	escape rune
	// global has the ARG variables from before the first FROM.
	global []string
	// built has the stages by their numbers, and the images that --from names.
	built   map[string]*stage
	held    int
	context *rootfs.Node
}

func (d *Dockerfile) at(location []parser.Range) string {
	if len(location) == 0 {
		return d.Name
	}
	return fmt.Sprintf("%s:%d", d.Name, max(location[0].Start.Line, 1))
}

func (d *Dockerfile) parse() (*recipe, error) {
	if len(d.Text) > maxDockerfile {
		return nil, mistakef("%s is longer than the limit of 1 MiB (move its text to files in the context)", d.Name)
	}
	r := &recipe{Dockerfile: d, global: platformArgs, built: map[string]*stage{}}
	var early []instructions.ArgCommand
	parsed, err := parser.Parse(strings.NewReader(d.Text))
	if err == nil {
		r.escape = parsed.EscapeToken
		r.stages, early, err = instructions.Parse(parsed.AST, nil)
	}
	if located, ok := errors.AsType[*parser.LocationError](err); ok && len(located.Locations) > 0 {
		return nil, explain(d.at(located.Locations[0]), mistakef("%s", printable(located.Error())))
	} else if err != nil {
		return nil, explain(d.Name, mistakef("%s", printable(err.Error())))
	} else if len(r.stages) == 0 || len(parsed.AST.Children) > maxInstructions {
		return nil, mistakef("%s must have a FROM, and at most %d instructions (begin it with FROM base, for one)", d.Name, maxInstructions)
	}
	for _, arg := range early {
		if r.global, err = r.declare(r.global, r.global, arg.Args); err != nil {
			return nil, explain(d.at(arg.Location()), Mistake{err})
		}
	}
	if r.target = len(r.stages) - 1; d.Target != "" {
		var found bool
		if r.target, found = instructions.HasStage(r.stages, d.Target); !found {
			return nil, mistakef("%s has no stage %.100q (name one with FROM IMAGE AS NAME)", d.Name, d.Target)
		}
	}
	return r, nil
}

// replaceAll starts a substitution that can put its text at each byte of a variable.
var replaceAll = regexp.MustCompile(`\$\{([^{}/:]*):?//`)

func (r *recipe) expander(env []string, raw bool) instructions.SingleWordExpander {
	lex, variables := shell.NewLex(r.escape), shell.EnvsFromSlice(env)
	lex.SkipProcessQuotes = raw
	return func(word string) (string, error) {
		// Each ENV can double a value, so this is known before it is made.
		longest := 0
		for _, variable := range env {
			if name, value, _ := strings.Cut(variable, "="); strings.Contains(word, name) {
				longest = max(longest, len(value))
			}
		}
		most := float64(len(word) + strings.Count(word, "$")*longest)
		for _, match := range replaceAll.FindAllStringSubmatch(word, -1) {
			value, _ := variables.Get(match[1])
			most *= float64(len(value) + 1)
		}
		if most > 64*maxDockerfile {
			return "", errors.New("its variables are too long")
		}
		expanded, _, err := lex.ProcessWord(word, variables)
		if len(expanded) > maxDockerfile {
			return "", errors.New("its variables are too long")
		}
		return expanded, err
	}
}

// declare adds an ARG's variables to args. Its defaults see those of env.
func (r *recipe) declare(args, env []string, declared []instructions.KeyValuePairOptional) (_ []string, err error) {
	for _, arg := range declared {
		value, given := r.Args[arg.Key]
		if !given && arg.Value != nil {
			if value, err = r.expander(env, false)(*arg.Value); err != nil {
				return nil, err
			}
		} else if !given {
			if value, given = shell.EnvsFromSlice(r.global).Get(arg.Key); !given {
				continue
			}
		}
		args, env = image.SetVariable(args, arg.Key+"="+value), image.SetVariable(env, arg.Key+"="+value)
	}
	return args, nil
}

func (b *build) dockerfile(d *Dockerfile) (*stage, error) {
	r, err := d.parse()
	if err != nil {
		return nil, err
	}
	r.build = b
	return r.stage(r.target)
}

// source returns what FROM or --from names: one of the stages before this one, or an image.
func (r *recipe) source(name string, before int) (*stage, error) {
	if i, found := instructions.HasStage(r.stages[:before], name); found && name != "" {
		return r.stage(i)
	} else if i, err := strconv.Atoi(name); err == nil {
		if i < 0 || i >= before {
			return nil, mistakef("there is no stage %d before this one (they count from 0)", i)
		}
		return r.stage(i)
	} else if r.built[name] != nil {
		return r.built[name], nil
	}
	s, err := r.from(name)
	if err != nil {
		return nil, err
	}
	return s, r.hold(name, s)
}

// hold bounds the memory that the stages take together.
func (r *recipe) hold(name string, s *stage) error {
	_, entries := s.tree.Weigh()
	if r.built[name], r.held = s, r.held+entries; r.held > maxHeld {
		return mistakef("the stages have more than %d files in all (use fewer stages)", maxHeld)
	}
	return nil
}

// stage builds one, and those that it needs, once.
func (r *recipe) stage(number int) (*stage, error) {
	if s := r.built[strconv.Itoa(number)]; s != nil {
		return s, nil
	}
	written, expand := r.stages[number], r.expander(r.global, false)
	name, nameErr := expand(written.BaseName)
	platform, err := expand(written.Platform)
	if err = cmp.Or(nameErr, err); err != nil {
		return nil, explain(r.at(written.Location), Mistake{err})
	} else if platform != "" && platform != "amd64" && !strings.HasPrefix(platform, "linux/amd64") && platform != "linux/x86_64" {
		return nil, explain(r.at(written.Location), mistakef("the lab's machines are linux/amd64, not %.40q (remove --platform)", platform))
	}
	r.logf("FROM %s", name)
	parent, err := r.source(name, number)
	if err != nil {
		return nil, explain(r.at(written.Location), err)
	}
	s, hasCmd := parent.child(), false
	for _, command := range written.Commands {
		r.logf("%s", summary(command))
		if err := r.follow(s, number, command, &hasCmd); err != nil {
			return nil, explain(r.at(command.Location()), err)
		}
	}
	return s, r.hold(strconv.Itoa(number), s)
}

func summary(command instructions.Command) string {
	text := command.Name()
	if written, ok := command.(fmt.Stringer); ok {
		text = written.String()
	}
	return fmt.Sprintf("%.200s", strings.Join(strings.Fields(text), " "))
}

func (r *recipe) follow(s *stage, number int, command instructions.Command, hasCmd *bool) (err error) {
	env := s.variables()
	if r.ctx.Err() != nil {
		return r.ctx.Err()
	}
	if len(strings.Join(env, "")) > maxConfig {
		return mistakef("the variables are too long for a program to be given (shorten them)")
	}
	if c, ok := command.(*instructions.ArgCommand); ok {
		s.args, err = r.declare(s.args, env, c.Args)
		return asMistake(err)
	}
	if c, ok := command.(instructions.SupportsSingleWordExpansion); ok {
		err = c.Expand(r.expander(env, false))
	}
	if c, ok := command.(instructions.SupportsSingleWordExpansionRaw); ok && err == nil {
		err = c.ExpandRaw(r.expander(env, true))
	}
	if err != nil {
		return Mistake{err}
	}
	switch c := command.(type) {
	case *instructions.RunCommand:
		return r.runCommand(s, number, c)
	case *instructions.CopyCommand:
		return r.copy(s, number, copying{SourcesAndDest: c.SourcesAndDest, from: c.From, chown: c.Chown, chmod: c.Chmod, exclude: c.ExcludePatterns, parents: c.Parents})
	case *instructions.AddCommand:
		return r.copy(s, number, copying{SourcesAndDest: c.SourcesAndDest, chown: c.Chown, chmod: c.Chmod, exclude: c.ExcludePatterns, add: true, unpack: c.Unpack == nil || *c.Unpack})
	case *instructions.CmdCommand:
		s.config.Cmd, *hasCmd = s.line(c.ShellDependantCmdLine), true
	case *instructions.EntrypointCommand:
		// Arguments that were meant for the parent's would be wrong for this one.
		if s.config.Entrypoint = s.line(c.ShellDependantCmdLine); !*hasCmd {
			s.config.Cmd = nil
		}
	case *instructions.OnbuildCommand:
		r.logf("  warning: ONBUILD is never run")
	default:
		return asMistake(s.configure(command, r.expander(env, false)))
	}
	return nil
}

func asMistake(err error) error {
	if err == nil {
		return nil
	}
	return Mistake{err}
}

// configure passes over LABEL, MAINTAINER and STOPSIGNAL, which mean nothing to a machine.
func (s *stage) configure(command instructions.Command, expand instructions.SingleWordExpander) error {
	switch c := command.(type) {
	case *instructions.EnvCommand:
		for _, pair := range c.Env {
			s.config.Env = image.SetVariable(s.config.Env, pair.String())
		}
	case *instructions.UserCommand:
		s.config.User = c.User
	case *instructions.ShellCommand:
		s.config.Shell = c.Shell
	case *instructions.WorkdirCommand:
		s.config.Workdir = path.Clean(s.absolute(c.Path))
		who, _ := findOwner(s.tree, s.config.User, false) // the user may be added later
		return s.mkdir(s.config.Workdir, who)
	case *instructions.VolumeCommand:
		for _, volume := range c.Volumes {
			_ = s.mkdir(s.absolute(volume), owner{}) // a volume may stand for a file
		}
	case *instructions.ExposeCommand:
		ports := map[string]bool{}
		for _, port := range s.config.Ports {
			ports[port] = true
		}
		for _, word := range c.Ports {
			expanded, err := expand(word)
			if err != nil {
				return err
			}
			for port := range strings.FieldsSeq(expanded) {
				number, protocol, _ := strings.Cut(port, "/")
				ports[number+"/"+cmp.Or(strings.ToLower(protocol), "tcp")] = true
			}
		}
		s.config.Ports = slices.Sorted(maps.Keys(ports))
	case *instructions.HealthCheckCommand:
		h := c.Health
		s.config.Healthcheck = &image.Healthcheck{Test: h.Test, Interval: h.Interval.Seconds(), Timeout: h.Timeout.Seconds(), StartPeriod: h.StartPeriod.Seconds(), Retries: h.Retries}
	}
	return nil
}

// line returns the arguments of a command in either of its forms.
func (s *stage) line(c instructions.ShellDependantCmdLine) []string {
	if !c.PrependShell {
		return c.CmdLine
	} else if len(s.config.Shell) == 0 {
		return []string{"/bin/sh", "-c", strings.Join(c.CmdLine, " ")}
	}
	return append(slices.Clone(s.config.Shell), strings.Join(c.CmdLine, " "))
}

// scriptFile holds a here-document that names its own interpreter.
const scriptFile = "/.script"

func (r *recipe) runCommand(s *stage, number int, c *instructions.RunCommand) error {
	if instructions.GetNetwork(c) == instructions.NetworkHost || len(instructions.GetDevices(c)) > 0 {
		return mistakef("a step cannot have the host's network or devices (remove the option, and allow the hosts that it needs)")
	}
	run := step{User: s.config.User, Offline: instructions.GetNetwork(c) == instructions.NetworkNone}
	line := c.ShellDependantCmdLine
	if text := strings.Join(line.CmdLine, " "); len(c.Files) == 1 && parser.MustParseHeredoc(text) != nil {
		script := c.Files[0].Data
		if c.Files[0].Chomp {
			script = parser.ChompHeredocContent(script)
		}
		if line.CmdLine = []string{script}; strings.HasPrefix(script, "#!") {
			line.CmdLine = []string{scriptFile}
			if err := run.mount(scriptFile, rootfs.File(0o755, script)); err != nil {
				return err
			}
		}
	} else if len(c.Files) > 0 {
		for _, file := range c.Files {
			text += "\n" + file.Data + file.Name
		}
		line.CmdLine = []string{text}
	}
	if run.Args = s.line(line); len(run.Args) == 0 {
		return mistakef("RUN has no command (give one)")
	}
	for _, m := range instructions.GetMounts(c) {
		node, err := r.mounted(m, number)
		if err == nil && node != nil {
			err = run.mount(path.Clean(s.absolute(m.Target)), node)
		}
		if err != nil {
			return err
		}
	}
	return r.run(s, run)
}

// mounted returns nil for a mount that the step can do without.
func (r *recipe) mounted(m *instructions.Mount, number int) (*rootfs.Node, error) {
	switch {
	case m.Type == instructions.MountTypeSecret || m.Type == instructions.MountTypeSSH:
		if m.Required {
			return nil, mistakef("no secret enters a build's machine (allow the host with a secret, which the gateway then adds)")
		}
		r.logf("  warning: no secret enters a build's machine, so the mount is left out")
		return nil, nil
	case m.Type == instructions.MountTypeBind || m.From != "":
		tree, err := r.tree(m.From, number)
		if err != nil {
			return nil, err
		} else if node := tree.Stat(m.Source); node != nil {
			return node, nil
		}
		return nil, mistakef("there is no %.200q to mount (check the context and its .dockerignore)", m.Source)
	}
	// A cache starts empty each time, and is open to whichever user the step has.
	folder := rootfs.Folder()
	folder.Mode |= 0o777
	return folder, nil
}

// tree returns the files of a stage or an image, or for no name those of the context.
func (r *recipe) tree(from string, number int) (_ *rootfs.Node, err error) {
	if from != "" {
		s, err := r.source(from, number)
		if err != nil {
			return nil, err
		}
		return s.tree, nil
	}
	if r.context == nil {
		r.context, err = r.readContext(r.Context)
	}
	return r.context, err
}
