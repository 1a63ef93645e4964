//go:build linux

package inspect

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"net/url"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"pgregory.net/rapid"
)

var stars = strings.Repeat("*", len(token))

func echoToken(w http.ResponseWriter, r *http.Request) {
	got := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	switch r.URL.Path {
	case "/team/everywhere":
		w.Header().Set("Echo", got)
		w.WriteHeader(http.StatusEarlyHints)
		fmt.Fprint(w, got[:9])
		_ = http.NewResponseController(w).Flush()
		fmt.Fprint(w, got[9:])
		w.Header().Set(http.TrailerPrefix+"Late", got)
	case "/team/escaped":
		fmt.Fprint(w, url.QueryEscape(got), strings.ReplaceAll(got, "/", `\/`))
	case "/team/range", "/stored":
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(token))
	case "/team/gzip":
		w.Header().Set("Content-Encoding", "gzip")
		packer := gzip.NewWriter(w)
		fmt.Fprint(packer, got, " ", r.Header.Get("Accept-Encoding"))
		packer.Close()
	case "/team/brotli":
		w.Header().Set("Content-Encoding", "br")
		fmt.Fprint(w, "packed")
	case "/team/redirect":
		http.Redirect(w, r, "https://b.example.com/"+got, http.StatusFound)
	}
}

func TestEchoedCredentialIsBlanked(t *testing.T) {
	bothVersions(t, echoToken, func(t *testing.T, r *rig, client *http.Client) {
		r.allow(rule("GET", "/team/**", "git"), rule("GET", "/stored", ""))
		var early string
		ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{Got1xxResponse: func(_ int, header textproto.MIMEHeader) error {
			early = header.Get("Echo")
			return nil
		}})
		response := must(client.Do(request("GET", "/team/everywhere", nil).WithContext(ctx)))
		body := string(must(io.ReadAll(response.Body)))
		equal(t, "interim header, header, body and trailer", early+response.Header.Get("Echo")+body+response.Trailer.Get("Late"), strings.Repeat(stars, 4))

		equal(t, "escaped", strings.Trim(send(client, request("GET", "/team/escaped", nil)), "*"), "200 ")
		equal(t, "range", send(client, request("GET", "/team/range", nil, "Range", "bytes=0-5")), "200 "+stars)
		equal(t, "under a rule with no credential", send(client, request("GET", "/stored", nil)), "200 "+stars)
		equal(t, "gzip", send(client, request("GET", "/team/gzip", nil, "Accept-Encoding", "gzip, br")), "200 "+stars+" identity")
		equal(t, "brotli", send(client, request("GET", "/team/brotli", nil))[:3], "502")
		r.take()
		equal(t, "redirect", must(client.Do(request("GET", "/team/redirect", nil))).Header.Get("Location"), "https://b.example.com/"+stars)
		equal(t, "requests for a redirect", len(r.take()), 1)
		r.mu.Lock()
		defer r.mu.Unlock()
		equal(t, "the log holds the token", strings.Contains(fmt.Sprint(r.events), token), false)
	})
}

func TestBlankingAcrossEveryBorder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOf(rapid.SampledFrom([]string{token, token[:2], token[:7], token[:len(token)-1], "t", " ", "x"})).Draw(t, "text"), "")
		var pieces []io.Reader
		for rest := text; rest != ""; {
			n := rapid.IntRange(1, len(rest)).Draw(t, "piece")
			pieces, rest = append(pieces, strings.NewReader(rest[:n])), rest[n:]
		}
		var reader io.Reader = &blanker{from: io.MultiReader(pieces...), secrets: secrets{[]byte(token)}}
		if rapid.Bool().Draw(t, "short reads") {
			reader = iotest.OneByteReader(reader)
		}
		got, want := must(io.ReadAll(reader)), []byte(strings.ReplaceAll(text, token, stars))
		// The first bytes of a secret may have gone out before the rest came.
		for i := 0; i+len(token) <= min(len(text), len(got)); i++ {
			if strings.HasPrefix(text[i:], token) {
				copy(got[i:], stars[:minHeld-1])
			}
		}
		if !bytes.Equal(got, want) {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}

// echoLines answers each line of the request before it reads the next.
func echoLines(w http.ResponseWriter, r *http.Request) {
	control := http.NewResponseController(w)
	_ = control.EnableFullDuplex()
	if length := r.Header.Get("Answer-Length"); length != "" {
		w.Header().Set("Content-Length", length)
	}
	w.Header().Set("Version", r.Proto)
	_ = control.Flush()
	for lines := bufio.NewScanner(r.Body); lines.Scan(); {
		fmt.Fprint(w, lines.Text())
		_ = control.Flush()
	}
	w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
}

// converse starts a request that stays open. say sends a word, and returns its echo.
func converse(client *http.Client, path string, headers ...string) (response *http.Response, say func(string) string, end io.Closer) {
	body, writer := io.Pipe()
	response = must(client.Do(request("POST", path, body, headers...)))
	return response, func(word string) string {
		fmt.Fprintln(writer, word)
		echo := make([]byte, len(word))
		if _, err := io.ReadFull(response.Body, echo); err != nil {
			return "cut"
		}
		return string(echo)
	}, writer
}

func TestStreamsAreNotHeldBack(t *testing.T) {
	bothVersions(t, echoLines, func(t *testing.T, _ *rig, client *http.Client) {
		for _, length := range []string{"", "11"} {
			response, say, end := converse(client, "/team", "Answer-Length", length)
			equal(t, "a message that ends as the secret starts", say("first"), "first")
			equal(t, "the next", say("second"), "second")
			end.Close()
			must(io.ReadAll(response.Body))
			equal(t, "the server's protocol", response.Header.Get("Version"), response.Proto)
			if length == "" {
				equal(t, "trailer", response.Trailer.Get("Grpc-Status"), "0")
			} else {
				equal(t, "length", response.ContentLength, 11)
			}
		}
	})
}

func TestCutAnswerDoesNotLookWhole(t *testing.T) {
	die := func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "part")
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	}
	bothVersions(t, die, func(t *testing.T, _ *rig, client *http.Client) {
		if got := send(client, request("GET", "/team", nil)); strings.HasPrefix(got, "200") {
			t.Errorf("got %q", got)
		}
	})
	if got, err := io.ReadAll(newRig(t, die).raw("GET /team HTTP/1.0|Host: " + name + "||")); err == nil {
		t.Errorf("HTTP/1.0 got %q and a clean end", got)
	}
}
