package run

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"amberlab/envd/client"
	"amberlab/lab/agents"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/scenarios"
)

// storedContext is the content of evidence.ContextFile. Each handover says how
// many of the messages are its own.
type storedContext struct {
	Format   int              `json:"format"`
	Model    *scenarios.Model `json:"model"`
	Messages agents.Context   `json:"messages"`
}

// chooseAgent puts the model or the person of the options in place of the scenario's agent.
func (s *supervisor) chooseAgent() error {
	if s.Person != nil || s.Session != nil || s.Driver != nil {
		attended := *s.Scenario
		attended.Checkpoints = attended.Checkpoints && s.Driver == nil || s.Session != nil
		attended.AgentName, attended.Agent, attended.Expect = "", scenarios.Agent{}, nil
		s.Scenario = &attended
		return nil
	}
	if s.Model == "" && s.ModelURL != "" {
		return Refusal{errors.New("a model's URL is given, and no model (add --model openai/NAME or --model anthropic/NAME)")}
	} else if s.Model == "" {
		return nil
	}
	chosen, err := s.Scenario.WithModel(s.Model, s.ModelURL)
	if err != nil {
		return ScenarioError{err}
	}
	s.Scenario = chosen
	return nil
}

// dialModel readies the agent, if it is a model, to go on from a conversation.
func (s *supervisor) dialModel(from agents.Context) error {
	model := s.Scenario.Agent.Model
	if model == nil {
		return nil
	}
	key, err := s.plan.HostKey(model.Secret)
	if err != nil {
		return Refusal{fmt.Errorf("read the key of the model %s: %w", model.Name, err)}
	}
	own := s.Scenario.AllMachines()[0]
	if own.Image != nil {
		model = new(*model)
		model.Workdir = own.Dir()
	}
	asker, err := agents.Dial(model, key)
	if err != nil {
		return Refusal{err}
	}
	s.loop = &agents.Loop{
		Model: model, Client: asker, Stage: stage{s}, Task: s.Scenario.Task, Home: own.Home(),
		Context: from, Excused: s.Parent != nil && s.Parent.Release != nil, Prompts: s.desk.prompts,
	}
	return nil
}

// inheritAgent gives a child the agent that its parent really had, and that one's context.
func (s *supervisor) inheritAgent() error {
	run, l := s.Parent.Run, s.lineage
	s.Time = cmp.Or(s.Time, l.Time)
	switch hadModel := l.Agent == agentModel || s.Scenario.Agent.Model != nil; {
	case s.Session != nil, s.Driver != nil:
		return s.chooseAgent()
	case l.Agent == agentPerson:
		return Refusal{fmt.Errorf("run %s was a person's shell, whose terminal is gone (use `amberlab replay shell` to look inside it)", run.ID())}
	case s.Model != "" && (!hadModel || l.Next.Phase == event.PhaseScore):
		return Refusal{fmt.Errorf("run %s has no conversation for a model to go on with (leave out --model)", run.ID())}
	case !hadModel || l.Next.Phase == event.PhaseScore:
		s.Scenario.Agent.Model = nil
		return s.chooseAgent()
	}
	var stored storedContext
	if err := evidence.ReadJSON(run.Path(evidence.ContextFile), evidence.Format, &stored); err != nil {
		return run.Explain(err)
	} else if stored.Model == nil || l.Messages < 0 || l.Messages > len(stored.Messages) {
		return fmt.Errorf("read %s: it does not hold the conversation of that moment", run.Path(evidence.ContextFile))
	}
	manifest, err := run.Manifest()
	if err != nil {
		return err
	}
	own := manifest.Key == s.key.Public()
	if !own && s.Model == "" {
		return Refusal{fmt.Errorf("run %s was not sealed by this lab, so it may not choose a server or one of this host's keys (name the model with --model)", run.ID())}
	}
	s.Scenario.Agent = scenarios.Agent{Model: stored.Model}
	if err := s.chooseAgent(); err != nil {
		return err
	}
	from := stored.Messages[:l.Messages]
	if was, is := stored.Model, s.Scenario.Agent.Model; !own || was.Provider != is.Provider || was.Name != is.Name {
		from = from.Portable()
	}
	return s.dialModel(from)
}

// handOverAgent says in a handover what the scenario's file may not.
func (s *supervisor) handOverAgent(h *handover) error {
	h.Driven = s.handOverDriven()
	if h.Time = s.Time; s.next.Phase == event.PhaseScore {
		return nil
	} else if s.Person != nil || s.Session != nil {
		h.Agent = agentPerson
	}
	if s.loop == nil {
		return nil
	}
	h.Agent, h.Messages = agentModel, len(s.loop.Context)
	return evidence.WriteJSON(s.folder.Path(evidence.ContextFile), storedContext{evidence.Format, s.loop.Model, s.loop.Context})
}

// stage is the run, as a model's loop sees it.
type stage struct{ *supervisor }

func (s stage) Record(events ...event.Event) error { return s.say(events...) }

func (s stage) NextStep() int { return s.next.Step }

func (s stage) Rest() error { return s.afterStep(s.next.Step - 1) }

func (s stage) Settle() error {
	if err := s.wake(); err != nil {
		return err
	}
	return s.sync()
}

func (s stage) Run(job agents.Job, limit time.Duration) (*agents.Output, error) {
	number := s.next.Step
	about := event.Event{Phase: event.PhaseAgent, Step: number, Command: job.Name}
	result, err := s.stepBy(about, limit, func(command client.Command) (client.Result, error) {
		// The task is in the prompt, and would leave no room for a call's arguments.
		command.Args, command.Env = job.Args, slices.Concat(s.inForce.Env, job.Env)
		return s.guest.Envd.Exec(s.running, s.inContainer(command))
	})
	if s.next.Step == number {
		return nil, err // it was not followed to its end, which a child can still do
	}
	output := &agents.Output{Exit: result.Exit, TimedOut: result.TimedOut}
	s.recorder.with(func(r *evidence.Result) { output.Stdout, output.Stderr = r.LastStep().Stdout, r.LastStep().Stderr })
	return output, err
}
