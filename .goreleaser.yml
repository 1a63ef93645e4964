# What the Terraform Registry asks for. Run it through "make dist".
#
# Nothing here depends on the time, the user or the checkout's path: the same
# sources, version and Go release give the same bytes.
version: 2
project_name: terraform-provider-sandfleet

snapshot:
  version_template: "{{ .Env.VERSION }}"

before:
  hooks:
    - go run ./bootstrap/payload/generate -version {{ .Version }}

builds:
  - binary: "{{ .ProjectName }}_v{{ .Version }}"
    targets: [linux_amd64, linux_arm64, darwin_amd64, darwin_arm64, windows_amd64]
    env: [CGO_ENABLED=0]
    mod_timestamp: "946684800" # 2000-01-01, as for the license below
    flags: [-trimpath, -buildvcs=false]
    ldflags: ["-s -w -buildid= -X main.version={{ .Version }}"]

archives:
  - formats: [zip]
    name_template: "{{ .ProjectName }}_{{ .Version }}_{{ .Os }}_{{ .Arch }}"
    builds_info: { mode: 0755 }
    files:
      - src: LICENSE
        info: { mode: 0644, mtime: "2000-01-01T00:00:00Z" }

checksum:
  name_template: "{{ .ProjectName }}_{{ .Version }}_SHA256SUMS"
  extra_files:
    - glob: terraform-registry-manifest.json
      name_template: "{{ .ProjectName }}_{{ .Version }}_manifest.json"

signs:
  - artifacts: checksum
    args: [--batch, --local-user, "{{ .Env.GPG_FINGERPRINT }}", --output, "${signature}", --detach-sign, "${artifact}"]
