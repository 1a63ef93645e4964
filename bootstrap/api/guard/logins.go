package guard

import (
	"crypto/sha256"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	failureBurst      = 100
	failuresPerSecond = 10
	// remembered bounds the sources and the credentials that Logins keeps.
	remembered = 16384
)

// Logins finds the sources of too many wrong credentials. A credential that has
// worked is never held up: many clients may share a source, such as a load balancer.
type Logins struct {
	mu       sync.Mutex
	failures recent[string, *rate.Limiter]
	worked   recent[[sha256.Size]byte, bool]
	// latest never goes back. A limiter that is given an earlier time counts the difference twice.
	latest time.Time
}

// Blocked says that the source has had too many failures, and that the credential is not known to work.
func (l *Logins) Blocked(source, credential string, now time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	failures := l.failures.get(source)
	return failures != nil && failures.TokensAt(now) < 1 && !l.worked.get(sha256.Sum256([]byte(credential)))
}

// Note records how a check went.
func (l *Logins) Note(source, credential string, worked bool, now time.Time) {
	digest := sha256.Sum256([]byte(credential))
	l.mu.Lock()
	defer l.mu.Unlock()
	if worked || l.worked.get(digest) {
		l.worked.set(digest, worked)
	}
	if worked {
		return
	}
	failures := l.failures.get(source)
	if failures == nil {
		failures = rate.NewLimiter(failuresPerSecond, failureBurst)
	}
	if now.After(l.latest) {
		l.latest = now
	}
	failures.AllowN(l.latest, 1)
	l.failures.set(source, failures)
}

// recent is a map that forgets the older half of its entries when it is full.
type recent[K comparable, V any] struct{ newer, older map[K]V }

func (r *recent[K, V]) get(key K) V {
	if value, ok := r.newer[key]; ok {
		return value
	}
	return r.older[key]
}

func (r *recent[K, V]) set(key K, value V) {
	if r.newer == nil || len(r.newer) >= remembered/2 {
		r.newer, r.older = map[K]V{}, r.newer
	}
	r.newer[key] = value
}
