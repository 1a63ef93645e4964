package fleet

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

// SummaryInterval is how often a rollout that is still going says where it
// stands. It is Terraform's own interval for "Still creating".
const SummaryInterval = 10 * time.Second

// tracker knows which host is at which step of one resource's rollout.
type tracker struct {
	label string
	total int

	mu           sync.Mutex
	steps        map[string]hostStep // of the hosts being worked on
	done, failed int
	// blockedBy returns the resource that has the pool's turn, while this one waits for it.
	blockedBy func() string
}

type hostStep struct {
	text  string
	since time.Time
}

type trackerKey struct{}

// track logs a summary at every interval until stop is called. Host.log feeds
// the tracker through the returned context.
func (f *Fleet) track(ctx context.Context, label string, hosts int) (_ context.Context, _ *tracker, stop func()) {
	t := &tracker{label: label, total: hosts, steps: map[string]hostStep{}}
	ticker, stopped := time.NewTicker(SummaryInterval), make(chan struct{})
	go func() {
		for {
			select {
			case <-ticker.C:
				f.log(ctx, "", t.summary())
			case <-stopped:
				return
			}
		}
	}()
	return context.WithValue(ctx, trackerKey{}, t), t, func() { ticker.Stop(); close(stopped) }
}

// begin notes a host's step. An empty text says that the host only waits.
func (t *tracker) begin(host, text string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.steps[host] = (hostStep{text, time.Now()}); text == "" {
		delete(t.steps, host)
	}
}

// end returns the step that the host was at.
func (t *tracker) end(host string, err error) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err == nil {
		t.done++
	} else {
		t.failed++
	}
	last := t.steps[host].text
	delete(t.steps, host)
	return last
}

func (t *tracker) block(by func() string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.blockedBy = by
}

// summary is one line, however many hosts there are. The slowest come first.
func (t *tracker) summary() string {
	const mostHosts = 3
	t.mu.Lock()
	defer t.mu.Unlock()
	parts := []string{fmt.Sprintf("%s: %d of %d hosts done", t.label, t.done, t.total)}
	if t.failed > 0 {
		parts[0] += fmt.Sprintf(", %d failed", t.failed)
	}
	busy := slices.Sorted(maps.Keys(t.steps))
	slices.SortStableFunc(busy, func(a, b string) int { return t.steps[a].since.Compare(t.steps[b].since) })
	for _, host := range busy[:min(len(busy), mostHosts)] {
		parts = append(parts, fmt.Sprintf("%s: %s (%s)", host, t.steps[host].text, time.Since(t.steps[host].since).Round(time.Second)))
	}
	if more := len(busy) - mostHosts; more > 0 {
		parts = append(parts, fmt.Sprintf("%d more at work", more))
	}
	switch waiting := t.total - t.done - t.failed - len(busy); {
	case waiting > 0 && t.blockedBy != nil:
		parts = append(parts, fmt.Sprintf("%d waiting for the current batch of %s", waiting, t.blockedBy()))
	case waiting > 0:
		parts = append(parts, fmt.Sprintf("%d waiting for these", waiting))
	}
	return strings.Join(parts, "; ")
}
