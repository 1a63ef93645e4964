// Package kubernetes applies examples/kubernetes to a real cluster in the lab.
// Its tests have the build tag kubernetes: run them with "make test-kubernetes".
package kubernetes
