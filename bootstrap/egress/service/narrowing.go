//go:build linux

package service

import (
	"encoding/json"
	"errors"
	"io/fs"
	"log/slog"
	"os"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const narrowingFormat = 1

// narrowingFile carries a sandbox's rules over a restart of the service.
type narrowingFile struct {
	Format int `json:"format"`
	spec.NetworkRules
}

// narrow replaces a sandbox's own rules, and returns once nothing that they deny is open.
func (s *Service) narrow(box *sandbox, text spec.NetworkRules) error {
	narrowing, err := policy.CompileNarrowing(text)
	if err != nil {
		return err
	}
	s.upkeep.Lock()
	defer s.upkeep.Unlock()
	saveErr := saveNarrowing(box.fileIn(s.config.NarrowingDir), text)
	before := box.narrowing.Swap(narrowing)
	// The link's bit is set only while its addresses are listed, so that no allowed packet is refused.
	if narrowing == nil {
		err = box.SetNarrowed(s.links, false)
	}
	s.kernel.Lock()
	changeErr := s.filter.ChangeNarrowing(box.Index, before.Spans(), narrowing.Spans())
	s.kernel.Unlock()
	if changeErr != nil { // the filter has been loaded afresh
		changeErr = s.reviseNarrowings()
	}
	if narrowing != nil {
		err = box.SetNarrowed(s.links, true)
	}
	s.cutDenied(box)
	return errors.Join(saveErr, err, changeErr, s.sweepFlows())
}

// saveNarrowing succeeds even with no free space. The file is then left truncated, which
// takes the sandbox's network away if the service restarts.
func saveNarrowing(path string, text spec.NetworkRules) error {
	if text.IsZero() {
		return store.Remove(path)
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err := json.NewEncoder(file).Encode(narrowingFile{narrowingFormat, text}); err != nil {
		slog.Warn("a sandbox will lose its network if the service restarts, because its rules could not be saved", "error", err)
	}
	return file.Close()
}

// loadNarrowing refuses everything if the file is there and cannot be understood.
func loadNarrowing(path string) *policy.Narrowing {
	var file narrowingFile
	err := store.ReadJSON(path, &file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if narrowing, _ := policy.CompileNarrowing(file.NetworkRules); narrowing != nil && err == nil && file.Format == narrowingFormat {
		return narrowing
	}
	slog.Error("a sandbox is refused everything, because its network rules cannot be read", "file", path)
	closed, _ := policy.CompileNarrowing(spec.NetworkRules{Deny: []string{spec.AnyAddress}})
	return closed
}

// reviseNarrowings makes the filter agree with every sandbox's rules.
func (s *Service) reviseNarrowings() error {
	s.kernel.Lock()
	defer s.kernel.Unlock()
	open := map[int][]policy.Span{}
	for _, box := range s.allSandboxes() {
		open[box.Index] = box.narrowing.Load().Spans()
	}
	return s.filter.ReplaceNarrowings(open)
}
