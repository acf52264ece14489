package run

import (
	"errors"

	"amberlab/lab/home"
	"amberlab/lab/image"
	"amberlab/scenarios"
)

// WithImages returns a scenario as it would run on the home's images, with their
// users and folders. It fails only if the home is known to have no template of some name.
func WithImages(h home.Home, s *scenarios.Scenario) (*scenarios.Scenario, error) {
	var images []*scenarios.Image
	for _, m := range s.AllMachines() {
		var config *image.Config
		if !image.IsBuiltin(m.Template) {
			if custom, err := image.FindCustom(h, m.Template); errors.Is(err, image.ErrUnknown) {
				return nil, ScenarioError{s.Errorf(m.Key("template"), "%w", err)}
			} else if err == nil {
				config = &custom.Config
			}
		}
		images = append(images, config.ForScenario())
	}
	return s.On(images...), nil
}

// followTemplates goes by the machines' own templates, since an image may have
// been built again or removed since they were made.
func (s *supervisor) followTemplates() {
	var images []*scenarios.Image
	for _, m := range s.machines {
		images = append(images, m.template.Config.ForScenario())
	}
	s.Scenario = s.Scenario.On(images...)
	for i, spec := range s.Scenario.AllMachines() {
		s.machines[i].spec = spec
	}
}
