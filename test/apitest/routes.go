//go:build linux

package apitest

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/api/e2b"
)

// CheckRoutes sends every route of the API each credential but the right one. box and
// sibling belong to the client's tenant, and foreign to the tenant of otherKey.
func CheckRoutes(t *testing.T, client Client, otherKey string, box, sibling, foreign Sandbox) {
	t.Helper()
	client = client.Kept()
	// patiently waits out the limit on failed logins, whose 429 would prove nothing.
	patiently := func(label, line, body string, headers ...string) Answer {
		for {
			if answer := client.Send(t, label, line, body, headers...); answer.Status != http.StatusTooManyRequests {
				return answer
			}
			time.Sleep(100 * time.Millisecond)
		}
	}
	everywhere := func(secret string) []string {
		return []string{"X-API-Key: " + secret, "X-Access-Token: " + secret, "E2b-Traffic-Access-Token: " + secret}
	}
	for _, route := range e2b.Routes() {
		line := route.Pattern
		if !strings.Contains(line, " ") {
			line = "POST " + line + "anything"
		}
		label, refusal, wrong := "api", []int{401}, []string{"", "e2b_" + strings.Repeat("0", 40), box.AccessToken}
		switch route.Needs {
		case e2b.AccessToken:
			// Another sandbox's token may also be told that there is no such sandbox.
			label, refusal, wrong = fmt.Sprintf("%d-%s", e2b.AgentPort, box.ID), []int{401, 502}, []string{"", otherKey, box.TrafficToken, foreign.AccessToken}
		case e2b.TrafficToken:
			label, refusal, wrong = "8000-"+box.ID, []int{403}, []string{"", client.Key, sibling.AccessToken, sibling.TrafficToken, foreign.TrafficToken}
		}
		about := func(id string) string { return strings.ReplaceAll(line, "{id}", id) }
		for i, secret := range wrong {
			if answer := patiently(label, about(box.ID), "{}", everywhere(secret)...); !slices.Contains(refusal, answer.Status) {
				t.Errorf("%s with wrong credential %d: %v", line, i, answer.Want(refusal[0]))
			}
		}
		if route.Needs != e2b.APIKey || strings.HasPrefix(line, "POST") && !strings.Contains(line, "{id}") {
			continue
		}
		// To another tenant, a sandbox is exactly like one that never was.
		body, absent := "{}", box.ID[:len(box.ID)-8]+"00000000"
		if strings.HasSuffix(line, "/timeout") {
			body = `{"timeout": 1}`
		}
		got, want := patiently(label, about(box.ID), body, everywhere(otherKey)...), patiently(label, about(absent), body, everywhere(otherKey)...)
		if got.Status != want.Status || strings.ReplaceAll(got.Body, box.ID, absent) != want.Body ||
			strings.Contains(line, "{id}") && got.Status < http.StatusBadRequest || strings.Contains(want.Body, box.ID) {
			t.Errorf("%s tells another tenant of the sandbox: %d %s, against %d %s", line, got.Status, got.Body, want.Status, want.Body)
		}
	}
}
