//go:build linux

package e2b

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/api/cluster"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
)

const (
	// SilentHeader names the hosts that a list had to leave out.
	SilentHeader = "Sandfleet-Unreachable-Hosts"
	nextHeader   = "X-Next-Token"

	defaultPage, maxPage = 100, 1000
)

// A position orders the items of a list. The ID tells equal times apart.
type position struct {
	micros int64
	id     string
}

func (p position) compare(o position) int {
	return cmp.Or(cmp.Compare(p.micros, o.micros), cmp.Compare(p.id, o.id))
}

// A page selects part of a list.
type page struct {
	limit     int
	ascending bool
	after     *position
}

func parsePage(query url.Values) (page, error) {
	p := page{ascending: query.Get("order") == "asc"}
	var err error
	if p.limit, err = strconv.Atoi(cmp.Or(query.Get("limit"), strconv.Itoa(defaultPage))); err != nil || p.limit < 1 || p.limit > maxPage {
		return p, failf(http.StatusBadRequest, "limit must be a number from 1 to %d", maxPage)
	}
	if !slices.Contains([]string{"", "asc", "desc"}, query.Get("order")) {
		return p, failf(http.StatusBadRequest, "order must be asc or desc")
	}
	if token := query.Get("nextToken"); token != "" {
		micros, id, _ := strings.Cut(token, "_")
		p.after = &position{id: id}
		if p.after.micros, err = strconv.ParseInt(micros, 10, 64); err != nil || id == "" {
			return p, failf(http.StatusBadRequest, "nextToken is not one that this API gave out")
		}
	}
	return p, nil
}

// cut sorts items and returns those of the page, with the headers that go with it.
func cut[T any](c *call, p page, items []T, silent []string, at func(T) position) []T {
	direction := -1
	if p.ascending {
		direction = 1
	}
	items = slices.DeleteFunc(items, func(item T) bool { return p.after != nil && direction*at(item).compare(*p.after) <= 0 })
	slices.SortFunc(items, func(a, b T) int { return direction * at(a).compare(at(b)) })
	if len(items) > p.limit {
		items = items[:p.limit]
		last := at(items[p.limit-1])
		c.w.Header().Set(nextHeader, fmt.Sprintf("%d_%s", last.micros, last.id))
	}
	if len(silent) > 0 {
		c.w.Header().Set(SilentHeader, strings.Join(silent, ", "))
	}
	return items
}

// A filter selects sandboxes.
type filter struct {
	metadata map[string]string
	states   []string
	template string
	since    time.Time
}

func parseFilter(query url.Values) (filter, error) {
	f := filter{template: query.Get("template")}
	// The SDKs escape each key and value, then the pairs, then the whole parameter.
	pairs, err := url.ParseQuery(query.Get("metadata"))
	for key := range pairs {
		name, nameErr := url.PathUnescape(key)
		value, valueErr := url.PathUnescape(pairs.Get(key))
		if f.metadata == nil {
			f.metadata = map[string]string{}
		}
		f.metadata[name], err = value, cmp.Or(err, nameErr, valueErr)
	}
	if err != nil {
		return f, failf(http.StatusBadRequest, "the metadata filter is not valid: %v", err)
	}
	for state := range strings.FieldsFuncSeq(strings.Join(query["state"], ","), func(r rune) bool { return r == ',' }) {
		if f.states = append(f.states, state); state != running && state != paused {
			return f, failf(http.StatusBadRequest, "state must be %s or %s", running, paused)
		}
	}
	if since := query.Get("startedAfter"); since != "" {
		if f.since, err = time.Parse(time.RFC3339, since); err != nil {
			return f, failf(http.StatusBadRequest, "startedAfter must be a time such as 2026-01-31T12:00:00Z")
		}
	}
	return f, nil
}

func (f filter) matches(d description) bool {
	return (f.states == nil || slices.Contains(f.states, d.State)) && (f.template == "" || f.template == d.Template) && !d.Started.Before(f.since)
}

func list(c *call) error {
	p, pageErr := parsePage(c.r.URL.Query())
	f, filterErr := parseFilter(c.r.URL.Query())
	if err := cmp.Or(pageErr, filterErr); err != nil {
		return err
	}
	if f.template != "" {
		f.template = c.profileFor(f.template)
	}
	gathered := c.node.Gather(c.ctx, cluster.Call{Request: control.Request{Op: control.OpList, Auth: c.auth, Labels: f.metadata}})
	found := []description{}
	for _, sandbox := range gathered.Sandboxes() {
		if d := c.describe(sandbox); f.matches(d) {
			found = append(found, d)
		}
	}
	return c.answer(http.StatusOK, cut(c, p, found, gathered.Silent, func(d description) position { return position{d.Started.UnixMicro(), d.ID} }))
}
