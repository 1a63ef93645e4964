# The commands for people and for CI. "make help" lists them.

.DEFAULT_GOAL := help
.PHONY: help build install test test-race test-cgroupv2 test-kvm test-kubernetes bench demo demo-shell demo-stop lint cross vulncheck docs docs-check dist clean

# One set of flags everywhere, so that every step shares Go's build cache.
export CGO_ENABLED := 0
export GOFLAGS := -trimpath -buildvcs=false $(GOFLAGS)
export CHECKPOINT_DISABLE := 1
# The linter caches findings with their paths. Another checkout's would name
# files that it cannot read, and so escape the exclusions.
export GOLANGCI_LINT_CACHE := $(CURDIR)/bin/lint-cache

# Terraform never picks a prerelease by itself, so this is a plain version.
VERSION ?= $(patsubst v%,%,$(or $(shell git describe --tags --abbrev=0 --match 'v[0-9]*' 2>/dev/null),v0.1.0))
PLUGIN_DIR ?= $(HOME)/.terraform.d/plugins
AGENTS ?= amd64,arm64
PACKAGES ?= ./...

provider := terraform-provider-sandfleet
platform = $(shell go env GOOS)_$(shell go env GOARCH)
# The shell's "~" is not expanded in PLUGIN_DIR=~/plugins.
plugin_dir = $(PLUGIN_DIR:~/%=$(HOME)/%)
tool = "$$(scripts/tool $(1))"
tfplugindocs = terraform=$(call tool,terraform) && PATH="$$(dirname "$$terraform"):$$PATH" \
	SANDFLEET_GENERATING_DOCS=1 $(call tool,tfplugindocs)
# For a program that is only compiled, this halves the time.
unoptimized := -gcflags='all=-N -l -dwarf=false' -ldflags='-s -w'
slow_tags := kvm,cgroupv2,kubernetes

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build the provider and the sandfleet command into bin/
	go run ./bootstrap/payload/generate -arch $(AGENTS) -version $(VERSION)
	go build -ldflags '-s -w -X main.version=$(VERSION)' -o bin/$(provider) .

install: build ## Put the provider where terraform init and tofu init find it [PLUGIN_DIR=...]
	@set -e; for registry in registry.terraform.io registry.opentofu.org; do \
		dir="$(plugin_dir)/$$registry/sandfleet/sandfleet/$(VERSION)/$(platform)"; \
		mkdir -p "$$dir"; install bin/$(provider) "$$dir/$(provider)_v$(VERSION)"; \
	done
	@echo "Installed sandfleet/sandfleet $(VERSION) in $(plugin_dir)."
	$(if $(filter file,$(origin PLUGIN_DIR)),,@echo "Use it with: terraform init -plugin-dir='$(plugin_dir)'")
	@echo "Where an earlier build of $(VERSION) was used, delete .terraform.lock.hcl before init."

test: ## Run the unit and acceptance tests; the lab needs root [PACKAGES=...] [TESTFLAGS=...]
	@scripts/test $(TESTFLAGS) $(PACKAGES)

test-race: ## Run the unit tests under the race detector; needs a C compiler
	CGO_ENABLED=1 go test -race -vet=off -count 1 -timeout 20m $(TESTFLAGS) ./bootstrap/... ./provider/... ./resources/...

test-cgroupv2: ## Run the quickstart and the limits on an emulated host with cgroup v2 (root)
	go test -tags cgroupv2 -vet=off -count 1 -timeout 30m $(TESTFLAGS) ./test/cgroupv2

test-kvm: ## Run real Firecracker on an emulated host with KVM (root)
	go test -tags kvm -vet=off -count 1 -timeout 90m -v $(TESTFLAGS) ./test/kvm/...

test-kubernetes: ## Run Agent Sandbox on a real cluster in the lab (root, micromamba) [TESTFLAGS=-short]
	go test -tags kubernetes -vet=off -count 1 -timeout 30m -v $(TESTFLAGS) ./test/kubernetes
	$(if $(TESTFLAGS),,go test -tags kubernetes -vet=off -count 1 -timeout 20m -v -run InAPod ./test/acceptance/egress)

bench: ## Measure sandfleet against the usual tools (root)
	go run ./test/prepare
	go test -run '^$$' -bench . -benchtime 1x -p 1 -timeout 60m $(TESTFLAGS) ./test/bench/...

demo: ## Apply the quickstart to three lab hosts and run sandboxes there (root or sudo)
	@echo "The first run takes about 6 minutes on 2 idle cores, and later runs under one."
	@echo "== Building the provider and its agent (2 minutes the first time)"
	@$(MAKE) --no-print-directory install PLUGIN_DIR=bin/demo/plugins AGENTS="$$(go env GOARCH)" >/dev/null
	@go build -o bin/demo/lab ./test/demo
	@scripts/demo start $(call tool,$(or $(SANDFLEET_TEST_TOOL),terraform-or-tofu))

demo-shell: ## Open a shell next to the demo's hosts
	@scripts/demo shell

demo-stop: ## Stop the demo and remove its hosts
	@scripts/demo stop

lint: ## Check the Go code, the workflows, the scripts and the formatting of Terraform files
	go vet -tags $(slow_tags) ./...
	$(call tool,golangci-lint) run --build-tags $(slow_tags) ./...
	shellcheck=$(call tool,shellcheck) && git grep -lz '^#!/.*sh$$' -- ':!*.go' ':!*.md' ':!*.txt*' | xargs -0 "$$shellcheck" && \
		$(call tool,actionlint) -shellcheck "$$shellcheck" $$(git ls-files '.github/workflows/*.yml' 'examples/*github-actions.yml')
	$(call tool,terraform-or-tofu) fmt -check -diff -recursive $(wildcard examples modules)

cross: ## Check that the provider compiles for macOS and Windows
	GOOS=darwin GOARCH=arm64 go build $(unoptimized) -o /dev/null .
	GOOS=windows GOARCH=amd64 go build $(unoptimized) -o /dev/null .

vulncheck: ## Look for known vulnerabilities; needs Go's online database
	$(call tool,govulncheck) ./...

docs: ## Generate docs/ from the schemas, the help texts, templates/ and examples/
	go run ./test/commanddocs templates/guides/commands.md
	$(tfplugindocs) generate --provider-name sandfleet
	go run ./test/moduledocs modules/*/

docs-check: ## Check that docs/ is current and fit for the registry
	go run ./test/commanddocs -check templates/guides/commands.md
	$(tfplugindocs) generate --provider-name sandfleet --rendered-website-dir bin/docs >/dev/null
	@diff -ru docs bin/docs || { echo 'docs/ is out of date: run "make docs"'; exit 1; }
	$(tfplugindocs) validate --provider-name sandfleet
	go run ./test/moduledocs -check modules/*/

dist: ## Write the registry's release files to dist/ [VERSION=...] [GPG_FINGERPRINT=...]
	VERSION=$(VERSION) $(call tool,goreleaser) release --snapshot --clean $(if $(GPG_FINGERPRINT),,--skip=sign)
	cp terraform-registry-manifest.json dist/$(provider)_$(VERSION)_manifest.json
	find dist -mindepth 1 -maxdepth 1 ! -name '$(provider)_$(VERSION)_*' -exec rm -r {} +

clean: ## Remove what was built; the lab's cache stays
	rm -rf bin dist bootstrap/payload/bin/* bootstrap/payload/initbin/bin/*
