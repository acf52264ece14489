// Package campaign runs scenarios × agents or models × repeats.
//
// A campaign's whole state is its Record and its attempts. Which runs are left,
// whether a stop rule has fired and every figure follow from those, so it can be
// cut short at any moment, and is the same on one host and on a fleet.
//
// Running one needs Linux. An attempt's Message may quote a guest.
package campaign

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	"amberlab/scenarios"
)

// Format is the version of all that a campaign stores.
const Format = 1

// The labels that each of a campaign's runs has.
const (
	LabelName    = "campaign"
	LabelID      = "campaign_id"
	LabelAgent   = "campaign_agent"
	LabelKey     = "campaign_run"
	LabelSitting = "campaign_sitting"
)

// Record tells one campaign from others of its name.
type Record struct {
	Format  int       `json:"format"`
	Name    string    `json:"name"`
	ID      string    `json:"id"`
	Started time.Time `json:"started"`
	// Sitting goes up when an operator says to go on. Stop rules and retries count
	// only the attempts of the present one.
	Sitting int `json:"sitting"`
}

// Opening says how to take up a campaign that has been run before.
type Opening struct {
	// Fresh leaves the earlier one, and Continue begins its next sitting.
	Fresh, Continue bool
}

// Open returns the record to go on with, given the last one of that name or nil.
func (o Opening) Open(name string, last *Record) Record {
	if last == nil || o.Fresh {
		now := time.Now().UTC()
		return Record{Format, name, now.Format(stampLayout) + "-" + strings.ToLower(rand.Text()[:4]), now, 1}
	}
	record := *last
	if o.Continue {
		record.Sitting++
	}
	return record
}

// stampLayout is how the ids of runs begin, too.
const stampLayout = "20060102-150405"

// Cell is one scenario with one agent or model.
type Cell struct {
	// Scenario has that agent chosen.
	Scenario *scenarios.Scenario
	Agent    string
	// Digest covers all in the files that can change a run, so that an edited
	// scenario is never counted with its earlier self.
	Digest string
}

func (f *File) newCell(s *scenarios.Scenario, agent string) *Cell {
	data, _ := json.Marshal([]any{s.Source, s.Named, s.AgentName, s.Agent.Model, agent, f.Observe, f.Time}) // only of plain values
	sum := sha256.Sum256(data)
	return &Cell{s, agent, hex.EncodeToString(sum[:6])}
}

// Job is one planned run.
type Job struct {
	*Cell
	Repeat int
}

// Key names the job among its campaign's.
func (j Job) Key() string { return fmt.Sprintf("%s-%d", j.Digest, j.Repeat) }

// Jobs returns the planned runs. Every cell has its first before any has its
// second, so a campaign that is cut short is still balanced.
func (f *File) Jobs() []Job {
	jobs := make([]Job, 0, f.Repeats*len(f.Cells))
	for repeat := range f.Repeats {
		for _, cell := range f.Cells {
			jobs = append(jobs, Job{cell, repeat + 1})
		}
	}
	return jobs
}

// Settings are what a file says of every run.
type Settings struct {
	Labels  map[string]string `json:"labels,omitempty"`
	VMM     string            `json:"vmm,omitempty"`
	Observe bool              `json:"observe,omitempty"`
	// Time, unless 0, replaces each scenario's time limit for the agent.
	Time    time.Duration `json:"time_ns,omitempty"`
	Retries int           `json:"retries"`
	Stop    Stop          `json:"stop"`
}

// labels returns those of a job's runs.
func (s Settings) labels(r Record, j Job) map[string]string {
	labels := map[string]string{}
	maps.Copy(labels, s.Labels)
	maps.Copy(labels, map[string]string{LabelName: r.Name, LabelID: r.ID, LabelAgent: j.Agent, LabelKey: j.Key(), LabelSitting: strconv.Itoa(r.Sitting)})
	return labels
}
