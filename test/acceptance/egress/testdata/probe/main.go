//go:build linux

// Command probe is the egress tests' client. It prints what came back, and
// exits with 1 if it was refused and 2 if it was left waiting.
package main

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/miekg/dns"
)

const patience = 30 * time.Second

var commands = map[string]func(args []string) error{
	"tcp":    func(args []string) error { return echo("tcp", args[0], "hello\n") },
	"udp":    func(args []string) error { return echo("udp", args[0], "hello\n") },
	"banner": func(args []string) error { return echo("tcp", args[0], "") },
	"get":    get, "tls": hello, "http": requests, "dns": lookUp, "hold": hold, "listen": listen,
	"ping": ping, "forge": forge, "spray": spray, "hoard": hoard, "flood": flood, "raw": raw, "stall": stall,
}

func main() {
	if err := commands[os.Args[1]](os.Args[2:]); err != nil {
		fmt.Println(err)
		if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
			os.Exit(2)
		}
		os.Exit(1)
	}
}

func dial(network, address string) (net.Conn, error) {
	conn, err := net.DialTimeout(network, address, patience)
	if err == nil {
		err = conn.SetDeadline(time.Now().Add(patience))
	}
	return conn, err
}

func echo(network, address, text string) error {
	conn, err := dial(network, address)
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err := io.WriteString(conn, text); err != nil {
		return err
	}
	line, err := bufio.NewReader(conn).ReadString('\n')
	fmt.Print(line)
	return err
}

// get URL
func get(args []string) error {
	response, err := (&http.Client{Timeout: patience}).Get(args[0])
	if err != nil {
		return err
	}
	_, err = io.Copy(os.Stdout, response.Body)
	return err
}

// tls ADDRESS NAME [large]
func hello(args []string) error {
	conn, err := dial("tcp", args[0])
	if err != nil {
		return err
	}
	config := &tls.Config{ServerName: args[1], InsecureSkipVerify: true}
	if len(args) > 2 {
		// More than one record, on top of the post-quantum key share.
		config.CurvePreferences = []tls.CurveID{tls.X25519MLKEM768}
		for i := range 100 {
			config.NextProtos = append(config.NextProtos, fmt.Sprintf("%0200d", i))
		}
	}
	return exchange(tls.Client(conn, config), args[1:2])
}

// http ADDRESS HOST... sends a request for each host on one connection.
func requests(args []string) error {
	conn, err := dial("tcp", args[0])
	if err != nil {
		return err
	}
	return exchange(conn, args[1:])
}

// exchange sends all its requests before it reads the first response.
func exchange(conn net.Conn, hosts []string) error {
	var text strings.Builder
	for _, host := range hosts {
		if host == "" {
			text.WriteString("GET / HTTP/1.0\r\n\r\n")
		} else {
			fmt.Fprintf(&text, "GET / HTTP/1.1\r\nHost: %s\r\n\r\n", host)
		}
	}
	if _, err := io.WriteString(conn, text.String()); err != nil {
		return err
	}
	reader := bufio.NewReader(conn)
	for range hosts {
		response, err := http.ReadResponse(reader, nil)
		if err != nil {
			return err
		}
		if _, err := io.Copy(os.Stdout, response.Body); err != nil {
			return err
		}
		if response.StatusCode != http.StatusOK {
			return errors.New(response.Status)
		}
	}
	return nil
}

func resolver() string {
	config, err := dns.ClientConfigFromFile("/etc/resolv.conf")
	if err != nil {
		panic(err)
	}
	return net.JoinHostPort(config.Servers[0], "53")
}

// dns NETWORK NAME TYPE [SERVER]
func lookUp(args []string) error {
	server := append(args, resolver())[3]
	client := dns.Client{Net: args[0], Timeout: patience}
	reply, _, err := client.Exchange(new(dns.Msg).SetQuestion(dns.Fqdn(args[1]), dns.StringToType[args[2]]), server)
	if err != nil {
		return err
	}
	for _, record := range reply.Answer {
		fmt.Println(strings.Join(strings.Fields(record.String())[3:], " "))
	}
	if len(reply.Answer) == 0 {
		return errors.New("no answer: " + dns.RcodeToString[reply.Rcode])
	}
	return nil
}

// hold tcp|udp|tls ADDRESS joins its standard streams to a connection until that ends.
func hold(args []string) (err error) {
	var conn net.Conn
	if args[0] == "tls" {
		conn, err = tls.Dial("tcp", args[1], nil)
	} else {
		conn, err = net.Dial(args[0], args[1])
	}
	if err != nil {
		return err
	}
	go func() { _, _ = io.Copy(conn, os.Stdin) }()
	_, err = io.Copy(os.Stdout, conn)
	return err
}

// listen PORT echoes.
func listen(args []string) error {
	listener, err := net.Listen("tcp", ":"+args[0])
	if err != nil {
		return err
	}
	fmt.Println("listening")
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() { _, _ = io.Copy(conn, conn) }()
	}
}
