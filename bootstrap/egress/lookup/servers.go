//go:build linux

package lookup

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/miekg/dns"
)

const (
	// headStart is how long a server has before the next one is asked as well.
	headStart = 1500 * time.Millisecond
	// recheckInterval is how often a silent server gets a copy of a question.
	recheckInterval = 30 * time.Second
)

type result struct {
	server netip.AddrPort
	reply  *dns.Msg
	err    error
}

// exchange asks the servers in turn, twice over, and takes the first answer. A
// slow server may still answer after the next has been asked.
func (c *Client) exchange(ctx context.Context, servers []netip.AddrPort, name string, qtype uint16) (*dns.Msg, error) {
	order, recheck := c.rank(servers)
	// An attempt outlasts its lookup, so that a late reply still takes its server off the silent list.
	attempt := func(server netip.AddrPort) result { return c.attempt(context.WithoutCancel(ctx), server, name, qtype) }
	for _, server := range recheck {
		go attempt(server)
	}
	queue := slices.Concat(order, order)
	results := make(chan result, len(queue))
	best := result{err: errors.New("no DNS server answered")}
	for pending := 0; len(queue) > 0 || pending > 0; {
		var asked netip.AddrPort
		var overdue <-chan time.Time
		if len(queue) > 0 {
			asked, queue, overdue = queue[0], queue[1:], time.After(headStart)
			pending++
			go func() { results <- attempt(asked) }()
		}
		select {
		case r := <-results:
			switch pending--; {
			case r.err != nil && best.reply == nil:
				best = r
			case r.err != nil:
			case r.reply.Rcode == dns.RcodeSuccess || r.server == order[0]:
				return r.reply, nil
			default:
				// A slower first server may know a private name that this one does not.
				best, queue = r, nil
			}
		case <-overdue:
			c.setSilent(asked, true)
		case <-ctx.Done():
			return best.reply, best.err
		}
	}
	return best.reply, best.err
}

// rank puts the silent servers last, and lists those of them that are due to be tried again.
func (c *Client) rank(servers []netip.AddrPort) (order, recheck []netip.AddrPort) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var last []netip.AddrPort
	for _, server := range servers {
		tried, silent := c.silent[server]
		if !silent {
			order = append(order, server)
			continue
		}
		if last = append(last, server); time.Since(tried) > recheckInterval {
			recheck, c.silent[server] = append(recheck, server), time.Now()
		}
	}
	return append(order, last...), recheck
}

func (c *Client) setSilent(server netip.AddrPort, silent bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.silent == nil {
		c.silent = map[netip.AddrPort]time.Time{}
	}
	if delete(c.silent, server); silent {
		c.silent[server] = time.Now()
	}
}

func (c *Client) attempt(ctx context.Context, server netip.AddrPort, name string, qtype uint16) result {
	client := dns.Client{Timeout: c.timeout()}
	query := new(dns.Msg).SetQuestion(name, qtype).SetEdns0(PacketSize, false)
	reply, _, err := client.ExchangeContext(ctx, query, server.String())
	if reply != nil && reply.Rcode == dns.RcodeFormatError { // the server is older than EDNS
		query.Extra = nil
		reply, _, err = client.ExchangeContext(ctx, query, server.String())
	}
	// An answer that was too long for the packet may also fail to parse.
	if reply != nil && (reply.Truncated || err != nil) {
		client.Net = "tcp"
		reply, _, err = client.ExchangeContext(ctx, query, server.String())
	}
	if err != nil {
		return result{server, nil, err}
	}
	c.setSilent(server, false)
	if reply.Rcode != dns.RcodeSuccess && reply.Rcode != dns.RcodeNameError {
		return result{server, nil, fmt.Errorf("%s answered %s", server, dns.RcodeToString[reply.Rcode])}
	}
	return result{server, reply, nil}
}
