package transport

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strings"
)

// Addresses and users are substituted into the ProxyCommand and Match lines
// of ssh_config, so they hold nothing that a shell would act on.
var (
	namePattern = regexp.MustCompile(`^\w[\w.+-]*$`)
	userPattern = regexp.MustCompile(`^[\w[:^ascii:]]([\w[:^ascii:].@+:=-]|\\\w)*\$?$`)
)

// CheckAddress says why text is not a host name, an IP address or an
// ssh_config alias. Blanks around it and brackets around IPv6 are fine.
func CheckAddress(text string) error {
	address := cleanAddress(text)
	if ip, err := netip.ParseAddr(address); err == nil && (ip.Zone() == "" || namePattern.MatchString(ip.Zone())) {
		return nil
	}
	_, _, noPort := net.SplitHostPort(address)
	switch {
	case address == "":
		return errors.New("the address is empty")
	case strings.Contains(address, "/"):
		return fmt.Errorf("%q is not a host name or an IP address: leave out any scheme, path or prefix length", text)
	case strings.Contains(address, "@"):
		return fmt.Errorf("%q includes a user: set that with `user`", text)
	case noPort == nil:
		return fmt.Errorf("%q includes a port: set that with `port`", text)
	case !namePattern.MatchString(address):
		return fmt.Errorf("%q is not a host name or an IP address", text)
	case strings.Count(address, ".") == 3 && strings.Trim(address, "0123456789.") == "":
		return fmt.Errorf("%q is not a valid IPv4 address", text)
	}
	return nil
}

// CheckUser says why text is not a user name.
func CheckUser(text string) error {
	if !userPattern.MatchString(strings.TrimSpace(text)) {
		return fmt.Errorf("%q is not a user name", text)
	}
	return nil
}

func cleanAddress(text string) string {
	text = strings.TrimSpace(text)
	if strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") {
		return text[1 : len(text)-1]
	}
	return text
}
