package spec

import "slices"

// runtimes is the table of runtimes. Everything that treats one runtime
// differently from another asks for a trait here, never for a kind.
var runtimes = []Runtime{
	{Kind: KindGVisor, Title: "gVisor", MemorySnapshots: true, InsideEvidence: true, PollsWhenIdle: true},
	{Kind: KindFirecracker, Title: "Firecracker", MemorySnapshots: true, SettlesForOutsideEvidence: true},
	{Kind: KindBubblewrap, Title: "bubblewrap", SharesKernel: true},
}

// A Runtime is a way to isolate sandboxes, with its traits. The provider reads
// them too, so a plan can refuse what a runtime cannot do.
type Runtime struct {
	Kind Kind
	// Title names the runtime in a sentence.
	Title string

	// MemorySnapshots says that a running sandbox can be saved and restored with
	// its processes. A particular release may still fail to, which its proof finds.
	MemorySnapshots bool
	// InsideEvidence says that the driver reports the programs that a sandbox
	// starts, the files that it opens for writing and its connections.
	InsideEvidence bool
	// SettlesForOutsideEvidence says that a profile which asks for evidence gets
	// what the runtime has, where for another runtime that would be an error.
	SettlesForOutsideEvidence bool
	// SharesKernel says that commands are processes of the host. The host's cgroup
	// then limits each of them, and set-user-ID programs such as sudo do not work.
	SharesKernel bool
	// PollsWhenIdle says that a sandbox spends CPU while it does nothing, so a
	// warm one is throttled until it is claimed.
	PollsWhenIdle bool
}

// RuntimeKinds lists the kinds that are runtimes.
func RuntimeKinds() []Kind {
	kinds := make([]Kind, len(runtimes))
	for i, runtime := range runtimes {
		kinds[i] = runtime.Kind
	}
	return kinds
}

// Runtime returns the traits of a kind. A kind that is no runtime has none.
func (k Kind) Runtime() Runtime {
	if i := slices.IndexFunc(runtimes, func(r Runtime) bool { return r.Kind == k }); i >= 0 {
		return runtimes[i]
	}
	return Runtime{Kind: k, Title: string(k)}
}

// OutputWarnings is a record's output with what its user should know although
// it is ready, a line each. The provider shows them at apply.
const OutputWarnings = "warnings"
