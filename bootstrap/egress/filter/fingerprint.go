//go:build linux

package filter

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"io"
	"slices"
	"strings"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/nft"
)

// Fingerprint digests every table, chain and rule that the kernel holds in the
// gateway, and the elements of the policies' sets. Grants, narrowings, meters
// and the host's addresses, which change while sandboxes run, are left out.
func (f *Filter) Fingerprint() (string, error) {
	sum := sha256.New()
	for _, kind := range []struct {
		request    int
		attributes []uint16
	}{
		{unix.NFT_MSG_GETTABLE, []uint16{unix.NFTA_TABLE_NAME, unix.NFTA_TABLE_FLAGS}},
		{unix.NFT_MSG_GETCHAIN, []uint16{unix.NFTA_CHAIN_TABLE, unix.NFTA_CHAIN_NAME, unix.NFTA_CHAIN_HOOK, unix.NFTA_CHAIN_POLICY}},
		{unix.NFT_MSG_GETRULE, []uint16{unix.NFTA_RULE_CHAIN, unix.NFTA_RULE_EXPRESSIONS}},
	} {
		objects, err := f.conn.List(kind.request, nftables.TableFamilyUnspecified)
		if err != nil {
			return "", err
		}
		for _, object := range objects {
			_, _ = io.WriteString(sum, encode(object, kind.attributes...))
		}
	}
	sets, err := f.conn.List(unix.NFT_MSG_GETSET, table.Family)
	if err != nil {
		return "", err
	}
	for _, set := range sets {
		name := set.Text(unix.NFTA_SET_NAME)
		if name != policies && name != diverts && name != watches && !strings.HasPrefix(name, versions) {
			continue
		}
		elements, err := f.conn.List(unix.NFT_MSG_GETSETELEM, table.Family, set.Text(unix.NFTA_SET_TABLE), name)
		if err != nil {
			return "", err
		}
		encoded := make([]string, len(elements))
		for i, element := range elements {
			encoded[i] = encode(element, unix.NFTA_SET_ELEM_KEY, unix.NFTA_SET_ELEM_DATA, unix.NFTA_SET_ELEM_FLAGS)
		}
		slices.Sort(encoded) // a hash table has no order
		_, _ = io.WriteString(sum, name+strings.Join(encoded, ""))
	}
	return hex.EncodeToString(sum.Sum(nil)), nil
}

func encode(object nft.Object, attributes ...uint16) string {
	var out []byte
	for _, attribute := range attributes {
		out = binary.AppendUvarint(out, uint64(len(object.Attributes[attribute])))
		out = append(out, object.Attributes[attribute]...)
	}
	return string(out)
}
