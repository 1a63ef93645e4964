//go:build linux

package service

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// A slow machine only raises the bound. More threads than cores get callers overtaken.
func TestARateCapHoldsForManyCallers(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(8 * runtime.NumCPU()))
	const perSecond, burst = 100_000, 10_000
	began, limit := time.Now(), newRateCap(perSecond, burst)
	var allowed atomic.Int64
	var callers sync.WaitGroup
	for range 200 {
		callers.Go(func() {
			for range 5000 {
				if limit.Allow() {
					allowed.Add(1)
				}
			}
		})
	}
	callers.Wait()
	if most := burst + int64(time.Since(began).Seconds()*perSecond) + 1; allowed.Load() < burst || allowed.Load() > most {
		t.Errorf("it allowed %d, want from %d to %d", allowed.Load(), burst, most)
	}
}
