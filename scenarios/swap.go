package scenarios

import (
	"cmp"
	"slices"
	"strings"

	"amberlab/classifiers/yamlfile"
)

// WithModelAt is WithModel for a model in another kind of file, which is in the
// given folder. It records any fault of the model's in n.
func (s *Scenario) WithModelAt(n *yamlfile.Node, dir string) (*Scenario, error) {
	if strings.TrimSpace(s.Task) == "" {
		return nil, s.Errorf("task", "%s", noTask)
	}
	base := defaultModel()
	if s.Agent.Model != nil {
		base = *s.Agent.Model
	}
	return s.DrivenBy(decodeModel(n, nil, base, &folder{path: dir})), nil
}

// DrivenBy returns a copy whose agent is this very model.
func (s *Scenario) DrivenBy(model *Model) *Scenario {
	return s.with(NamedAgent{Agent: Agent{Model: model}})
}

// WithTemplates returns a copy whose machines have other templates, where names leads from theirs to one.
func (s *Scenario) WithTemplates(names map[string]string) *Scenario {
	swapped := *s
	swapped.Template, swapped.Machines = cmp.Or(names[s.Template], s.Template), slices.Clone(s.Machines)
	for i, m := range s.Machines {
		swapped.Machines[i].Template = cmp.Or(names[m.Template], m.Template)
	}
	return &swapped
}
