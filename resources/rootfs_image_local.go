package resources

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"slices"

	"github.com/hashicorp/terraform-plugin-framework-validators/int64validator"
	"github.com/hashicorp/terraform-plugin-framework-validators/mapvalidator"
	"github.com/hashicorp/terraform-plugin-framework-validators/stringvalidator"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/filedigest"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fleet"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/source"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// maxImageFilesMiB bounds an image's own files together, which are held in memory.
const maxImageFilesMiB = 256

type imageFileModel struct {
	Content *string `tfsdk:"content"`
	Source  *string `tfsdk:"source"`
	Mode    *string `tfsdk:"mode"`
	UID     *uint32 `tfsdk:"uid"`
	GID     *uint32 `tfsdk:"gid"`
}

func imageFilesAttribute() schema.Attribute {
	id := func(what string) schema.Attribute {
		return schema.Int64Attribute{Optional: true, Validators: []validator.Int64{int64validator.Between(0, math.MaxUint32-1)},
			MarkdownDescription: "Number of the " + what + " that owns the file. Defaults to `0`."}
	}
	return schema.MapNestedAttribute{
		Optional:   true,
		Validators: []validator.Map{mapvalidator.KeysAre(parsed(spec.ParseImagePath)...), mapvalidator.NoNullValues()},
		MarkdownDescription: fmt.Sprintf("Files to add or replace, by absolute path in the image, up to %d MiB in all. "+
			"Missing directories are made. Keep credentials out: every sandbox gets these files.", maxImageFilesMiB),
		NestedObject: schema.NestedAttributeObject{Attributes: map[string]schema.Attribute{
			"content": schema.StringAttribute{Optional: true, MarkdownDescription: "Text of the file.",
				Validators: []validator.String{stringvalidator.ExactlyOneOf(path.MatchRelative().AtParent().AtName("source"))}},
			"source": schema.StringAttribute{Optional: true,
				MarkdownDescription: "In place of `content`: a file on the machine that runs Terraform. It is hashed at plan time."},
			"mode": schema.StringAttribute{Optional: true, Validators: parsed(spec.ParseFileMode),
				MarkdownDescription: "Permissions in octal. Defaults to `0644`."},
			"uid": id("user"),
			"gid": id("group"),
		}},
	}
}

func (s *step) imageFiles(models map[string]imageFileModel) []spec.ImageFile {
	files, room := map[string]spec.ImageFile{}, int64(maxImageFilesMiB<<20)
	for _, key := range slices.Sorted(maps.Keys(models)) {
		m, at := models[key], path.Root("files").AtMapKey(key)
		file := spec.ImageFile{
			Path: clean(spec.ParseImagePath, &key), Content: []byte(or(m.Content, "")),
			Mode: clean(spec.ParseFileMode, cmp.Or(m.Mode, new("0644"))), UID: or(m.UID, 0), GID: or(m.GID, 0),
		}
		if m.Source != nil {
			var err error
			if file.Content, err = readAtMost(localPath(*m.Source), room+1); err != nil {
				s.unreadable(at.AtName("source"), err)
			}
		}
		if room -= int64(len(file.Content)); room < 0 {
			s.diags.AddAttributeError(at, "Files too large", fmt.Sprintf("The files add up to more than %d MiB. Put large ones into a layer of the image.", maxImageFilesMiB))
			return nil
		}
		if _, taken := files[file.Path]; taken {
			s.diags.AddAttributeError(at, "Duplicate file", fmt.Sprintf("Two keys both mean %s. Keep one.", file.Path))
		}
		file.Digest = spec.DigestOfBytes(file.Content)
		files[file.Path] = file
	}
	return slices.SortedFunc(maps.Values(files), func(a, b spec.ImageFile) int { return cmp.Compare(a.Path, b.Path) })
}

func readAtMost(name string, limit int64) ([]byte, error) {
	f, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, limit))
}

// localImages holds the open archives, by architecture.
type localImages map[string]*source.Image

func closeImages(images localImages) {
	for _, img := range images {
		_ = img.Close() // they were only read
	}
}

// imageSources fills in want's Archives and Manifests. A local archive is taken apart here,
// so that a host is sent only the layers that it lacks.
func (s *step) imageSources(model artifactsModel, want *spec.Image) localImages {
	local, remote := localImages{}, artifactsModel{}
	want.Manifests = map[string]spec.Manifest{}
	for arch, m := range model {
		if m.Path == nil {
			remote[arch] = m
		} else if img, err := openImage(s.ctx, localPath(*m.Path), arch, clean(spec.ParseDigest, m.Checksum)); err != nil {
			s.unreadable(path.Root("source").AtMapKey(arch).AtName("path"), err)
		} else {
			local[arch], want.Manifests[arch] = img, img.Manifest
		}
	}
	want.Archives = s.artifacts(path.Root("source"), remote)
	return local
}

func openImage(ctx context.Context, name, arch string, checksum spec.Digest) (*source.Image, error) {
	file, tag := source.SplitTag(name)
	if checksum != "" {
		if _, err := hashFile(file, checksum); err != nil {
			return nil, err
		}
	}
	img, err := source.Open(name, arch, "")
	if err != nil {
		return nil, err
	}
	err = img.Identify(ctx, func(i int, open func() (io.ReadCloser, error)) (spec.Digest, error) {
		return filedigest.OfPart(file, fmt.Sprint(tag, arch, i, img.Layers[i].DiffID), "", open)
	})
	if err != nil {
		_ = img.Close()
		return nil, err
	}
	return img, nil
}

func layerBlobs(img *source.Image) []fleet.Blob {
	blobs := make([]fleet.Blob, len(img.Layers))
	for i, layer := range img.Layers {
		blobs[i] = fleet.Blob{Digest: layer.Digest, Open: func(ctx context.Context) (io.ReadCloser, error) { return img.Open(ctx, i) }}
	}
	return blobs
}

func bytesBlob(digest spec.Digest, content []byte) fleet.Blob {
	return fleet.Blob{Digest: digest, Open: func(context.Context) (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content)), nil }}
}
