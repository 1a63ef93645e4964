// Command moduledocs writes the second half of each module's README from its
// basic example, its variables and its outputs.
//
//	moduledocs [-check] DIRECTORY...
package main

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

const marker = "<!-- Generated from here on by \"make docs\". -->\n"

// misspellings matches the lines of a type that exist only to be refused.
var misspellings = regexp.MustCompile(`\n?\n.*# misspellings`)

func main() {
	check := flag.Bool("check", false, "fail if a README is out of date, and change nothing")
	flag.Parse()
	for _, dir := range flag.Args() {
		if err := update(dir, *check); err != nil {
			fmt.Fprintf(os.Stderr, "moduledocs: %s: %v\n", dir, err)
			os.Exit(1)
		}
	}
}

func update(dir string, check bool) error {
	path := filepath.Join(dir, "README.md")
	before, readmeErr := os.ReadFile(path)
	example, exampleErr := os.ReadFile(filepath.Join(dir, "examples/basic/main.tf"))
	variables, variablesErr := entries(filepath.Join(dir, "variables.tf"), "variable")
	outputs, outputsErr := entries(filepath.Join(dir, "outputs.tf"), "output")
	if err := errors.Join(readmeErr, exampleErr, variablesErr, outputsErr); err != nil {
		return err
	}

	var out bytes.Buffer
	prose, _, _ := strings.Cut(string(before), marker)
	fmt.Fprintf(&out, "%s%s\n## Example\n\n```terraform\n%s```\n\n## Inputs\n", prose, marker, example)
	for _, variable := range variables {
		fallback := "Required."
		if text, ok := variable.arguments["default"]; ok {
			fallback = "Defaults to `" + text + "`."
		}
		fmt.Fprintf(&out, "\n### `%s`\n\n%s %s\n\n```terraform\n%s\n```\n", variable.name, variable.description, fallback, variable.arguments["type"])
	}
	out.WriteString("\n## Outputs\n\n| Name | Description |\n|---|---|\n")
	for _, output := range outputs {
		fmt.Fprintf(&out, "| `%s` | %s |\n", output.name, output.description)
	}

	if !check {
		return os.WriteFile(path, out.Bytes(), 0o644)
	}
	if !bytes.Equal(before, out.Bytes()) {
		return errors.New(`README.md is out of date: run "make docs"`)
	}
	return nil
}

// An entry is a variable or an output, with its arguments as they are written.
type entry struct {
	name, description string
	arguments         map[string]string
}

func entries(path, kind string) ([]entry, error) {
	source, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	file, diags := hclsyntax.ParseConfig(source, path, hcl.InitialPos)
	if diags.HasErrors() {
		return nil, diags
	}
	var all []entry
	for _, block := range file.Body.(*hclsyntax.Body).Blocks {
		if block.Type != kind {
			continue
		}
		e := entry{name: block.Labels[0], arguments: map[string]string{}}
		description, ok := block.Body.Attributes["description"]
		if !ok {
			return nil, fmt.Errorf("%s %q has no description", kind, e.name)
		}
		value, diags := description.Expr.Value(nil)
		if diags.HasErrors() {
			return nil, diags
		}
		e.description = strings.TrimSpace(value.AsString())
		for name, argument := range block.Body.Attributes {
			text := misspellings.ReplaceAllString(string(argument.Expr.Range().SliceBytes(source)), "")
			e.arguments[name] = strings.ReplaceAll(text, "\n  ", "\n")
		}
		all = append(all, e)
	}
	return all, nil
}
