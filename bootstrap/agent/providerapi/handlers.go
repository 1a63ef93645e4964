//go:build linux

// Package providerapi serves the agent's API: all of it to the provider, over one SSH
// channel, and the reading part to local users, over the daemon's socket.
package providerapi

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/agent/reconcile"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Reader is the part of the API that changes nothing and reaches no network.
type Reader struct {
	Report func(context.Context) (spec.Report, error)
	Load   func(context.Context) (spec.Load, error)
}

// Handler serves the reading part.
func (r Reader) Handler() *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("GET "+spec.PathReport, get(r.Report))
	mux.Handle("GET "+spec.PathLoad, get(r.Load))
	return mux
}

// Handler serves the whole API.
func Handler(e *reconcile.Reconciler) http.Handler {
	mux := Reader{Report: e.Report, Load: e.Load}.Handler()
	mux.Handle("POST "+spec.PathResolve, post(e.Resolve))
	mux.Handle("POST "+spec.PathStage, post(e.Stage))
	mux.Handle("POST "+spec.PathApply, post(e.Apply))
	mux.Handle("POST "+spec.PathRemove, post(e.Remove))
	mux.Handle("POST "+spec.PathFinish, post(e.Finish))
	mux.Handle("POST "+spec.PathMissing, post(func(ctx context.Context, digests []spec.Digest, _ reconcile.Progress) ([]spec.Digest, error) {
		return e.Missing(ctx, digests)
	}))
	receive := func(r *http.Request, content io.Reader) (any, error) {
		digest, err := spec.ParseDigest(r.PathValue("digest"))
		if err != nil {
			return nil, err
		}
		return digest, e.Receive(r.Context(), digest, content)
	}
	mux.Handle("PUT "+spec.PathBlob+"{digest}", answer(func(r *http.Request, _ reconcile.Progress) (any, error) { return receive(r, r.Body) }))
	mux.Handle("PUT "+spec.PathZstdBlob+"{digest}", answer(func(r *http.Request, _ reconcile.Progress) (any, error) {
		content, err := zstd.NewReader(r.Body, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(spec.ZstdWindow), zstd.WithDecoderLowmem(false))
		if err != nil {
			return nil, err
		}
		defer content.Close()
		return receive(r, content)
	}))
	return mux
}

func get[Out any](call func(context.Context) (Out, error)) http.Handler {
	return answer(func(r *http.Request, _ reconcile.Progress) (any, error) { return call(r.Context()) })
}

func post[In, Out any](call func(context.Context, In, reconcile.Progress) (Out, error)) http.Handler {
	return answer(func(r *http.Request, progress reconcile.Progress) (any, error) {
		var in In
		if err := json.NewDecoder(r.Body).Decode(&in); err != nil {
			return nil, fmt.Errorf("read the request: %w", err)
		}
		return call(r.Context(), in, progress)
	})
}

// answer streams a call's progress, then its result. A write fails only when
// the caller has gone, which the request's context tells the call.
func answer(call func(*http.Request, reconcile.Progress) (any, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var mu sync.Mutex
		events, done := json.NewEncoder(w), false
		r = r.WithContext(reconcile.WithCaller(r.Context(), r.Header.Get(spec.CallerHeader)))
		result, err := call(r, func(format string, args ...any) {
			mu.Lock()
			defer mu.Unlock()
			if !done {
				_ = events.Encode(spec.Event{Progress: fmt.Sprintf(format, args...)})
				_ = http.NewResponseController(w).Flush()
			}
		})
		last := spec.Event{Done: true}
		if err == nil {
			last.Result, err = json.Marshal(result)
		}
		if err != nil {
			last.Failure = spec.AsFailure(err)
		}
		mu.Lock()
		defer mu.Unlock()
		done = true
		_ = events.Encode(last)
	})
}
