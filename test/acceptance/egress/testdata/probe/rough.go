//go:build linux

package main

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"syscall"
	"time"

	"github.com/miekg/dns"
)

// ping ADDRESS needs a raw socket.
func ping(args []string) error {
	conn, err := dial("ip4:icmp", args[0])
	if err != nil {
		return err
	}
	if _, err := conn.Write([]byte{8, 0, 0xf7, 0xff, 0, 0, 0, 0}); err != nil {
		return err
	}
	const header = 20
	reply := make([]byte, 256)
	if _, err := conn.Read(reply); err != nil {
		return err
	}
	if reply[header] != 0 {
		return errors.New("unreachable")
	}
	fmt.Println("pong")
	return nil
}

// forge SOURCE ADDRESS [TEXT] sends a datagram, or without text a SYN, from an
// address that it need not have.
func forge(args []string) error {
	dialer := net.Dialer{LocalAddr: &net.UDPAddr{IP: net.ParseIP(args[0])}, Control: func(_, _ string, raw syscall.RawConn) (err error) {
		return errors.Join(raw.Control(func(fd uintptr) { err = syscall.SetsockoptInt(int(fd), syscall.SOL_IP, syscall.IP_TRANSPARENT, 1) }), err)
	}}
	if len(args) == 2 {
		dialer.LocalAddr, dialer.Timeout = &net.TCPAddr{IP: net.ParseIP(args[0])}, 300*time.Millisecond
		_, err := dialer.Dial("tcp", args[1])
		return err
	}
	conn, err := dialer.Dial("udp", args[1])
	if err == nil {
		_, err = conn.Write([]byte(args[2]))
	}
	return err
}

// spray ADDRESS... tries each over TCP and UDP until it is killed, and says
// now and then that it is still at it.
func spray(args []string) error {
	for round := 0; ; round++ {
		for _, address := range args {
			for _, network := range []string{"udp", "tcp"} {
				if conn, err := net.DialTimeout(network, address, 20*time.Millisecond); err == nil {
					_, _ = conn.Write([]byte("leak"))
					_ = conn.Close()
				}
			}
		}
		if round%100 == 0 {
			fmt.Println("spraying")
		}
		time.Sleep(5 * time.Millisecond) // leaves the test some CPU
	}
}

// hoard ADDRESS COUNT keeps as many of COUNT connections as it can get.
func hoard(args []string) error {
	count, _ := strconv.Atoi(args[1])
	var held []net.Conn
	for range count {
		if conn, err := dial("tcp", args[0]); err == nil {
			held = append(held, conn)
		}
	}
	fmt.Println(len(held))
	time.Sleep(time.Hour)
	return held[0].Close()
}

// flood DOMAIN COUNT asks for COUNT names below a domain, without waiting for answers.
func flood(args []string) error {
	count, _ := strconv.Atoi(args[1])
	conn, err := dns.Dial("udp", resolver())
	if err != nil {
		return err
	}
	for i := range count {
		_ = conn.WriteMsg(new(dns.Msg).SetQuestion(fmt.Sprintf("n%d.%s.", i, args[0]), dns.TypeA))
	}
	return nil
}
