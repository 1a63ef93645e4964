//go:build linux

package e2b

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/api/guard"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
)

const (
	maxWatchers, maxWatchersPerSandbox = 1024, 64
	// maxUnread bounds the bytes of events that wait for a poll, at eventCost each besides the name.
	maxUnread, eventCost = 256 << 10, 32
	// settleTime lets the events of a change that the client has just made arrive.
	settleTime = 50 * time.Millisecond
	// endedWatcherLife is how long a client has to learn why its watch ended.
	endedWatcherLife = time.Minute
)

type fileEvent struct {
	Name  string `json:"name"`
	Type  string `json:"type"`
	Entry *entry `json:"entry,omitempty"`
}

// eventOf describes the file as it is now, if the client wants that and the file is still there.
func eventOf(ctx context.Context, files wire.Files, request fileRequest, change wire.FileEvent) fileEvent {
	event := fileEvent{Name: string(change.Name), Type: "EVENT_TYPE_" + strings.ToUpper(string(change.Change))}
	if request.WithEntry && change.Change != wire.Removed && change.Change != wire.Renamed {
		if file, err := files.Stat(ctx, path.Join(request.path(), event.Name)); err == nil {
			event.Entry = new(entryOf(file))
		}
	}
	return event
}

func watchDir(c *call, request fileRequest, out *stream) error {
	watch, err := c.files().Watch(c.ctx, request.path(), request.Recursive)
	if err != nil {
		return err
	}
	defer watch.Close()
	out.keepAlive(map[string]empty{"keepalive": {}})
	for err = out.send(map[string]empty{"start": {}}); err == nil; {
		var change wire.FileEvent
		if change, err = watch.Next(); err == nil {
			err = out.send(map[string]fileEvent{"filesystem": eventOf(c.ctx, c.files(), request, change)})
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// watchers serve the clients that poll. They live only in the API's process, and
// end with it or with their sandbox.
type watchers struct {
	quota *guard.Quota

	mu   sync.Mutex
	open map[watcherKey]*watcher
}

// watcherKey includes the sandbox, so a token reaches only its own sandbox's watchers.
type watcherKey struct{ sandbox, id string }

type watcher struct {
	request fileRequest
	files   wire.Files
	close   func()

	mu     sync.Mutex
	unread []wire.FileEvent
	size   int
	err    error
}

func createWatcher(c *call, request fileRequest) (map[string]string, error) {
	release := c.watchers.quota.Take(c.id, 1)
	if release == nil {
		return nil, failf(http.StatusTooManyRequests, "too many watchers: a sandbox may have %d, so stop some", maxWatchersPerSandbox)
	}
	ctx, cancel := context.WithCancel(context.Background())
	detach := context.AfterFunc(c.ctx, cancel)
	watch, err := c.files().Watch(ctx, request.path(), request.Recursive)
	if detach(); err != nil {
		cancel()
		release()
		return nil, err
	}
	all, key := &c.watchers, watcherKey{c.id, rand.Text()}
	w := &watcher{request: request, files: c.files(), close: func() {
		cancel()
		release()
		all.mu.Lock()
		defer all.mu.Unlock()
		delete(all.open, key)
	}}
	all.mu.Lock()
	all.open[key] = w
	all.mu.Unlock()
	go w.collect(watch)
	return map[string]string{"watcherId": key.id}, nil
}

func (w *watcher) collect(watch *wire.Watcher) {
	for w.add(watch.Next()) {
	}
	watch.Close()
	time.AfterFunc(endedWatcherLife, w.close)
}

func (w *watcher) add(change wire.FileEvent, err error) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.size += eventCost + len(change.Name); err == nil && w.size > maxUnread {
		err = failf(http.StatusTooManyRequests, "the watch ended because too many events went unread: poll more often")
	}
	if w.err = err; err == nil {
		w.unread = append(w.unread, change)
	}
	return err == nil
}

// take returns the unread events, or once they have all been read, why there will be no more.
func (w *watcher) take() ([]wire.FileEvent, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	changes := w.unread
	if w.unread, w.size = nil, 0; len(changes) > 0 || errors.Is(w.err, io.EOF) {
		return changes, nil
	}
	return nil, w.err
}

func (c *call) watcher(id string) (*watcher, error) {
	c.watchers.mu.Lock()
	defer c.watchers.mu.Unlock()
	if w := c.watchers.open[watcherKey{c.id, id}]; w != nil {
		return w, nil
	}
	return nil, failf(http.StatusNotFound, "there is no such watcher: it has ended, or the API has restarted, so watch again")
}

func watcherEvents(c *call, request fileRequest) (map[string][]fileEvent, error) {
	w, err := c.watcher(request.Watcher)
	if err != nil {
		return nil, err
	}
	time.Sleep(settleTime)
	changes, err := w.take()
	events := make([]fileEvent, len(changes))
	for i, change := range changes {
		events[i] = eventOf(c.ctx, w.files, w.request, change)
	}
	return map[string][]fileEvent{"events": events}, err
}

func removeWatcher(c *call, request fileRequest) (empty, error) {
	w, err := c.watcher(request.Watcher)
	if err == nil {
		w.close()
	}
	return empty{}, err
}
