//go:build linux

package system

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"unicode"
)

// Options are what the kernel command line tells the init.
type Options struct {
	// Scratch is an ext4 device that takes all writes to the root.
	Scratch string
	// Mounts is an ext4 device that holds MountManifest and what it lists.
	Mounts string
	// Port is the host's vsock port. Without one the init runs the entrypoint.
	Port uint32

	Hostname  string
	Addresses []netip.Prefix
	Gateways  []netip.Addr
	Resolvers []netip.Addr
	MTU       uint32

	// Args follow "--", and replace the image's command.
	Args []string
}

// ParseOptions reads a kernel command line.
func ParseOptions(commandLine string) (Options, error) {
	var o Options
	words := splitWords(commandLine)
	for i, word := range words {
		if word == "--" {
			o.Args = words[i+1:]
			break
		}
		key, value, _ := strings.Cut(word, "=")
		if err := o.set(key, value); err != nil {
			return Options{}, fmt.Errorf("kernel argument %s: %w", word, err)
		}
	}
	return o, nil
}

func (o *Options) set(key, value string) (err error) {
	switch key {
	case "sandfleet.scratch":
		o.Scratch = value
	case "sandfleet.mounts":
		o.Mounts = value
	case "sandfleet.port":
		o.Port, err = parseNumber(value)
	case "sandfleet.hostname":
		o.Hostname = value
	case "sandfleet.address":
		o.Addresses, err = appendList(o.Addresses, value, netip.ParsePrefix)
	case "sandfleet.gateway":
		o.Gateways, err = appendList(o.Gateways, value, netip.ParseAddr)
	case "sandfleet.dns":
		o.Resolvers, err = appendList(o.Resolvers, value, netip.ParseAddr)
	case "sandfleet.mtu":
		o.MTU, err = parseNumber(value)
	case "ip":
		err = o.setStaticIP(value)
	default:
		if strings.HasPrefix(key, "sandfleet.") {
			err = errors.New("the init has no such option")
		}
	}
	return err
}

// setStaticIP reads the kernel's own syntax, which distribution kernels are
// built to ignore: client:server:gateway:netmask:hostname:device:autoconf:dns:dns.
// Other forms, such as ip=dhcp, are left to the kernel.
func (o *Options) setStaticIP(value string) error {
	var field [9]string
	copy(field[:], strings.Split(value, ":"))
	client, err := netip.ParseAddr(field[0])
	if err != nil {
		return nil //nolint:nilerr // not the static form
	}
	bits, size := net.IPMask(net.ParseIP(field[3]).To4()).Size()
	if size == 0 {
		return fmt.Errorf("%q is not a netmask", field[3])
	}
	o.Addresses = append(o.Addresses, netip.PrefixFrom(client, bits))
	if field[4] != "" {
		o.Hostname = field[4]
	}
	return errors.Join(o.set("sandfleet.gateway", field[2]), o.set("sandfleet.dns", field[7]+","+field[8]))
}

func parseNumber(text string) (uint32, error) {
	number, err := strconv.ParseUint(text, 10, 32)
	return uint32(number), err
}

func appendList[T any](list []T, text string, parse func(string) (T, error)) ([]T, error) {
	for item := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
		value, err := parse(item)
		if err != nil {
			return nil, err
		}
		list = append(list, value)
	}
	return list, nil
}

// splitWords splits as the kernel does: at spaces outside double quotes.
func splitWords(text string) []string {
	var words []string
	var word strings.Builder
	quoted, started := false, false
	for _, r := range strings.TrimSpace(text) {
		switch {
		case r == '"':
			quoted, started = !quoted, true
		case quoted || !unicode.IsSpace(r):
			word.WriteRune(r)
			started = true
		case started:
			words, started = append(words, word.String()), false
			word.Reset()
		}
	}
	if started {
		words = append(words, word.String())
	}
	return words
}
