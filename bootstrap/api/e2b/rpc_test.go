//go:build linux

package e2b

import (
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// The SDKs give up on a stream that is quiet for 50 s.
func TestAQuietStreamIsKeptAliveUntilItStops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		recorder := httptest.NewRecorder()
		out := &stream{w: recorder}
		out.keepAlive("ping")
		time.Sleep(49 * time.Second)
		out.stop()
		time.Sleep(time.Hour)
		if sent := strings.Count(recorder.Body.String(), "ping"); sent != 2 {
			t.Errorf("%d keepalives were sent", sent)
		}
	})
}
