package timeline

// recentSize is how many entries a recent is sure to keep.
const recentSize = 1 << 14

// recent is a map that forgets what has gone longest unused.
type recent[K comparable, V any] struct{ young, old map[K]*V }

func (r *recent[K, V]) get(key K) *V {
	value := r.young[key]
	if value == nil {
		if value = r.old[key]; value != nil {
			r.put(key, value)
		}
	}
	return value
}

func (r *recent[K, V]) put(key K, value *V) {
	if r.young == nil || len(r.young) >= recentSize {
		r.young, r.old = map[K]*V{}, r.young
	}
	r.young[key] = value
}

func (r *recent[K, V]) forget(key K) {
	delete(r.young, key)
	delete(r.old, key)
}
