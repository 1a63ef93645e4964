package fleet

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// readTimeout bounds a call that changes nothing. It allows for a report that
// has to hash large files again. Changes are bounded by the resource's timeouts.
const readTimeout = 3 * time.Minute

// caller describes this Terraform run well enough for a person to find it.
var caller = sync.OnceValue(func() string {
	machine, _ := os.Hostname() // the process number still helps
	return spec.Printable(fmt.Sprintf("Terraform process %d on %s", os.Getppid(), machine))
})

// request sends one request to the running agent.
func (h *Host) request(ctx context.Context, method, path string, body io.Reader, result any) error {
	request, err := http.NewRequestWithContext(ctx, method, "http://agent"+path, body)
	if err != nil {
		return err
	}
	request.Header.Set(spec.CallerHeader, caller())
	response, err := h.link.agent.Load().RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	err = spec.ReadEvents(response.Body, result, func(line string) { h.log(ctx, line) })
	if errors.Is(err, spec.ErrGarbage) {
		return brokenAgent(err)
	}
	return err
}

func brokenAgent(err error) error {
	return spec.Fail("talk to the agent", err, "Apply the pool to install the agent again.").With(spec.NoAgent)
}

func (h *Host) get(ctx context.Context, path string, result any) error {
	bounded, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	err := h.request(bounded, http.MethodGet, path, nil, result)
	if err != nil && bounded.Err() != nil && ctx.Err() == nil {
		return brokenAgent(fmt.Errorf("it did not answer within %s", readTimeout))
	}
	return err
}

// post makes a call that needs root.
func (h *Host) post(ctx context.Context, path string, argument, result any) error {
	if err := h.privileged(ctx); err != nil {
		return err
	}
	if path != spec.PathRemove && path != spec.PathResolve { // the rest keep the host's lock
		h.fleet.holders.Store(h.machine(), h.link)
	}
	body, err := json.Marshal(argument)
	if err != nil {
		return err
	}
	return h.request(ctx, http.MethodPost, path, bytes.NewReader(body), result)
}

func (h *Host) privileged(ctx context.Context) error {
	if _, err := h.Report(ctx); err != nil {
		return err
	}
	return h.link.agent.Load().Privileged()
}

func (h *Host) refresh(ctx context.Context) error {
	var report spec.Report
	err := h.get(ctx, spec.PathReport, &report)
	if noSudo := h.link.agent.Load().Privileged(); noSudo != nil && spec.CodeOf(err) == spec.Denied {
		return noSudo // not in read_only_group either, so sudo is what was meant
	} else if err != nil {
		return err
	}
	return h.accept(&report)
}

// change makes a call that answers with a new report.
func (h *Host) change(ctx context.Context, path string, argument any) (*spec.Report, error) {
	var report spec.Report
	if err := h.post(ctx, path, argument, &report); err != nil {
		return nil, err
	}
	return &report, h.accept(&report)
}

// accept keeps a report, once it is fit to be stored and shown.
func (h *Host) accept(report *spec.Report) error {
	if err := clean(report); err != nil {
		return err
	}
	h.link.report.Store(report)
	return nil
}

func clean(report *spec.Report) error {
	facts := &report.Facts
	switch {
	case report.Format > spec.Format:
		return spec.NewerFormat(report.Format)
	case report.Format < 1 || !slices.Contains(spec.Architectures(), facts.Architecture) || !plausible(facts.Shape):
		return brokenAgent(fmt.Errorf("%w: the report is not of a host", spec.ErrGarbage))
	}
	facts.Kernel, facts.Advisories = spec.Printable(facts.Kernel), printable(facts.Advisories)
	for i := range report.Objects {
		object := &report.Objects[i]
		object.Name, object.Differences = spec.Printable(object.Name), printable(object.Differences)
		for key, value := range object.Outputs {
			if object.Outputs[key] = spec.Printable(value); key == spec.OutputWarnings {
				object.Outputs[key] = strings.Join(printable(strings.Split(value, "\n")), "\n")
			}
		}
	}
	return nil
}

func printable(lines []string) []string {
	const most = 32
	lines = lines[:min(len(lines), most)]
	for i, line := range lines {
		lines[i] = spec.Printable(line)
	}
	return lines
}

// plausible keeps one host's figures from overflowing or lowering a sum.
func plausible(s spec.Shape) bool {
	return min(s.MilliCPUs, s.MemoryMiB, s.DiskMiB) >= 0 && max(s.MilliCPUs, s.MemoryMiB, s.DiskMiB) < 1<<40
}

// Resolve has a subject answer a query on the first host that can be reached.
// The answer is untrusted: the caller validates it.
func (f *Fleet) Resolve(ctx context.Context, pool Pool, kind spec.Kind, query, secrets, answer any) error {
	question := spec.Question{Kind: kind}
	var err error
	if question.Query, question.Secrets, err = encode(query, secrets); err != nil {
		return err
	}
	failures := Failures{}
	for _, name := range pool.Names() {
		host := f.Host(pool, name)
		err := host.post(ctx, spec.PathResolve, question, answer)
		if err == nil {
			return nil
		}
		failures[name] = spec.AsFailure(err)
		// A host may lack a way out. More of them than may fail means that the
		// question is at fault.
		if ctx.Err() != nil || failures.count("") > pool.MaxFailedHosts {
			break
		}
	}
	if len(failures) == 0 {
		return spec.Fail("", errors.New("there is no host to ask"), `Add a host that the selector, if any, matches, or set delivery = "upload" on the pool, or in a module's downloads.`)
	}
	return errors.New(failures.String())
}

func encode(value, secrets any) (valueJSON, secretsJSON json.RawMessage, err error) {
	if valueJSON, err = json.Marshal(value); err == nil && secrets != nil {
		secretsJSON, err = json.Marshal(secrets)
	}
	return valueJSON, secretsJSON, err
}
