package ext4

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/tree"
)

const (
	xattrMagic       = 0xea020000
	xattrEntryHeader = 16
	xattrBlockHeader = 32

	// Both areas end their list of entries with four zero bytes.
	inodeXattrRoom = inodeSize - 0x80 - extraSize - 4 - 4
	blockXattrRoom = blockSize - xattrBlockHeader - 4

	aclAccess  = 2
	aclDefault = 3
)

// xattrPrefixes are stored as their index.
var xattrPrefixes = [...]string{
	1: "user.", aclAccess: "system.posix_acl_access", aclDefault: "system.posix_acl_default", 4: "trusted.", 6: "security.",
}

type xattr struct {
	prefix uint8
	name   string
	value  []byte // padded to four bytes
	size   int    // of the value without padding
}

func pad4(n int) int { return (n + 3) &^ 3 }

// divideXattrs converts the attributes and puts into the inode those that fit there.
func divideXattrs(list []tree.Xattr) (inInode, inBlock []xattr, err error) {
	inodeRoom, blockRoom := inodeXattrRoom, blockXattrRoom
	for _, given := range list {
		prefix := slices.IndexFunc(xattrPrefixes[:], func(p string) bool { return p != "" && strings.HasPrefix(given.Name, p) })
		if prefix < 0 || len(given.Name) > 255 {
			return nil, nil, fmt.Errorf("ext4 cannot store an extended attribute named %q", given.Name)
		}
		x := xattr{prefix: uint8(prefix), name: given.Name[len(xattrPrefixes[prefix]):], value: []byte(given.Value)}
		if prefix == aclAccess || prefix == aclDefault {
			if x.value, err = packACL(x.value); err != nil {
				return nil, nil, fmt.Errorf("%s: %w", given.Name, err)
			}
		}
		x.size = len(x.value)
		x.value = append(x.value, zeros[:pad4(x.size)-x.size]...)

		switch need := xattrEntryHeader + pad4(len(x.name)) + len(x.value); {
		case need <= inodeRoom:
			inodeRoom, inInode = inodeRoom-need, append(inInode, x)
		case need <= blockRoom:
			blockRoom, inBlock = blockRoom-need, append(inBlock, x)
		default:
			return nil, nil, fmt.Errorf("%w of 4 KiB for one file's extended attributes", tree.ErrLimit)
		}
	}
	return inInode, inBlock, nil
}

// xattrBlock returns the block for the attributes that the inode cannot hold, or nil.
func xattrBlock(list []tree.Xattr) ([]byte, error) {
	_, entries, err := divideXattrs(list)
	if len(entries) == 0 {
		return nil, err
	}
	// The kernel stops searching a block where this order says that it may.
	slices.SortFunc(entries, func(a, b xattr) int {
		return cmp.Or(cmp.Compare(a.prefix, b.prefix), cmp.Compare(len(a.name), len(b.name)), cmp.Compare(a.name, b.name))
	})
	b := make([]byte, blockSize)
	le.PutUint32(b[0:], xattrMagic)
	le.PutUint32(b[4:], 1) // h_refcount
	le.PutUint32(b[8:], 1) // h_blocks
	encodeXattrs(b, xattrBlockHeader, entries)
	return b, nil
}

// encodeInodeXattrs takes a list that xattrBlock has accepted.
func encodeInodeXattrs(b []byte, list []tree.Xattr) {
	if entries, _, _ := divideXattrs(list); len(entries) > 0 {
		le.PutUint32(b, xattrMagic)
		encodeXattrs(b[4:], 0, entries)
	}
}

// encodeXattrs writes entries upwards from at, and their values downwards from b's end.
func encodeXattrs(b []byte, at int, entries []xattr) {
	end := len(b)
	for _, x := range entries {
		end -= len(x.value)
		copy(b[end:], x.value)

		var hash uint32
		for _, c := range []byte(x.name) {
			hash = bits.RotateLeft32(hash, 5) ^ uint32(c)
		}
		for word := range slices.Chunk(x.value, 4) {
			hash = bits.RotateLeft32(hash, 16) ^ le.Uint32(word)
		}

		e := b[at:]
		e[0], e[1] = uint8(len(x.name)), x.prefix
		if x.size > 0 {
			le.PutUint16(e[2:], uint16(end))
		}
		le.PutUint32(e[8:], uint32(x.size))
		le.PutUint32(e[12:], hash)
		copy(e[xattrEntryHeader:], x.name)
		at += xattrEntryHeader + pad4(len(x.name))
	}
}

// packACL converts a POSIX ACL from the system call's form to ext4's, in which only the
// entries for a named user or group carry an id.
func packACL(acl []byte) ([]byte, error) {
	const namedUser, namedGroup = 0x02, 0x08
	if len(acl)%8 != 4 || le.Uint32(acl) != 2 {
		return nil, errors.New("malformed access control list")
	}
	packed := le.AppendUint32(nil, 1)
	for entry := range slices.Chunk(acl[4:], 8) {
		if tag := le.Uint16(entry); tag != namedUser && tag != namedGroup {
			entry = entry[:4]
		}
		packed = append(packed, entry...)
	}
	return packed, nil
}
