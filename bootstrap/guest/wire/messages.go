// Package wire is the protocol between a host and the init inside a sandbox,
// and the host's client for it.
//
// One byte stream carries everything. It is multiplexed with yamux, and only
// the host opens streams. Each stream is one call: it starts with a [Request]
// frame, which the guest answers with a [Reply] frame. A call that carries data
// then goes on in both directions, and the guest ends it with an [Exit] or with
// a second Reply. So a call that was cut short never looks complete.
//
// The guest runs untrusted code, so the client bounds every frame and strips
// control characters from the guest's messages. Command output, file contents
// and file names pass through as they are.
package wire

import (
	"net/netip"
	"time"
)

// Version is the protocol's version. An image keeps the init that it was built
// with, so a host also meets inits of version 1.
const Version = 2

// Places in a guest that both sides know.
const (
	// InitPath is where every image holds the init.
	InitPath = "/.sandfleet/init"
	// SecretsDir holds one file per secret, in memory.
	SecretsDir = "/run/secrets"
	// TrustDir holds the certificates of [Client.Trust], in memory.
	TrustDir = "/.sandfleet/trust"
	// VsockPort is the host's port that the init of a microVM connects to.
	VsockPort = 1024
)

// Request opens a stream. Exactly one of its pointers is set.
type Request struct {
	// Format is the oldest version of the init that understands the request.
	Format int `json:"format"`

	Setup   *Setup   `json:"setup,omitempty"`
	Secret  *Secret  `json:"secret,omitempty"`
	Start   *Command `json:"start,omitempty"`
	Control *Control `json:"control,omitempty"`
	Stat    *Text    `json:"stat,omitempty"`
	// MakeDir creates a missing directory and gives it to the sandbox's user.
	MakeDir *Text `json:"make_dir,omitempty"`

	// The calls below came with version 2.
	Attach *Attach   `json:"attach,omitempty"`
	Input  *Selector `json:"input,omitempty"`
	List   *struct{} `json:"list,omitempty"`
	Dial   *uint16   `json:"dial,omitempty"`
	File   *FileCall `json:"file,omitempty"`
	Env    *Strings  `json:"env,omitempty"`
	Trust  *[]byte   `json:"trust,omitempty"`
	Usage  *struct{} `json:"usage,omitempty"`
	// FreeMemory kills the largest process, if it holds that many bytes or more.
	FreeMemory *int64    `json:"free_memory,omitempty"`
	Sync       *struct{} `json:"sync,omitempty"`
	Suspend    *struct{} `json:"suspend,omitempty"`
	Resume     *Resume   `json:"resume,omitempty"`
}

// Needs returns the oldest version of the init that carries out all of the
// request. Version 1 ignores fields that it does not know, but refuses a higher
// Format. Setup always goes as version 1, and its Reply tells the version.
func (r Request) Needs() int {
	switch {
	case r.Setup != nil, r.Secret != nil,
		r.Start != nil && r.Start.FitsVersion1(),
		r.Control != nil && r.Control.Command == Selector{} && !r.Control.CloseInput,
		r.Stat != nil && r.Stat.IsUTF8(),
		r.MakeDir != nil && r.MakeDir.IsUTF8():
		return 1
	}
	return Version
}

// Reply answers a Request.
type Reply struct {
	Error *Error `json:"error,omitempty"`
	// Version answers Setup and Resume. An init of version 1 leaves it out.
	Version  int      `json:"version,omitempty"`
	Identity Identity `json:"identity,omitzero"`
	// Process is the ID of the command that was started or attached to.
	Process uint64 `json:"process,omitempty"`
	PID     int    `json:"pid,omitempty"`
	// Offset is where in a command's output the frames that follow begin.
	Offset int64    `json:"offset,omitempty"`
	Kind   FileKind `json:"kind,omitempty"`
	Entry  Entry    `json:"entry,omitzero"`
	Usage  Usage    `json:"usage,omitzero"`
}

// Setup prepares a guest, once, before anything runs in it. The init reads the
// image's own entrypoint, environment, user and directory from the image.
type Setup struct {
	Hostname string `json:"hostname"`
	// User is user[:group], by name or number. Empty means the image's user,
	// or an unprivileged one where that is root.
	User string `json:"user,omitempty"`
	// Env holds NAME=value entries that override the image's.
	Env []string `json:"env,omitempty"`
	// Resolver is the DNS server's address. Empty means no network.
	Resolver string `json:"resolver,omitempty"`
	// Pids bounds the workload's processes and threads. Zero means no bound.
	Pids int `json:"pids,omitempty"`
	// Entropy is mixed into the guest's random state. The client fills it in.
	Entropy []byte `json:"entropy,omitempty"`

	// Traits is required from version 2.
	Traits *Traits `json:"traits,omitempty"`
	// AllowRoot lets calls name another user, and set-user-ID programs work.
	AllowRoot bool `json:"allow_root,omitempty"`
}

// Traits tell the init what it runs on. The runtime's driver chooses them.
type Traits struct {
	// OwnKernel means a Linux kernel that serves this guest alone. The init then
	// keeps its entropy, clock and addresses, and seals its settings.
	OwnKernel bool `json:"own_kernel,omitempty"`
	// SharedKernel is set where the kernel is the host's. The init then binds the
	// profile's mounts and confines the workload.
	SharedKernel *SharedKernel `json:"shared_kernel,omitempty"`
	// Cgroup is how the init limits the workload.
	Cgroup Cgroup `json:"cgroup,omitempty"`
	// CoveredTmp means that the runtime mounts a tmpfs over an empty /tmp. The
	// init removes it, since the disk limit would not reach it.
	CoveredTmp bool `json:"covered_tmp,omitempty"`
	// SilentResize means that resizing a terminal raises no SIGWINCH.
	SilentResize bool `json:"silent_resize,omitempty"`
}

// SharedKernel names what else confines the workload, if anything.
type SharedKernel struct {
	AppArmorProfile string `json:"apparmor_profile,omitempty"`
	SELinuxLabel    string `json:"selinux_label,omitempty"`
}

// Cgroup is a kind of cgroup that a guest can put its workload in.
type Cgroup string

// The kinds. Without one, only the host limits the workload.
const (
	// CgroupV2 limits memory and processes, and counts the hits of both.
	CgroupV2 Cgroup = "v2"
	// CgroupV1Pids limits processes only, and counts nothing.
	CgroupV1Pids Cgroup = "v1_pids"
	// CgroupHost is one that the host has made and limited.
	CgroupHost Cgroup = "host"
)

// The files of a CgroupHost, which the init inherits: one to move a thread there,
// and those that count the hits of each limit.
const (
	ThreadsDescriptor = 3 + iota
	PIDEventsDescriptor
	MemoryEventsDescriptor
)

// Resume gives a suspended guest its place in the world, which may be a new one.
type Resume struct {
	Hostname string `json:"hostname"`
	Resolver string `json:"resolver,omitempty"`
	// Network is nil for a guest with none. Only a guest with its own kernel uses it.
	Network *Network `json:"network,omitempty"`
	// The client fills in Entropy and Time.
	Entropy []byte    `json:"entropy,omitempty"`
	Time    time.Time `json:"time"`
}

// Network is the configuration of a guest's interface.
type Network struct {
	MAC       string         `json:"mac"`
	MTU       int            `json:"mtu"`
	Addresses []netip.Prefix `json:"addresses"`
	Gateways  []netip.Addr   `json:"gateways"`
}

// Identity is who the workload runs as.
type Identity struct {
	UID  uint32 `json:"uid"`
	GID  uint32 `json:"gid"`
	Home string `json:"home"`
}

// Secret becomes the file SecretsDir/Name, readable by the sandbox's user only.
type Secret struct {
	Name  string `json:"name"`
	Value []byte `json:"value"`
}

// MaxSecret is the size of the largest secret.
const MaxSecret = 1 << 20

// Usage is the guest's own account of itself, so a workload can falsify it.
type Usage struct {
	// Commands counts those that still run, and Processes all but the init.
	Commands  int `json:"commands"`
	Processes int `json:"processes"`
	// The sizes are in bytes. Disk is the writable layer.
	MemoryUsed int64 `json:"memory_used"`
	DiskUsed   int64 `json:"disk_used"`
	Work       Work  `json:"work,omitzero"`
	// Hits are the limits hit since the sandbox started.
	Hits Hits `json:"hits,omitzero"`
}

// Hits are the limits that the guest saw its workload run into.
type Hits struct {
	Memory bool `json:"memory,omitempty"`
	Pids   bool `json:"pids,omitempty"`
	Disk   bool `json:"disk,omitempty"`
}

// Work holds the signs that a workload is doing something.
type Work struct {
	// CPU is the time of the processes that exist, so it falls when one ends.
	CPU           time.Duration `json:"cpu,omitempty"`
	ReceivedBytes int64         `json:"received_bytes,omitempty"`
	// Connections counts those to the outside that are open, such as to a model that is thinking.
	Connections int `json:"connections,omitempty"`
}

// Since says whether the workload has been busy since an earlier reading.
func (w Work) Since(earlier Work, idleCPU time.Duration) bool {
	return w.CPU < earlier.CPU || w.CPU-earlier.CPU > idleCPU || w.ReceivedBytes != earlier.ReceivedBytes || w.Connections > 0
}
