package serve

import (
	"slices"
	"sync"
)

// mostRecent is how many other sizes stay compiled.
const mostRecent = 64

// recent holds sizes, the one that was used last at the end.
type recent struct {
	sync.Mutex
	entries []recentEntry
}

type recentEntry struct {
	key  string
	size func() (*Size, error)
}

// get compiles outside the lock, so that a new size holds up no other.
func (r *recent) get(key string, compile func() (*Size, error)) (*Size, error) {
	return r.use(key, compile).size()
}

func (r *recent) use(key string, compile func() (*Size, error)) (entry recentEntry) {
	r.Lock()
	defer r.Unlock()
	i := slices.IndexFunc(r.entries, func(e recentEntry) bool { return e.key == key })
	if i >= 0 {
		entry = r.entries[i]
		r.entries = slices.Delete(r.entries, i, i+1)
	} else {
		entry = recentEntry{key, sync.OnceValues(compile)}
	}
	r.entries = append(r.entries, entry)
	if len(r.entries) > mostRecent {
		r.entries = slices.Delete(r.entries, 0, 1)
	}
	return entry
}
