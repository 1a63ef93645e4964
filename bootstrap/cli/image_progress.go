//go:build linux

package cli

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image"
)

const (
	progressWidth    = 24
	progressInterval = 100 * time.Millisecond
	eraseLine        = "\r\x1b[K"
)

// progressBar redraws one line of a terminal, and is silent on anything else.
type progressBar struct {
	out   *os.File // nil if it is no terminal
	drawn time.Time
}

func newProgressBar(out *os.File) *progressBar {
	if !term.IsTerminal(int(out.Fd())) {
		return &progressBar{}
	}
	return &progressBar{out: out}
}

func (b *progressBar) update(p image.Progress) {
	if b.out == nil || p.Done < p.Total && time.Since(b.drawn) < progressInterval {
		return
	}
	b.drawn = time.Now()
	filled := int(progressWidth * p.Done / max(p.Total, 1))
	_, _ = fmt.Fprintf(b.out, "%slayer %d of %d [%-*s] %.1f of %.1f MiB", eraseLine,
		p.Layer, p.Layers, progressWidth, strings.Repeat("=", filled), mib(p.Done), mib(p.Total))
}

func (b *progressBar) clear() {
	if b.out != nil {
		_, _ = b.out.WriteString(eraseLine)
	}
}

func mib(bytes int64) float64 { return float64(bytes) / (1 << 20) }
