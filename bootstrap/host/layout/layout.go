// Package layout names the places that the agent uses on a host. Destroying a
// pool deletes them. A new entry of Programs or Data must be listed in package
// pool, which leaves other entries to the host's owner.
package layout

// Programs.
var (
	Programs string
	// Agent is a link to the current agent, in a bundle under Agents.
	Agent    string
	Agents   string
	Runtimes string
	// Launchers holds the programs through which container engines run gVisor.
	Launchers string
	// Command is a link to Agent that puts it on the PATH.
	Command string
	// SudoCommand is a second such link, for a sudo whose PATH lacks the first.
	SudoCommand string
	// Sudoers holds patterns for the files that can set that PATH.
	Sudoers []string
)

// Data that outlives a reboot.
var (
	Data    string
	Records string
	// Destroyed lists resources that another host of the pool may still have.
	Destroyed string
	// Intent holds the change under way, so that a crash can be undone.
	Intent string
	Images string
	Blobs  string
	// Rootfs holds a link NAME.ext4 to each image's current filesystem.
	Rootfs    string
	Sandboxes string
	Logs      string
	// Snapshots holds paused sandboxes and saved ones.
	Snapshots string
	// Policies holds the egress policies that are in force.
	Policies string
	// Credentials holds their credentials' values, for root only.
	Credentials string
	// Inspection holds the authority of the inspecting proxy, and what sandboxes trust.
	Inspection string
	// Groups holds an empty file for each Unix group that the agent created.
	Groups string
	// EngineFiles has a mark for each file and directory that the agent created
	// for a container engine.
	EngineFiles string
)

// Sockets, and other files that end with a reboot.
var (
	Run           string
	Lock          string
	ReportSocket  string
	SandboxSocket string
	// Ledger has a directory for each sandbox.
	Ledger string
	// InspectionRun has the inspecting proxy's sockets, and what it needs to know of each sandbox.
	InspectionRun string
	// Holds has a link to each bundle that a container uses.
	Holds string
	// Containers has a directory for each container of an engine.
	Containers string
)

// Units is where systemd reads our units.
var Units string

// Service is the unit of the resident agent.
const Service = "sandfleet.service"

func init() { SetRoot("") }

// SetRoot moves every place beneath a directory, so that a test can run the
// agent's parts without root. It must not be called while any of them runs. Read
// a place when it is needed: a copy in a package's variable does not move.
func SetRoot(root string) {
	Programs = root + "/opt/sandfleet"
	Agent = Programs + "/bin/sandfleet"
	Agents = Programs + "/agents"
	Runtimes = Programs + "/runtimes"
	Launchers = Programs + "/engines"
	Command = root + "/usr/local/bin/sandfleet"
	SudoCommand = root + "/usr/bin/sandfleet"
	Sudoers = []string{root + "/etc/sudoers*", root + "/etc/sudoers.d/*", root + "/usr/etc/sudoers"}

	Data = root + "/var/lib/sandfleet"
	Records = Data + "/records"
	Destroyed = Data + "/destroyed.json"
	Intent = Data + "/intent.json"
	Images = Data + "/images"
	Blobs = Data + "/blobs"
	Rootfs = Data + "/rootfs"
	Sandboxes = Data + "/sandboxes"
	Logs = Data + "/logs"
	Snapshots = Data + "/snapshots"
	Policies = Data + "/egress/policies"
	Credentials = Data + "/credentials"
	Inspection = Data + "/inspect"
	Groups = Data + "/groups"
	EngineFiles = Data + "/engines"

	Run = root + "/run/sandfleet"
	Lock = Run + "/apply.lock"
	ReportSocket = Run + "/report.sock"
	SandboxSocket = Run + "/sandbox.sock"
	Ledger = Run + "/sandboxes"
	InspectionRun = Run + "/inspect"
	Holds = Run + "/holds"
	Containers = Run + "/containers"

	Units = root + "/etc/systemd/system"
}

// Shelves lists the directories whose entries are collected once unused.
func Shelves() []string { return []string{Agents, Runtimes, Images, Blobs} }

// Image is the link to the current filesystem of the image with a name.
func Image(name string) string { return Rootfs + "/" + name + ".ext4" }
