package ext4

import (
	"encoding/binary"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/tree"
)

const (
	compatJournal      = 0x4
	compatXattr        = 0x8
	compatDirIndex     = 0x20
	compatSparseSuper2 = 0x200

	incompatFileType = 0x2
	incompatExtents  = 0x40
	incompatFlexBG   = 0x200

	roCompatSparseSuper = 0x1
	roCompatLargeFile   = 0x2
	roCompatHugeFile    = 0x8
	roCompatDirNlink    = 0x20
	roCompatExtraIsize  = 0x40

	minJournalBlocks = 1024
)

func superblock(g geometry, freeBlocks uint32, id []byte) []byte {
	b := make([]byte, 1024)
	inodes := g.groups * g.inodesPerGroup
	compat := uint32(compatXattr | compatDirIndex | compatSparseSuper2)
	if g.journalBlocks > 0 {
		compat |= compatJournal
		le.PutUint32(b[0xe0:], journalInode) // s_journal_inum

		var inode [inodeSize]byte
		encodeJournalInode(inode[:], g)
		b[0xfd] = 1                                        // s_jnl_backup_type: s_jnl_blocks is valid
		copy(b[0x10c:], inode[0x28:0x28+inlineSize])       // s_jnl_blocks: i_block,
		le.PutUint32(b[0x14c:], g.journalBlocks*blockSize) // then i_size
	}
	le.PutUint32(b[0x00:], inodes)
	le.PutUint32(b[0x04:], g.blocks)
	le.PutUint32(b[0x0c:], freeBlocks)
	le.PutUint32(b[0x10:], inodes-g.usedInodes)
	le.PutUint32(b[0x18:], 2)                // s_log_block_size: 1024 << 2
	le.PutUint32(b[0x1c:], 2)                // s_log_cluster_size
	le.PutUint32(b[0x20:], g.blocksPerGroup) // s_blocks_per_group
	le.PutUint32(b[0x24:], g.blocksPerGroup) // s_clusters_per_group
	le.PutUint32(b[0x28:], g.inodesPerGroup)
	le.PutUint16(b[0x36:], 0xffff) // s_max_mnt_count: never force a check
	le.PutUint16(b[0x38:], 0xef53) // s_magic
	le.PutUint16(b[0x3a:], 1)      // s_state: clean
	le.PutUint16(b[0x3c:], 2)      // s_errors: remount read-only
	le.PutUint32(b[0x4c:], 1)      // s_rev_level: dynamic
	le.PutUint32(b[0x54:], firstInode)
	le.PutUint16(b[0x58:], inodeSize)
	le.PutUint32(b[0x5c:], compat)
	le.PutUint32(b[0x60:], incompatFileType|incompatExtents|incompatFlexBG)
	le.PutUint32(b[0x64:], roCompatSparseSuper|roCompatLargeFile|roCompatHugeFile|roCompatDirNlink|roCompatExtraIsize)
	copy(b[0x68:], id)                 // s_uuid
	copy(b[0x78:], "rootfs")           // s_volume_name
	b[0xfc] = 1                        // s_def_hash_version: half MD4, with the default seed
	le.PutUint32(b[0x100:], 0x4|0x8)   // s_default_mount_opts: user_xattr, acl
	le.PutUint16(b[0x15c:], extraSize) // s_min_extra_isize
	le.PutUint16(b[0x15e:], extraSize) // s_want_extra_isize
	le.PutUint32(b[0x160:], 0x2)       // s_flags: names hash as unsigned on every architecture
	b[0x174] = 4                       // s_log_groups_per_flex
	return b
}

func encodeJournalInode(b []byte, g geometry) {
	node := tree.Node{Attributes: tree.Attributes{Type: tree.Regular, Perm: 0o600}, Links: 1}
	encodeInode(b, &node, place{size: int64(g.journalBlocks) * blockSize, start: g.journal()})
}

// journalSuperblock describes an empty journal. Unlike the rest of ext4 it is big-endian.
func journalSuperblock(g geometry, id []byte) []byte {
	b, be := make([]byte, 1024), binary.BigEndian
	be.PutUint32(b[0x00:], 0xc03b3998) // h_magic
	be.PutUint32(b[0x04:], 4)          // h_blocktype: superblock, version 2
	be.PutUint32(b[0x0c:], blockSize)
	be.PutUint32(b[0x10:], g.journalBlocks)
	be.PutUint32(b[0x14:], 1) // s_first
	be.PutUint32(b[0x18:], 1) // s_sequence
	copy(b[0x30:], id)
	be.PutUint32(b[0x40:], 1) // s_nr_users
	return b
}
