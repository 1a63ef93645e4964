//go:build linux

package service

import (
	"errors"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/eventlog"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/filter"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
)

// ProofID is the sandbox with which an apply proves a policy. It is left out of
// the log and the counters, where its refusals would raise false alarms.
const ProofID = "sandfleet-proof"

var overCap = policy.Verdict{Rule: "limit", Reason: "the sandbox is over its cap on open or new connections"}

// record logs a decision, within the sandbox's budget.
func (s *Service) record(box *sandbox, event eventlog.Event, verdict policy.Verdict) {
	if box.ID == ProofID {
		return
	}
	budget := &box.allowed
	switch {
	case verdict.Audited:
		event.Verdict = eventlog.Audited
	case verdict.Allowed:
		event.Verdict = eventlog.Allowed
	default:
		event.Verdict, budget = eventlog.Refused, &box.refused
	}
	if !budget.limiter.Allow() {
		budget.dropped.Add(1)
		return
	}
	event.Sandbox, event.Policy, event.Rule, event.Reason = box.ID, box.Policy, verdict.Rule, verdict.Reason
	s.events.Write(event)
}

func (s *Service) recordFlow(box *sandbox, flow policy.Flow, verdict policy.Verdict) {
	s.record(box, eventlog.Event{
		Kind: eventlog.Connection, Name: flow.Name, Unnamed: flow.Unnamed && flow.Name != "",
		Address: flow.Addr, Port: flow.Port, Protocol: flow.Protocol.String(),
	}, verdict)
}

// logPackets logs the filter's decisions. The kernel gives no reason, so each
// packet is judged again to find the rule.
func (s *Service) logPackets() error {
	for {
		packets, err := s.packets.Read()
		if errors.Is(err, filter.ErrOverflow) {
			s.overflows.Add(1)
			s.events.Lose()
		} else if err != nil {
			return err
		}
		for _, packet := range packets {
			if box := s.sandboxOn(packet.Index); box != nil {
				s.logPacket(box, packet)
			} else {
				s.events.Lose()
			}
		}
	}
}

func (s *Service) logPacket(box *sandbox, packet filter.Packet) {
	flow := packet.Flow
	verdict := s.decide(box, flow)
	if name := box.grants.latestName(flow.Addr); name != "" && !verdict.Allowed {
		flow.Name = name
		verdict = s.decide(box, flow)
	} else if flow.Protocol != policy.TCP {
		flow.Name = name // it has no part in the verdict, but suggest needs to know that it must resolve
	}
	switch passed := packet.Cause == filter.Passed; {
	case packet.Cause == filter.Capped:
		verdict = overCap
	case packet.Cause == filter.Forged:
		verdict = policy.Verdict{Rule: "protected", Reason: "the source address is not the sandbox's own"}
	case passed != verdict.Allowed:
		verdict = policy.Verdict{Allowed: passed, Rule: "default", Reason: "the policy was being changed"}
	}
	s.recordFlow(box, flow, verdict)
}

// reportDropped logs how many events each sandbox has had over its budget.
func (s *Service) reportDropped(boxes []*sandbox) {
	s.accounting.Lock()
	defer s.accounting.Unlock()
	for _, verdict := range []eventlog.Verdict{eventlog.Allowed, eventlog.Refused} {
		s.kernel.Lock()
		inKernel, err := s.filter.Unlogged(verdict == eventlog.Refused)
		s.kernel.Unlock()
		for _, box := range boxes {
			budget := &box.allowed
			if verdict == eventlog.Refused {
				budget = &box.refused
			}
			count := budget.dropped.Swap(0)
			if total := inKernel[box.Index]; err == nil {
				if total < budget.kernelSeen {
					budget.kernelSeen = 0
				}
				count, budget.kernelSeen = count+total-budget.kernelSeen, total
			}
			if count > 0 {
				s.events.Write(eventlog.Event{Kind: eventlog.Dropped, Verdict: verdict, Sandbox: box.ID, Policy: box.Policy, Count: count})
			}
		}
	}
}
