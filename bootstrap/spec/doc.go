// Package spec holds what a host should have and what it reports, as plain
// types that the provider and the agent share, and the validation of each.
package spec

// Format is the version of the agent's state on hosts and of its API. A
// provider refuses a host that reports a higher one.
const Format = 1
