package fetch

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"
)

// stallTimeout ends a download that has stopped making progress.
const stallTimeout = 2 * time.Minute

// stallGuard fails a response whose body stalls. As a transport it also covers
// the requests that a library makes for itself, such as for a registry's token.
type stallGuard struct{ inner http.RoundTripper }

func (i stallGuard) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancel(request.Context())
	response, err := i.inner.RoundTrip(request.WithContext(ctx))
	if err != nil {
		cancel()
		return nil, err
	}
	response.Body = &watchedBody{inner: response.Body, host: request.URL.Host, cancel: cancel}
	return response, nil
}

// watchedBody counts only the time spent in Read: a slow consumer is no stall.
type watchedBody struct {
	inner  io.ReadCloser
	host   string
	cancel context.CancelFunc
}

func (b *watchedBody) Read(p []byte) (int, error) {
	stalled := time.AfterFunc(stallTimeout, b.cancel)
	n, err := b.inner.Read(p)
	if !stalled.Stop() {
		err = fmt.Errorf("no data from %s for %s", b.host, stallTimeout)
	}
	return n, err
}

func (b *watchedBody) Close() error {
	defer b.cancel()
	return b.inner.Close()
}
