package spec

// The files in an image's bundle.
const (
	ImageExt4       = "rootfs.ext4"
	ImageEROFS      = "rootfs.erofs"
	ImageConfigFile = "image.json"
)

// ImageConfig is how an image asks to be run.
type ImageConfig struct {
	Format     int      `json:"format"`
	Entrypoint []string `json:"entrypoint,omitempty"`
	Cmd        []string `json:"cmd,omitempty"`
	Env        []string `json:"env,omitempty"`
	User       string   `json:"user,omitempty"`
	WorkingDir string   `json:"working_dir,omitempty"`
}

// Manifest is one architecture's image, whatever it was read from.
type Manifest struct {
	Config ImageConfig `json:"config"`
	// Layers are in order from the bottom.
	Layers []Layer `json:"layers,omitempty"`
}

// Layer is one tar stream, compressed or not.
type Layer struct {
	// Digest and Size describe the bytes as they are stored.
	Digest Digest `json:"digest"`
	Size   int64  `json:"size"`
	// DiffID is the digest after decompression. A bare root filesystem has none.
	DiffID Digest `json:"diff_id,omitempty"`
}

// ImageFile is a file to add to an image, on top of its layers.
type ImageFile struct {
	Path    string `json:"path"`
	Content []byte `json:"content,omitempty"`
	Mode    uint32 `json:"mode"`
	UID     uint32 `json:"uid,omitempty"`
	GID     uint32 `json:"gid,omitempty"`
}
