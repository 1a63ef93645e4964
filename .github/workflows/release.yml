# Publishes a tag such as v1.2.3 as a release that the Terraform Registry accepts.
# The secret GPG_PRIVATE_KEY is an armored RSA key without a passphrase.
name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/test.yml

  release:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    environment: release
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version: stable
          cache: false
      - name: Import the signing key
        env:
          GPG_PRIVATE_KEY: ${{ secrets.GPG_PRIVATE_KEY }}
        run: |
          printenv GPG_PRIVATE_KEY | gpg --batch --import
          gpg --list-secret-keys --with-colons | awk -F: '$1 == "fpr" { print "GPG_FINGERPRINT=" $10; exit }' >>"$GITHUB_ENV"
      - run: make dist VERSION="${GITHUB_REF_NAME#v}"
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes --notes "Built with $(go env GOVERSION)." dist/*
