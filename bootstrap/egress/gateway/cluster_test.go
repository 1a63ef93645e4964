//go:build linux

package gateway

import (
	"encoding/json"
	"slices"
	"testing"
)

// podAttachment is a stored attachment of format 1. Never change it.
const podAttachment = `{"format":1,"id":"pod_default_web_4f1c2a9b","policy":"p","netns":"/n","slot":1,"index":1000,"cluster_dns":{"domain":"cluster.local",
"search":["Default.svc.cluster.local.","svc.cluster.local","not a domain"],
"servers":["10.96.0.10","fd00:96::a","100.64.0.10","169.254.20.10","203.0.113.53","127.0.0.53","::1","169.254.169.254","100.100.100.200","fd00:ec2::254","::ffff:169.254.169.254","name"]}}`

func TestOnlyClusterNamesGoToInternalServers(t *testing.T) {
	var a Attachment
	if err := json.Unmarshal([]byte(podAttachment), &a); err != nil {
		t.Fatal(err)
	}
	if got := a.ClusterDNS.Candidates("db"); !slices.Equal(got, []string{"db.default.svc.cluster.local", "db.svc.cluster.local"}) {
		t.Errorf("db stands for %v", got)
	}
	for name, want := range map[string][]string{
		"db.default.svc.cluster.local": {"10.96.0.10", "fd00:96::a", "100.64.0.10", "169.254.20.10"},
		"db.othercluster.local":        nil,
		"cluster.local.example.com":    nil,
	} {
		if got := a.ClusterDNS.ServersFor(name); !slices.Equal(got, want) {
			t.Errorf("%s is asked of %v, want %v", name, got, want)
		}
		if got := (Attachment{}).ClusterDNS.ServersFor(name); got != nil {
			t.Errorf("without a cluster, %s is asked of %v", name, got)
		}
	}
}
