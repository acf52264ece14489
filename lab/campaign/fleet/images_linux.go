package fleet

import (
	"context"
	"encoding/json"
	"fmt"

	"amberlab/lab/image"
	"amberlab/scenarios"
)

// sendImages has the workers use this host's own templates, where the scenarios name any.
func (c *Conductor) sendImages(ctx context.Context, p *plan) error {
	p.Images = map[string]*image.Custom{}
	for _, cell := range c.File.Cells {
		for _, m := range cell.Scenario.AllMachines() {
			if image.IsBuiltin(m.Template) || p.Images[m.Template] != nil {
				continue
			}
			custom, err := image.FindCustom(c.Home, m.Template)
			if err != nil {
				c.sayOnce(fmt.Sprintf("warning: each worker needs its own template %s, since none can be sent from here: %v", m.Template, err))
				continue
			}
			c.sayOnce("sending the template " + m.Template + ", unless the store has it")
			if err := c.Bucket.SendImage(ctx, c.Home, custom); err != nil {
				return err
			}
			// With a name of its own, it replaces neither a worker's template nor another campaign's.
			content, _ := json.Marshal([]any{custom.RootHash, custom.Config}) // only of plain values
			custom.Name = fmt.Sprintf("%.50s-%.12s", custom.Name, hashOf(content))
			p.Images[m.Template] = custom
		}
	}
	return nil
}

// withImages returns the scenario on the templates that came with the plan, which it fetches if need be.
func (w *Worker) withImages(ctx context.Context, p *plan, s *scenarios.Scenario) (*scenarios.Scenario, error) {
	names := map[string]string{}
	for _, m := range s.AllMachines() {
		if custom := p.Images[m.Template]; custom != nil {
			if err := image.CheckName(custom.Name); err != nil {
				return nil, err
			}
			_, err, _ := w.fetching.Do(custom.Name, func() (any, error) { return nil, w.Bucket.FetchImage(ctx, w.Home, *custom) })
			if names[m.Template] = custom.Name; err != nil {
				return nil, err
			}
		}
	}
	return s.WithTemplates(names), nil
}
