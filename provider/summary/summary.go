// Package summary tells a reviewer what a plan means for a fleet: what is newly
// allowed, which hosts are touched, and what interrupts running work.
package summary

import (
	"context"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// maxLines keeps each section within what a comment on a pull request can hold.
const maxLines = 60

// Write reads the output of `terraform show -json PLAN`, and writes Markdown.
func Write(ctx context.Context, w io.Writer, plan io.Reader) error {
	changes, err := readPlan(plan)
	if err != nil {
		return err
	}
	r := &review{ctx: ctx, touched: map[string][]string{}}
	for _, c := range changes {
		if c.changes() {
			r.add(c)
		}
	}
	text := "## What this plan does to the fleet\n"
	if !slices.ContainsFunc(changes, change.changes) {
		text += "\nNothing.\n"
	} else {
		text += section("Newly allowed", r.allowed) + section("Hosts touched", r.hostLines()) + section("Interrupts running work", r.interrupted)
	}
	_, err = io.WriteString(w, text)
	return err
}

// hostLines gives a line to each group of hosts that get the same changes.
func (r *review) hostLines() (lines []string) {
	var order []string
	groups := map[string][]string{}
	for _, host := range slices.Sorted(maps.Keys(r.touched)) {
		what := strings.Join(r.touched[host], ", ")
		if groups[what] == nil {
			order = append(order, what)
		}
		groups[what] = append(groups[what], host)
	}
	for _, what := range order {
		lines = append(lines, strings.Join(groups[what], ", ")+": "+what)
	}
	return lines
}

func section(title string, lines []string) string {
	text := "\n### " + title + "\n\n"
	if len(lines) == 0 {
		return text + "None.\n"
	}
	for _, line := range lines[:min(len(lines), maxLines)] {
		text += "- " + line + "\n"
	}
	if more := len(lines) - maxLines; more > 0 {
		text += fmt.Sprintf("- **and %d more: read the whole plan**\n", more)
	}
	return text
}

var backticks = regexp.MustCompile("`+")

// code makes a user's text a Markdown code span, in which nothing is markup.
func code(text string) string {
	text = spec.Printable(text)
	longest := slices.Max(append(backticks.FindAllString(text, -1), ""))
	if longest != "" {
		text = " " + text + " "
	}
	return longest + "`" + text + "`" + longest
}
