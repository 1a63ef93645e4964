package spec

import (
	"fmt"
	"path"
	"strconv"
	"strings"
)

// Image is a root filesystem. A host takes it from Registry, or else from whichever of
// Manifests and Archives has its architecture.
type Image struct {
	// Manifests are by architecture. The provider uploads their layers.
	Manifests map[string]Manifest `json:"manifests,omitempty"`
	Archives  Artifacts           `json:"archives,omitempty"`
	// Registry names the image by digest. A host pulls only what has not been uploaded.
	Registry *ImageReference `json:"registry,omitempty"`

	Files      []ImageFile `json:"files,omitempty"`
	SizeMiB    int64       `json:"size_mib,omitempty"`
	MaxMiB     int64       `json:"max_mib,omitempty"`
	MaxEntries int         `json:"max_entries,omitempty"`

	// Builder identifies the init and the filesystem writer, which also decide the bytes.
	Builder string `json:"builder"`
	// Expected is, by architecture, the ext4 digest that other hosts have already produced.
	Expected map[string]Digest `json:"expected,omitempty"`
}

// ImageReference names an image in a registry. It is also the image subject's Question.
type ImageReference struct {
	Name      string `json:"name"`
	PlainHTTP bool   `json:"plain_http,omitempty"`
}

// RegistryAuth is the image subject's Secrets: the credentials for one registry.
type RegistryAuth struct {
	Username      string `json:"username,omitempty"`
	Password      string `json:"password,omitempty"`
	IdentityToken string `json:"identity_token,omitempty"`
	RegistryToken string `json:"registry_token,omitempty"`
}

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
	// Volumes are the directories that the image expects to write to, in order.
	Volumes []string `json:"volumes,omitempty"`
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
	Path string `json:"path"`
	// The content travels to hosts as the blob with this digest, which keeps records small.
	Digest  Digest `json:"digest"`
	Content []byte `json:"-"`
	Mode    uint32 `json:"mode"`
	UID     uint32 `json:"uid,omitempty"`
	GID     uint32 `json:"gid,omitempty"`
}

// ParseImagePath reads the path of a file to add to an image.
func ParseImagePath(text string) (string, error) {
	clean := path.Clean(strings.TrimSpace(text))
	switch {
	case !path.IsAbs(clean) || clean == "/" || strings.ContainsRune(clean, 0) || strings.Contains(text+"/", "/../"):
		return "", fmt.Errorf(`%q cannot name a file in the image: write an absolute path without "..", such as "/etc/motd"`, text)
	case strings.HasPrefix(clean+"/", "/.sandfleet/"):
		return "", fmt.Errorf("%q cannot be added: /.sandfleet belongs to the init", text)
	case strings.Contains(clean, "/.wh."):
		return "", fmt.Errorf(`%q cannot be added: in an image, a name that starts with ".wh." marks a deletion`, text)
	}
	return clean, nil
}

// ParseFileMode reads permissions in octal.
func ParseFileMode(text string) (uint32, error) {
	mode, err := strconv.ParseUint(strings.TrimPrefix(strings.TrimSpace(text), "0o"), 8, 12)
	if err != nil {
		return 0, fmt.Errorf(`%q is not a file mode: write octal digits, such as "0644" or "0755"`, text)
	}
	return uint32(mode), nil
}
