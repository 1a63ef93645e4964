package fetch

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"
)

// trickle sends a byte after each pause.
type trickle []time.Duration

func (pauses trickle) RoundTrip(request *http.Request) (*http.Response, error) {
	body, sender := io.Pipe()
	go func() {
		for _, pause := range pauses {
			select {
			case <-time.After(pause):
				_, _ = io.WriteString(sender, "x")
			case <-request.Context().Done():
			}
		}
		sender.CloseWithError(request.Context().Err())
	}()
	return &http.Response{Body: body}, nil
}

func TestOnlyAStallEndsADownload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const slow = stallTimeout - time.Second
		response, err := stallGuard{trickle{slow, slow, slow, time.Hour}}.RoundTrip(httptest.NewRequest(http.MethodGet, "https://mirror.example.com/file", nil))
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		time.Sleep(3 * stallTimeout) // the reader's own delay
		data, err := io.ReadAll(response.Body)
		if string(data) != "xxx" || err == nil || err.Error() != "no data from mirror.example.com for 2m0s" {
			t.Errorf("got %q, %v", data, err)
		}
	})
}
