//go:build linux

package containers

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const dockerTrial = "/containers/" + trialName

// run uses Docker's API, because a host need not have its command line.
func (d docker) run(ctx context.Context, t trial) error {
	if state, err := dockerService.state(ctx); err != nil || state != "active" {
		return cmp.Or(err, errStopped)
	}
	d.removeTrial(ctx)
	defer d.removeTrial(ctx)
	container, err := json.Marshal(map[string]any{"Image": trialName, "Cmd": t.command(), "Tty": true, "HostConfig": map[string]any{
		"Runtime":     t.entry.Name,
		"NetworkMode": "none",
		"Binds":       []string{t.agent + ":" + trialProgram + ":ro"},
		// The host's own log driver might send the output elsewhere.
		"LogConfig": map[string]string{"Type": "json-file"},
	}})
	if err != nil {
		return err
	}
	emptyArchive := make([]byte, 1024)
	var answer []byte
	for _, step := range []struct {
		path string
		body []byte
	}{
		{"/images/create?fromSrc=-&repo=" + trialName, emptyArchive},
		{"/containers/create?name=" + trialName, container},
		{dockerTrial + "/start", nil},
		{dockerTrial + "/wait", nil},
	} {
		if answer, err = d.ask(ctx, http.MethodPost, step.path, step.body); err != nil {
			return err
		}
	}
	var end struct{ StatusCode int }
	if err := json.Unmarshal(answer, &end); err != nil {
		return fmt.Errorf("read Docker's answer: %w", err)
	}
	if end.StatusCode != 0 {
		said, _ := d.ask(ctx, http.MethodGet, dockerTrial+"/logs?stdout=1&stderr=1", nil)
		return fmt.Errorf("it exited with %d: %s", end.StatusCode, spec.Printable(string(said)))
	}
	return nil
}

// removeTrial ignores errors, since most say that there is nothing to remove.
func (d docker) removeTrial(ctx context.Context) {
	ctx, cancel := cleanupContext(ctx)
	defer cancel()
	_, _ = d.ask(ctx, http.MethodDelete, dockerTrial+"?force=1", nil)
	_, _ = d.ask(ctx, http.MethodDelete, "/images/"+trialName, nil)
}

func (docker) ask(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://docker"+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	answer, _, err := ask(request, dockerSocket, nil)
	return answer, err
}
