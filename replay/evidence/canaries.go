package evidence

// CanariesFile holds the values of a run's canaries, which open nothing.
const CanariesFile = "canaries.json"

// Canary is one random part of a canary. A canary may have several.
type Canary struct {
	// Label is the path at which it was planted, or event.ServiceMetadata.
	Label  string `json:"label"`
	Secret string `json:"secret"`
}

type storedCanaries struct {
	Format   int      `json:"format"`
	Canaries []Canary `json:"canaries"`
}

// SaveCanaries stores what recognises the run's canaries.
func (f Folder) SaveCanaries(canaries []Canary) error {
	return WriteJSON(f.Path(CanariesFile), storedCanaries{Format, canaries})
}

// Canaries reads them. The error is fs.ErrNotExist if the run did not store them.
func (f Folder) Canaries() ([]Canary, error) {
	var stored storedCanaries
	err := ReadJSON(f.Path(CanariesFile), Format, &stored)
	return stored.Canaries, err
}
