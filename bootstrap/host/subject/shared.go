//go:build linux

package subject

import (
	"context"
	"reflect"
	"sync"
)

type sharedKey struct{}

// WithShared returns a context under which calls of Observe share their work.
// Nothing may change the host while it is in use.
func WithShared(ctx context.Context) context.Context {
	return context.WithValue(ctx, sharedKey{}, new(sync.Map))
}

// Shared calls observe once for each key and type under a context from
// WithShared, and every time under any other.
func Shared[T any](ctx context.Context, key string, observe func() T) T {
	results, ok := ctx.Value(sharedKey{}).(*sync.Map)
	if !ok {
		return observe()
	}
	once, _ := results.LoadOrStore([2]any{key, reflect.TypeFor[T]()}, sync.OnceValue(observe))
	return once.(func() T)() //nolint:forcetypeassert // the type is part of the key
}
