// Package seeded makes property tests draw the same cases on every run. Import
// it for that effect. To draw others: go test -rapid.seed=0 -rapid.checks=10000.
package seeded

import (
	"flag"

	_ "pgregory.net/rapid" // defines the flags
)

func init() {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.nofailfile", "true")
}
