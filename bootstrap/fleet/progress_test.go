package fleet

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/transport"
)

func TestSummariesSayWhatWaitsForWhat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		var summaries []string
		f := New(nil, nil, func(_ context.Context, host, message string) {
			mu.Lock()
			defer mu.Unlock()
			if host == "" {
				summaries = append(summaries, message)
			}
		})
		pool := Pool{BatchPercent: 100, Hosts: map[string]Member{"a": {Endpoint: transport.Endpoint{Address: "a"}}, "b": {Endpoint: transport.Endpoint{Address: "b"}}}}
		ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second)
		defer cancel()
		stuck := func(label string) Outcome {
			return f.roll(ctx, pool, pool.Names(), task{label: label,
				needed: func(context.Context, *Host) (bool, error) { return true, nil },
				apply: func(ctx context.Context, h *Host) error {
					h.log(ctx, "running the proof")
					<-ctx.Done()
					return errors.New("interrupted")
				}})
		}
		first := make(chan Outcome)
		go func() { first <- stuck("runtime") }()
		synctest.Wait()
		stuck("policy")

		if got := (<-first).Failures.String(); !strings.Contains(got, `host "a": running the proof: interrupted`) {
			t.Errorf("a timeout should name the step: %s", got)
		}
		mu.Lock()
		defer mu.Unlock()
		want := []string{
			"policy: 0 of 2 hosts done; 2 waiting for the current batch of runtime",
			"runtime: 0 of 2 hosts done; a: running the proof (10s); 1 waiting for these",
		}
		if slices.Sort(summaries); !slices.Equal(summaries, want) {
			t.Errorf("got %q, want %q", summaries, want)
		}
	})
}
