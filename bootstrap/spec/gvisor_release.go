package spec

import (
	"fmt"
	"regexp"
	"strings"
)

const (
	// GVisorMirror is where upstream publishes its releases.
	GVisorMirror = "https://storage.googleapis.com/gvisor/releases/release"
	// GVisorLoose is the file of a release that has no archive.
	GVisorLoose = "runsc"
	// GVisorShim is gVisor's shim for containerd.
	GVisorShim = "containerd-shim-runsc-v1"
)

// GVisorFiles lists the forms of a release, best first: zstd unpacks many times
// faster than bzip2, and a loose runsc lacks its helpers.
func GVisorFiles() []string {
	return []string{"gvisor.tar.zstd", "gvisor.tar.bz2", "gvisor.tar.gz", GVisorLoose}
}

// GVisorKey names one file of one architecture.
func GVisorKey(arch, file string) string { return arch + "/" + file }

// GVisorKeys lists the keys of every file that a release may have.
func GVisorKeys() []string {
	var keys []string
	for _, arch := range Architectures() {
		for _, file := range append(GVisorFiles(), GVisorShim) {
			keys = append(keys, GVisorKey(arch, file))
		}
	}
	return keys
}

// GVisorURL is the address of one of the release's files.
func (r Release) GVisorURL(arch, file string) string {
	return strings.Join([]string{strings.TrimRight(r.Mirror, "/"), r.Version, Machine(arch), file}, "/")
}

// GVisorArtifacts locates the pinned files that have one of the given names.
func (r Release) GVisorArtifacts(pins Checksums, files ...string) Artifacts {
	artifacts := Artifacts{}
	for _, arch := range Architectures() {
		for _, file := range files {
			if digest, ok := pins[GVisorKey(arch, file)]; ok {
				artifacts[arch] = Artifact{URL: r.GVisorURL(arch, file), Digest: digest}
				break
			}
		}
	}
	return artifacts
}

var gvisorVersion = regexp.MustCompile(`^\d{8}\.\d+$`)

// ParseGVisorVersion reads a release's version or tag. It refuses the names
// that upstream moves from one release to the next.
func ParseGVisorVersion(text string) (string, error) {
	version := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(text)), "release-")
	if !gvisorVersion.MatchString(version) {
		return "", fmt.Errorf(`%q is not a fixed gVisor version: write a date and a patch number in quotes, such as "20261116.0"`, text)
	}
	return version, nil
}
