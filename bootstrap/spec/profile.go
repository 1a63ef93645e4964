package spec

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"
	"time"
)

// Profile is a recipe for sandboxes.
type Profile struct {
	Runtime Ref `json:"runtime"`
	Image   Ref `json:"image"`
	// Policy is nil for a sandbox with no network.
	Policy *Ref              `json:"policy,omitempty"`
	Limits Limits            `json:"limits"`
	Env    map[string]string `json:"env,omitempty"`
	// User is "user" or "user:group", by name or number.
	User     string  `json:"user,omitempty"`
	Mounts   []Mount `json:"mounts,omitempty"`
	Warm     int     `json:"warm,omitempty"`
	Evidence bool    `json:"evidence,omitempty"`
	// OutsideEvidenceOnly leaves out what the runtime could record from inside.
	OutsideEvidenceOnly bool `json:"outside_evidence_only,omitempty"`
	// AllowRoot lets a command ask for another user, root included, and use sudo.
	AllowRoot bool     `json:"allow_root,omitempty"`
	Service   *Service `json:"service,omitempty"`
	Setup     *Setup   `json:"setup,omitempty"`
	Idle      *Idle    `json:"idle,omitempty"`
	// ReserveMilliCPUs is zero if a sandbox reserves its whole CPU limit.
	ReserveMilliCPUs int64 `json:"reserve_millicpus,omitempty"`
}

// Reserved is what admission counts for one sandbox. CPU may be promised more
// than once, and memory and disk never.
func (p Profile) Reserved() Shape {
	shape := p.Limits.Shape
	if p.ReserveMilliCPUs > 0 {
		shape.MilliCPUs = min(shape.MilliCPUs, p.ReserveMilliCPUs)
	}
	return shape
}

// Limits bound one sandbox, with the runtime's own cost included.
type Limits struct {
	Shape
	PIDs int64 `json:"pids"`
	// MaxLifetime is zero for no limit.
	MaxLifetime time.Duration `json:"max_lifetime_ns"`
}

// The smallest limits under which a sandbox can start.
const (
	MinMilliCPUs = 10
	MinMemoryMiB = 64
	MinDiskMiB   = 16
	MinPIDs      = 8
)

// MaxPIDs keeps the limit on the host, which adds the runtime's own threads,
// within the most that Linux takes.
const MaxPIDs = (1<<22 - 512) / 4

// DefaultLimits are those of a profile that sets none.
func DefaultLimits() Limits {
	return Limits{Shape: Shape{MilliCPUs: 1000, MemoryMiB: 512, DiskMiB: 1024}, PIDs: 256, MaxLifetime: time.Hour}
}

// Mount shows a host path in the sandbox, read-only.
type Mount struct {
	Source string `json:"source"`
	Target string `json:"target"`
}

// ParseLifetime reads a duration, or "unlimited" as zero.
func ParseLifetime(text string) (time.Duration, error) {
	if strings.EqualFold(strings.TrimSpace(text), "unlimited") {
		return 0, nil
	}
	d, err := ParseDuration(text)
	if err != nil {
		return 0, fmt.Errorf(`%w, or "unlimited"`, err)
	}
	return d, nil
}

// ParseMountPath reads an absolute path other than the root.
func ParseMountPath(text string) (string, error) {
	clean := path.Clean(strings.TrimSpace(text))
	if !path.IsAbs(clean) || clean == "/" || strings.ContainsRune(clean, 0) {
		return "", fmt.Errorf(`%q cannot be mounted: write an absolute path other than "/", such as "/srv/data"`, text)
	}
	return clean, nil
}

// ParseMountTarget also refuses the places that the sandbox's init needs.
func ParseMountTarget(text string) (string, error) {
	target, err := ParseMountPath(text)
	for _, own := range []string{"/.sandfleet", "/proc", "/sys", "/dev", "/run"} {
		if target == own || strings.HasPrefix(target, own+"/") {
			return "", fmt.Errorf("%s belongs to the sandbox itself: mount it somewhere else", own)
		}
	}
	if target == "/tmp" {
		return "", errors.New("/tmp must stay writable: mount it beneath /tmp, or somewhere else")
	}
	return target, err
}

// CheckEnvName accepts the name of an environment variable.
func CheckEnvName(name string) error {
	if name == "" || strings.ContainsAny(name, "=\x00") {
		return errors.New(`the name of an environment variable cannot be empty or hold "="`)
	}
	return nil
}

// CheckEnvValue accepts what Linux can pass to a program as a variable's value.
func CheckEnvValue(value string) error {
	const most = 127 << 10 // the limit of 128 KiB includes the name
	if strings.ContainsRune(value, 0) {
		return errors.New("an environment variable cannot hold a NUL character: encode the value, for instance with base64encode()")
	}
	if len(value) > most {
		return fmt.Errorf("the value has %d bytes, and an environment variable holds at most %d: put it in a file of the image", len(value), most)
	}
	return nil
}

var userPattern = regexp.MustCompile(`^\w[\w.-]*(:\w[\w.-]*)?$`)

// CheckUser accepts a profile's user.
func CheckUser(user string) error {
	if !userPattern.MatchString(user) {
		return fmt.Errorf(`%q is not a user: write a name or number, with an optional group, such as "app" or "1000:1000"`, user)
	}
	return nil
}
