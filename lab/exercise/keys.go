package exercise

import (
	"errors"
	"slices"
	"time"

	"amberlab/lab/home"
	"amberlab/lab/keys"
)

// NewKey makes a key for the lead or for a player, which ends when the exercise does.
func (r *Record) NewKey(h home.Home, name string) (HandedKey, error) {
	if r.Outcome != OutcomeRunning || !time.Now().Before(r.Ends) {
		return HandedKey{}, untimelyf("the exercise %s is not under way, so a key would be of no use", r.ID)
	}
	return r.newKey(h, name)
}

func (r *Record) newKey(h home.Home, name string) (HandedKey, error) {
	wanted := keys.Key{Name: name, Role: keys.Operator, Exercise: r.ID, Expires: r.Ends}
	if i := slices.IndexFunc(r.Teams, func(t Team) bool { return slices.Contains(t.Players, name) }); i >= 0 {
		wanted.Role, wanted.Team = keys.Player, r.Teams[i].Name
	} else if name != r.Lead {
		return HandedKey{}, mistakef("%q is neither the lead nor a player of %s (give a name from its file)", name, r.ID)
	}
	_, secret, err := keys.Of(h).Create(wanted)
	return HandedKey{Name: name, Role: string(wanted.Role), Team: wanted.Team, Key: secret}, err
}

// revokeKeys ends those of an exercise's keys that have not expired.
func revokeKeys(h home.Home, id string) error {
	all, err := keys.Of(h).List()
	for _, k := range all {
		if k.Exercise == id && k.Usable() == nil {
			_, failed := keys.Of(h).Revoke(k.ID)
			err = errors.Join(err, failed)
		}
	}
	return err
}
