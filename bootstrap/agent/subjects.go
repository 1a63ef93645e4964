//go:build linux

// Package agent is the Linux side of sandfleet. This package only joins the
// parts: the subjects to the reconciler, and the reconciler to the two processes
// that run it, a provider's session and the daemon.
package agent

import (
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/agent/apiservice"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/agent/pool"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/agent/profile"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/agent/providerapi"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/agent/reconcile"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/agent/rootfs"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/agent/tenant"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/credential"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/subject"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/containers"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// NewReconciler returns a reconciler with every subject.
func NewReconciler() *reconcile.Reconciler {
	return &reconcile.Reconciler{
		Subjects: withRuntimes(map[spec.Kind]subject.Subject{
			spec.KindPool:       pool.Subject{},
			spec.KindImage:      rootfs.Subject{},
			spec.KindCredential: credential.Subject{},
			spec.KindPolicy:     egress.Subject{},
			spec.KindProfile:    profile.Subject{},
			spec.KindTenant:     tenant.Subject{},
			spec.KindAPI:        apiservice.Subject{},
		}),
		StopSandboxes:  sandbox.StopAll,
		StopContainers: containers.StopAll,
		RunningPods:    containers.RunningPods,
		Load:           providerapi.Daemon().Load,
	}
}
