//go:build linux

package gvisor

import (
	"context"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// outputFeatures is the record's output that lists its features, with commas.
const outputFeatures = "features"

// Features are flags and commands of runsc that only some releases have. A
// version would not tell, since a build from source has none.
const (
	featureRestore = "restore-spec-validation"
	// featureFiles is a command. `runsc tar`, which is older, is no substitute:
	// it fills in holes, and brings back the contents of deleted directories.
	featureFiles = "fscheckpoint"
	// featureSplit keeps a memory snapshot's files where they can be used alone.
	featureSplit = "fs-checkpoint-paths"
	// featureExactTimes keeps files' times from being rounded to seconds.
	featureExactTimes = "tar-timestamp-resolution"
)

type features []string

func (f features) has(feature string) bool { return slices.Contains(f, feature) }

// askFeatures reads the help of the runsc in a bundle.
func askFeatures(ctx context.Context, bundle string) features {
	var help []byte
	for _, args := range [][]string{{"help"}, {"flags"}, {"checkpoint", "--help"}} {
		said, _ := exec.CommandContext(ctx, filepath.Join(bundle, runsc), args...).CombinedOutput() // help may exit with 2
		help = append(help, said...)
	}
	return slices.DeleteFunc(features{featureRestore, featureFiles, featureSplit, featureExactTimes}, func(feature string) bool {
		return !strings.Contains(string(help), feature)
	})
}

// recordedFeatures is nil for a runtime that was applied without the output.
func recordedFeatures(runtime spec.Record) features {
	if list, ok := runtime.Outputs[outputFeatures]; ok {
		return strings.Split(list, ",")
	}
	return nil
}

func featuresOf(ctx context.Context, runtime spec.Record) features {
	if recorded := recordedFeatures(runtime); recorded != nil {
		return recorded
	}
	return askFeatures(ctx, runtime.Outputs[outputDir])
}
