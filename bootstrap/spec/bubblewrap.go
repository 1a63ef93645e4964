package spec

// Bubblewrap is one installation of bubblewrap.
type Bubblewrap struct {
	// Program is bwrap. Without it, the host's own is used.
	Program Artifacts `json:"program,omitempty"`
	// ExtraSyscalls are allowed beside the usual ones, by architecture and number.
	ExtraSyscalls   map[string][]uint32 `json:"extra_syscalls,omitempty"`
	AppArmorProfile string              `json:"apparmor_profile,omitempty"`
	SELinux         *SELinuxLabels      `json:"selinux,omitempty"`
}

// SELinuxLabels are the contexts of a sandbox's commands and of its files.
type SELinuxLabels struct {
	Process string `json:"process"`
	File    string `json:"file"`
}
