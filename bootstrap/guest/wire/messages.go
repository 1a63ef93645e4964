// Package wire is the protocol between a host and the init inside a sandbox,
// and the host's client for it.
//
// One byte stream carries everything. It is multiplexed with yamux, and only
// the host opens streams. Each stream starts with a [Request] frame, which the
// guest answers with a [Reply] frame. The stream of a started command then
// carries its stdio and ends with its [Exit].
//
// The guest runs untrusted code, so the client bounds every frame and strips
// control characters from the guest's messages. Only command output and
// archives pass through as they are.
package wire

// Version is the protocol's version. An image keeps the init it was built
// with, so the init refuses a request of any other version.
const Version = 1

// Places in a guest that both sides know.
const (
	// InitPath is where every image holds the init.
	InitPath = "/.sandfleet/init"
	// SecretsDir holds one file per secret, in memory.
	SecretsDir = "/run/secrets"
	// VsockPort is the host's port that the init of a microVM connects to.
	VsockPort = 1024
)

// Request opens a stream. Exactly one of its pointers is set.
type Request struct {
	Format  int      `json:"format"`
	Setup   *Setup   `json:"setup,omitempty"`
	Secret  *Secret  `json:"secret,omitempty"`
	Start   *Command `json:"start,omitempty"`
	Control *Control `json:"control,omitempty"`
	Stat    *string  `json:"stat,omitempty"`
	// MakeDir creates a missing directory and gives it to the sandbox's user.
	MakeDir *string `json:"make_dir,omitempty"`
	// Limits asks which limits have been hit.
	Limits *struct{} `json:"limits,omitempty"`
}

// Reply answers a Request.
type Reply struct {
	Error    *Error   `json:"error,omitempty"`
	Identity Identity `json:"identity,omitzero"`
	Process  uint64   `json:"process,omitempty"`
	Kind     FileKind `json:"kind,omitempty"`
	Hits     Hits     `json:"hits,omitzero"`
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

// Command is a program to run as the sandbox's user.
type Command struct {
	// Args is the whole command line. Empty means the image's entrypoint and
	// command.
	Args Strings `json:"args,omitempty"`
	// Env holds NAME=value entries that override those of Setup.
	Env Strings `json:"env,omitempty"`
	// Dir is the working directory. Empty means the image's, or else home.
	Dir string `json:"dir,omitempty"`
	// Terminal asks for a terminal of that size, whose output goes to stdout.
	Terminal *Size `json:"terminal,omitempty"`
}

// Size is a terminal's size in characters.
type Size struct {
	Rows uint16 `json:"rows"`
	Cols uint16 `json:"cols"`
}

// Control acts on a running command. It travels on a stream of its own, so
// that input which the command does not read cannot hold up a signal.
type Control struct {
	Process uint64 `json:"process"`
	// Signal is a Linux signal number, sent to the command's process group.
	Signal int   `json:"signal,omitempty"`
	Resize *Size `json:"resize,omitempty"`
	// Abandon names an output, FrameStdout or FrameStderr, that nobody reads
	// any more. The command's next write to it raises SIGPIPE.
	Abandon FrameType `json:"abandon,omitempty"`
}

// Exit is how a command ended.
type Exit struct {
	// Code is the exit status as a shell reports it: 128 plus the signal for a
	// command that a signal ended.
	Code   int `json:"code"`
	Signal int `json:"signal,omitempty"`
	// Hits are the limits that were run into while the command ran.
	Hits Hits `json:"hits,omitzero"`
}

// Hits are the limits that the guest saw its workload run into. Under gVisor
// the host enforces the memory limit, so the guest never reports that one.
type Hits struct {
	Memory bool `json:"memory,omitempty"`
	Pids   bool `json:"pids,omitempty"`
	Disk   bool `json:"disk,omitempty"`
}

// FileKind is what a path in the guest leads to.
type FileKind string

// The kinds of file.
const (
	Missing   FileKind = "missing"
	Directory FileKind = "directory"
	File      FileKind = "file"
)

// Error is a refusal by the guest. Any other error from a Client means that
// the guest is gone or broke the protocol.
type Error struct {
	Code    ErrorCode `json:"code,omitempty"`
	Message string    `json:"message"`
}

func (e *Error) Error() string { return e.Message }

// ErrorCode marks the refusals that a shell reports with an exit code of their own.
type ErrorCode string

// The codes of a command that could not start.
const (
	NotFound      ErrorCode = "not_found"      // a shell's 127
	NotExecutable ErrorCode = "not_executable" // a shell's 126
)
