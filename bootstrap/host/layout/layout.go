// Package layout names the places that the agent uses on a host. Destroying a
// pool deletes Programs, Data and Run whole.
package layout

// Programs.
const (
	Programs = "/opt/sandfleet"
	// Agent is a link to the current agent, in a bundle under Agents.
	Agent    = Programs + "/bin/sandfleet"
	Agents   = Programs + "/agents"
	Runtimes = Programs + "/runtimes"
	// Command is a link to Agent that puts it on the PATH.
	Command = "/usr/local/bin/sandfleet"
)

// Data that outlives a reboot.
const (
	Data    = "/var/lib/sandfleet"
	Records = Data + "/records"
	// Destroyed lists resources that another host of the pool may still have.
	Destroyed = Data + "/destroyed.json"
	// Intent holds the change under way, so that a crash can be undone.
	Intent = Data + "/intent.json"
	Images = Data + "/images"
	Blobs  = Data + "/blobs"
	// Rootfs holds a link NAME.ext4 to each image's current filesystem.
	Rootfs    = Data + "/rootfs"
	Sandboxes = Data + "/sandboxes"
	Logs      = Data + "/logs"
)

// Sockets, and other files that end with a reboot.
const (
	Run          = "/run/sandfleet"
	Lock         = Run + "/apply.lock"
	ReportSocket = Run + "/report.sock"
)

// Units is where systemd reads our units.
const Units = "/etc/systemd/system"

// Service is the unit of the resident agent.
const Service = "sandfleet.service"

// Shelves lists the directories whose entries are collected once unused.
func Shelves() []string { return []string{Agents, Runtimes, Images, Blobs} }

// Image is the link to the current filesystem of the image with a name.
func Image(name string) string { return Rootfs + "/" + name + ".ext4" }
