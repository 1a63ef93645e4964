package resources

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework-validators/mapvalidator"
	"github.com/hashicorp/terraform-plugin-framework-validators/stringvalidator"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fetch"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/filedigest"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fleet"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// artifactsModel is an attribute that gives a file for each architecture.
type artifactsModel map[string]artifactModel

type artifactModel struct {
	URL      *string `tfsdk:"url"`
	Checksum *string `tfsdk:"checksum"`
	Path     *string `tfsdk:"path"`
}

// artifactsAttribute is optional; the caller may change that and add validators.
func artifactsAttribute(description string) schema.MapNestedAttribute {
	sibling := func(name string) path.Expression { return path.MatchRelative().AtParent().AtName(name) }
	return schema.MapNestedAttribute{
		Optional:            true,
		MarkdownDescription: description + " The keys are `amd64` and `arm64`, each with `{ url, checksum }` or `{ path }`.",
		Validators:          []validator.Map{mapvalidator.SizeAtLeast(1), mapvalidator.NoNullValues(), mapvalidator.KeysAre(stringvalidator.OneOf(spec.Architectures()...))},
		NestedObject: schema.NestedAttributeObject{Attributes: map[string]schema.Attribute{
			"url": schema.StringAttribute{Optional: true, MarkdownDescription: "HTTP or HTTPS address of the file.",
				Validators: append(parsed(spec.ParseURL), stringvalidator.ExactlyOneOf(sibling("path")), stringvalidator.AlsoRequires(sibling("checksum")))},
			"checksum": schema.StringAttribute{Optional: true, Validators: parsed(spec.ParseDigest),
				MarkdownDescription: "`sha256:` or `sha512:` and the file's checksum. Required with `url`."},
			"path": schema.StringAttribute{Optional: true,
				MarkdownDescription: "File on the machine that runs Terraform. It is hashed at plan time, and sent to the hosts that lack it."},
		}},
	}
}

// artifacts returns an attribute's files by URL and digest, hashing local ones.
func (s *step) artifacts(at path.Path, model artifactsModel) spec.Artifacts {
	artifacts := spec.Artifacts{}
	for arch, m := range model {
		artifact := spec.Artifact{URL: clean(spec.ParseURL, m.URL), Digest: clean(spec.ParseDigest, m.Checksum)}
		if m.Path != nil {
			var err error
			if artifact.Digest, err = hashFile(localPath(*m.Path), artifact.Digest); err != nil {
				s.unreadable(at.AtMapKey(arch).AtName("path"), err)
			}
		}
		artifacts[arch] = artifact
	}
	return artifacts
}

// unreadable reports a local file that cannot be used. Terraform plans before it
// destroys, so a file that has since gone must not fail the plan of a resource
// that exists.
func (s *step) unreadable(at path.Path, err error) {
	if s.exists && errors.Is(err, fs.ErrNotExist) {
		s.diags.AddAttributeWarning(at, "Missing file", sentence(err)+" An apply will fail without it. A destroy does not need it.")
		s.postponed = true
		return
	}
	s.diags.AddAttributeError(at, "Cannot use this file", sentence(err)+" A relative path starts at the directory that Terraform runs in.")
}

// localPath reads a path as people paste it.
func localPath(text string) string {
	text = strings.TrimSpace(text)
	if home, err := os.UserHomeDir(); err == nil && (text == "~" || strings.HasPrefix(text, "~/")) {
		return filepath.Join(home, text[1:])
	}
	return text
}

// hashFile returns a file's SHA-256 digest, or checks it against a given one.
func hashFile(name string, want spec.Digest) (spec.Digest, error) {
	got, err := filedigest.Of(name, want)
	if err != nil || want == "" {
		return got, err
	}
	return want, fetch.Verify(got, want)
}

// blobs returns what a host of an architecture must be sent for one attribute:
// a local file, or a download if the pool has everything uploaded. model may be
// nil where the artifacts do not come from an attribute.
func (s *step) blobs(arch string, artifacts spec.Artifacts, model artifactsModel) []fleet.Blob {
	artifact, ok := artifacts[arch]
	switch local := model[arch].Path; {
	case local != nil:
		return []fleet.Blob{{Digest: artifact.Digest, Open: func(context.Context) (io.ReadCloser, error) { return os.Open(localPath(*local)) }}}
	case !ok || !s.pool.Upload:
		return nil
	}
	return []fleet.Blob{s.Fleet.Spool(fleet.Blob{Digest: artifact.Digest, Open: func(ctx context.Context) (io.ReadCloser, error) {
		client, err := fetch.NewClient(spec.Download{})
		if err != nil {
			return nil, err
		}
		return fetch.Open(ctx, client, artifact.URL)
	}})}
}
