//go:build linux

package gateway

import "os"

// IDs lists the IDs of the attachments. There are none without a gateway.
func (g Gateway) IDs() []string {
	dir, err := os.Open(g.path("ids"))
	if err != nil {
		return nil
	}
	defer dir.Close()
	ids, _ := dir.Readdirnames(0)
	return ids
}
