//go:build linux

// Package service is the gateway's resident part: the resolver, the proxy that
// checks names, the log, and the upkeep of the uplink.
//
// It listens inside the gateway and connects from the host's own namespace.
// It can only add to what the filter allows, so when it dies nothing opens.
package service

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"

	"github.com/vishvananda/netlink"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/catalog"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/eventlog"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/filter"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/gateway"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/lookup"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/uplink"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/netns"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
)

// logLimit bounds the log on disk.
const logLimit = 32 << 20

// Config says where the service finds things.
type Config struct {
	Gateway gateway.Gateway
	Catalog catalog.Catalog
	Uplink  uplink.Uplink
	// These directories, and the uplink's, must be writable by the user that Run runs as.
	LogDir, GrantDir, NarrowingDir string
	FeedDir                        string
	// PasswordFile holds the password for the pool's network.proxy, if it has one.
	PasswordFile string

	// Outdated reports whether the host has a newer agent than this program.
	Outdated func() bool
	// Keep has a socket outlast this process. The next service gets it among Inherited.
	Keep      func(socket int) error
	Inherited []*os.File
}

// Service is an opened gateway.
type Service struct {
	config    Config
	addresses gateway.AddressPlan
	netns     os.FileInfo

	lookupsUDP net.PacketConn
	lookupsTCP net.Listener
	proxy      net.Listener
	control    net.Listener
	packets    *filter.PacketLog
	queue      *filter.Queue
	links      *netlink.Handle
	flows      *flows
	events     *eventlog.Writer

	names     *lookup.Client
	resources *resources
	// overflows counts the times that the kernel had more reports than we could read.
	overflows atomic.Uint64

	proxyPassword atomic.Pointer[string]
	policies      atomic.Pointer[map[string]*livePolicy]
	site          atomic.Pointer[policy.Site]

	// kernel guards filter, and keeps its sets in step with the sandboxes' grants.
	kernel sync.Mutex
	filter *filter.Filter

	mu        sync.Mutex
	sandboxes map[int]*sandbox // by interface index
	paused    []pausedSession

	// upkeep keeps reloads and repairs from overlapping.
	upkeep sync.Mutex
	// accounting guards what the budgets have seen of the kernel's counts.
	accounting sync.Mutex
}

// Open does all that needs root: it opens the sockets inside the gateway. The
// caller is a process that ends when the service does, or when this fails.
func Open(config Config) (*Service, error) {
	s := &Service{config: config, sandboxes: map[int]*sandbox{}, names: &lookup.Client{Etc: "/etc"}, resources: newResources()}
	var err error
	if s.addresses, err = config.Gateway.AddressPlan(); err != nil {
		return nil, err
	}
	if s.netns, err = os.Stat(config.Gateway.Netns()); err != nil {
		return nil, err
	}
	if s.filter, err = filter.Open(config.Gateway); err != nil {
		return nil, err
	}
	err = netns.Enter(config.Gateway.Netns(), func() error {
		var errs [7]error
		s.lookupsUDP, errs[0] = listenForQuestions()
		s.lookupsTCP, errs[1] = listenTCP(filter.ResolverPort)
		s.proxy, errs[2] = listenTCP(filter.ProxyPort)
		s.packets, errs[3] = filter.OpenPacketLog()
		s.flows, errs[4] = openFlows(s.addresses)
		s.queue, errs[5] = filter.OpenQueue()
		s.links, errs[6] = netlink.NewHandle(unix.NETLINK_ROUTE)
		return errors.Join(errs[:]...)
	})
	if err != nil {
		return nil, fmt.Errorf("listen in the gateway: %w", err)
	}
	s.control, err = listenControl(config.Gateway)
	return s, err
}

func listenTCP(port int) (net.Listener, error) {
	config := net.ListenConfig{KeepAliveConfig: keepAlive}
	// Go's listeners default to Multipath TCP, whose sockets cannot tell a
	// connection's original destination.
	config.SetMultipathTCP(false)
	return config.Listen(context.Background(), "tcp", fmt.Sprint(":", port))
}

// Run serves until the context ends or a part fails. It needs only
// CAP_NET_ADMIN, and calls ready once sandboxes are served.
func (s *Service) Run(ctx context.Context, ready func()) (err error) {
	if s.events, err = eventlog.NewWriter(s.config.LogDir, s.config.FeedDir, logLimit); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.events.Close()) }()
	s.policies.Store(&map[string]*livePolicy{})
	s.site.Store(&policy.Site{Sandboxes: s.addresses.Subnets()})
	if err := s.adoptSandboxes(); err != nil {
		return err
	}
	if err := s.reload(); err != nil {
		return err
	}
	for _, socket := range s.config.Inherited {
		s.takeOver(socket)
	}
	defer func() {
		err = errors.Join(err, s.handOver())
		s.reportDropped(s.allSandboxes())
	}()
	group, running := errgroup.WithContext(ctx)
	for _, socket := range []io.Closer{s.lookupsUDP, s.lookupsTCP, s.proxy, s.control, s.packets, s.queue} {
		context.AfterFunc(running, func() { _ = socket.Close() })
	}
	group.Go(s.serveLookupsUDP)
	group.Go(s.serveLookupsTCP)
	group.Go(s.serveHeld)
	group.Go(s.serveProxy)
	group.Go(s.serveControl)
	group.Go(s.logPackets)
	group.Go(func() error { return s.maintainUplink(running) })
	group.Go(func() error { return s.cleanUpPeriodically(running) })
	ready()
	if err := group.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}
