//go:build linux

package fleet

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"amberlab/lab/campaign"
	"amberlab/lab/campaign/store"
	"amberlab/lab/home"
	"amberlab/lab/image"
	"amberlab/replay/evidence"
	"amberlab/scenarios"
)

// maxPlan is enough for several scenarios whose files are as large as they may be.
const maxPlan = 1 << 30

// planRef names a plan by its hash, so that the store alone cannot change what runs.
type planRef struct{ Name, ID, Hash string }

func recordKey(name string) string       { return "campaigns/" + name + "/campaign.json" }
func attemptsKey(name, id string) string { return "campaigns/" + name + "/" + id + "/attempts/" }
func (r planRef) key() string {
	return "campaigns/" + r.Name + "/" + r.ID + "/plans/" + r.Hash + ".json"
}

// plan is all that a worker needs to make the runs that a campaign had left.
type plan struct {
	campaign.Record
	Made     time.Time         `json:"made"`
	Settings campaign.Settings `json:"settings"`
	Sources  []source          `json:"scenarios"`
	Cells    []plannedCell     `json:"cells"`
	// Images are those that were sent, by the names that the scenarios use.
	Images map[string]*image.Custom `json:"images,omitempty"`
	// Jobs has a cell's index and a repeat for each.
	Jobs [][2]int `json:"jobs"`

	cells []*campaign.Cell
}

type source struct {
	File  string            `json:"file"`
	Text  []byte            `json:"text"`
	Named map[string][]byte `json:"named,omitempty"`
}

type plannedCell struct {
	Source int    `json:"scenario"`
	Agent  string `json:"agent"`
	Digest string `json:"digest"`
	// Own is the name of the scenario's agent, unless Model takes its place.
	Own   string           `json:"own,omitempty"`
	Model *scenarios.Model `json:"model,omitempty"`
}

func hashOf(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

func newPlan(record campaign.Record, f *campaign.File, jobs []campaign.Job) *plan {
	p := &plan{Record: record, Made: time.Now().UTC(), Settings: f.Settings}
	cells := map[*campaign.Cell]int{}
	for i, cell := range f.Cells {
		s := cell.Scenario
		if i == 0 || s.Name != f.Cells[i-1].Scenario.Name {
			p.Sources = append(p.Sources, source{s.File, s.Source, s.Named})
		}
		planned := plannedCell{Source: len(p.Sources) - 1, Agent: cell.Agent, Digest: cell.Digest, Own: s.AgentName}
		if s.AgentName == "" {
			planned.Model = s.Agent.Model
		}
		p.Cells, cells[cell] = append(p.Cells, planned), i
	}
	for _, job := range jobs {
		p.Jobs = append(p.Jobs, [2]int{cells[job.Cell], job.Repeat})
	}
	return p
}

func (p *plan) send(ctx context.Context, b *store.Bucket) (planRef, error) {
	data, err := json.Marshal(p)
	if err != nil {
		return planRef{}, err
	}
	ref := planRef{p.Name, p.ID, hashOf(data)}
	return ref, b.Write(ctx, ref.key(), data)
}

// refusal marks a plan that this worker could never make.
type refusal struct{ error }

func fetchPlan(ctx context.Context, b *store.Bucket, h home.Home, ref planRef) (*plan, error) {
	data, err := b.Read(ctx, ref.key(), maxPlan)
	if err != nil {
		return nil, err
	} else if hashOf(data) != ref.Hash {
		return nil, refusal{fmt.Errorf("%s/%s has been changed (find out who can write there)", b.URL, ref.key())}
	}
	p := &plan{}
	if err := store.Decode(data, p); err != nil {
		return nil, refusal{fmt.Errorf("read the plan: %w", err)}
	}
	var all []*scenarios.Scenario
	for _, source := range p.Sources {
		s, err := source.parse(ctx, h)
		if err != nil {
			return nil, err
		}
		all = append(all, s)
	}
	for _, cell := range p.Cells {
		s, err := all[cell.Source].WithAgent(cell.Own)
		if err != nil {
			return nil, refusal{err}
		} else if cell.Model != nil {
			s = s.DrivenBy(cell.Model)
		}
		p.cells = append(p.cells, &campaign.Cell{Scenario: s, Agent: cell.Agent, Digest: cell.Digest})
	}
	return p, nil
}

func (s source) parse(ctx context.Context, h home.Home) (*scenarios.Scenario, error) {
	work, err := h.NewScratch(ctx, "plan")
	if err != nil {
		return nil, err
	}
	defer work.Close()
	folder := evidence.Folder(work.Dir)
	if err := folder.SaveFiles(s.Named); err != nil {
		return nil, err
	}
	scenario, err := scenarios.ParseBeside(s.File, s.Text, folder.Path(evidence.FilesDir))
	if err != nil {
		return nil, refusal{errors.Join(err, errors.New("(give every host the same version of amberlab)"))}
	}
	return scenario, nil
}

func (p *plan) job(i int) campaign.Job {
	return campaign.Job{Cell: p.cells[p.Jobs[i][0]], Repeat: p.Jobs[i][1]}
}
