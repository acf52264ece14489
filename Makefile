# Everything builds as the caller. Only what needs root goes through sudo, and
# only if the caller is not root.

export CGO_ENABLED := 0

GO ?= go
GOLANGCI_LINT := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0

# Found now, since sudo has a PATH of its own.
export AMBERLAB_TEST_NODE ?= $(shell command -v node)

# sudo drops the environment, so the settings that the lab reads are passed on.
SETTINGS := AMBERLAB_HOME AMBERLAB_DEBIAN_SOURCES AMBERLAB_CGROUP AMBERLAB_FIRECRACKER_MEMORY http_proxy https_proxy no_proxy NODE_EXTRA_CA_CERTS
SETTINGS += AMBERLAB_TEST_NODE AMBERLAB_TEST_CHROMIUM CONSOLE_SCREENSHOTS PYTEST_ADDOPTS
ifneq ($(shell id -u),0)
AS_ROOT := sudo env $(foreach name,$(SETTINGS),$(if $($(name)),"$(name)=$($(name))"))
endif

ENVD := lab/guestinit/bin/envd
CONSOLE := dashboards/console
CONSOLE_PAGE := $(CONSOLE)/dist/app/index.html
LAB := $(AS_ROOT) bin/amberlab

TIMEOUT := 30m

# One machine at a time, so that a small host is enough.
GO_TEST = $(GO) test -count=1 -p 1 -parallel 1 -timeout $(TIMEOUT) -exec '$(AS_ROOT) env $(TEST_ENV)'

.PHONY: build envd setup demo test test-short test-library toolbox test-toolbox test-trials test-fleet test-firecracker macos python lint-python test-python lint-e2b test-e2b lint lint-console browser test-console grafana lint-grafana test-grafana-editors test-grafana bench bench-speed containers fuzz generate clean

# The last tag such as v1.2.0, with any commits since. With no tag, the commit's time and hash.
VERSION ?= $(or $(shell git describe --tags --match 'v[0-9]*' 2>/dev/null | sed -E 's/^v//; s/-([0-9]+)-(g[0-9a-f]+)$$/+\1.\2/; s/-/~/g'),$(shell TZ=UTC git log -1 --date=format-local:%Y%m%d%H%M%S --format=0.0.0+%cd.g%h 2>/dev/null),0.0.0)
LDFLAGS := -X amberlab/lab/cli.version=$(VERSION)

build: envd $(CONSOLE_PAGE)
	$(GO) build -trimpath -ldflags='$(LDFLAGS)' -o bin/amberlab ./lab/cmd/amberlab

PREFIX ?= /usr/local
STAGE := bin/stage
INSTALL = $(shell mkdir -p "$(DESTDIR)$(PREFIX)" 2>/dev/null; test -w "$(DESTDIR)$(PREFIX)" || echo sudo) env DESTDIR="$(DESTDIR)" sh $(STAGE)/install.sh

.PHONY: stage install uninstall dist test-install

stage: LDFLAGS += -s -w
stage: build
	GO="$(GO)" sh lab/dist/stage.sh bin/amberlab $(STAGE)

install: stage
	$(INSTALL) "$(PREFIX)"

uninstall: $(if $(wildcard $(STAGE)/install.sh),,stage)
	$(INSTALL) --remove "$(PREFIX)"

dist: stage
	sh lab/dist/pack.sh $(STAGE) $(VERSION) bin/dist

# Each way of installing, with a home that starts empty. `make test` lends them the prepared one.
test-install: dist
	AS_ROOT='$(AS_ROOT)' sh lab/dist/test.sh bin/dist --fresh

# A template is cached by envd's hash, so the same source must give the same bytes.
envd:
	@$(GO) list -m >/dev/null || { echo "amberlab needs Go 1.26: install it from go.dev, or any Go from 1.21, which fetches it." >&2; exit 1; }
	GOOS=linux GOARCH=amd64 GOAMD64=v1 $(GO) build -trimpath -buildvcs=false -ldflags='-s -w -buildid=' -o $(ENVD) ./envd/cmd/envd

# The folders are listed too, so that removing a file counts as a change.
$(CONSOLE_PAGE): $(shell find $(CONSOLE)/src $(CONSOLE)/cmd) $(CONSOLE)/package-lock.json $(CONSOLE)/tsconfig.json
	$(GO) run ./$(CONSOLE)/cmd/bundle $(CONSOLE)

# Only the console's linters and browser tests need these, and Node.
CONSOLE_TOOLS := $(CONSOLE)/node_modules/.package-lock.json

$(CONSOLE_TOOLS): $(CONSOLE)/package-lock.json
	cd $(CONSOLE) && npm ci

lint-console: $(CONSOLE_TOOLS)
	cd $(CONSOLE) && npm run lint

browser: $(CONSOLE_TOOLS)
	@command -v $(or $(AMBERLAB_TEST_CHROMIUM),chromium) >/dev/null || { $(AS_ROOT) apt-get update; $(AS_ROOT) env DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends chromium; }

test-console: setup browser
	$(GO_TEST) -v ./$(CONSOLE)/...

GRAFANA := dashboards/grafana
GRAFANA_TOOLS := $(GRAFANA)/node_modules/.package-lock.json
GRAFANA_OUT ?= bin/grafana
GRAFANA_ARCH ?= $(shell $(GO) env GOARCH)

$(GRAFANA_TOOLS): $(GRAFANA)/package-lock.json
	@command -v npm >/dev/null || { echo "The Grafana plugin needs Node 20 and npm." >&2; exit 1; }
	cd $(GRAFANA) && npm ci

# With -trimpath, the SDK would be compiled once more than the tests need.
grafana: $(GRAFANA_TOOLS)
	cd $(GRAFANA) && node build.mjs "$(abspath $(GRAFANA_OUT))"
	GOOS=linux GOARCH=$(GRAFANA_ARCH) $(GO) build -ldflags='-s -w' \
		-o "$(abspath $(GRAFANA_OUT))/plugins/amberlab-datasource/gpx_amberlab_linux_$(GRAFANA_ARCH)" ./$(GRAFANA)/cmd/gpx_amberlab

lint-grafana: $(GRAFANA_TOOLS)
	cd $(GRAFANA) && npm run lint

test-grafana-editors: grafana
	cd $(GRAFANA) && npm test

test-grafana: setup test-grafana-editors
	$(GO) test ./$(GRAFANA)/macro
	$(GO_TEST) ./$(GRAFANA) $(GRAFANA_TEST_FLAGS)

# Inspect AI, Harbor, ruff and mypy, for the Python package's tests and linters.
PYTHON_TOOLS := bin/python/installed
PYTHON_FOLDERS := lab/python $(wildcard lab/e2b)
RUFF_FLAGS := --config lab/python/pyproject.toml --no-cache

$(PYTHON_TOOLS): lab/python/requirements.txt lab/python/pyproject.toml lab/python/install.sh
	@python3 -c 'import ensurepip' 2>/dev/null || { $(AS_ROOT) apt-get update; $(AS_ROOT) env DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends python3-venv; }
	sh lab/python/install.sh $(@D)

python: $(PYTHON_TOOLS)

lint-python: python
	bin/python/bin/ruff check $(RUFF_FLAGS) $(PYTHON_FOLDERS)
	bin/python/bin/ruff format --check $(RUFF_FLAGS) $(PYTHON_FOLDERS)
	cd lab/python && ../../bin/python/bin/mypy

test-python: setup python
	$(GO_TEST) -v ./lab/python

E2B := lab/e2b/sdktest
E2B_PYTHON := bin/e2b-sdk/bin/python
E2B_SDKS := bin/e2b-sdk/installed $(E2B)/node_modules/.package-lock.json

# Apart from bin/python, so that the SDK has the versions that it asks for.
bin/e2b-sdk/installed: $(E2B)/requirements.txt | $(PYTHON_TOOLS)
	python3 -m venv --clear $(@D)
	$(E2B_PYTHON) -m pip install --quiet --requirement $<
	touch $@

$(E2B)/node_modules/.package-lock.json: $(E2B)/package-lock.json
	cd $(E2B) && npm ci

lint-e2b: python $(E2B_SDKS)
	bin/python/bin/mypy --strict --follow-untyped-imports --allow-untyped-calls --python-executable $(E2B_PYTHON) \
		--cache-dir bin/python-cache/e2b lab/e2b/kernel.py $(E2B)/*.py
	cd $(E2B) && npm run lint

test-e2b: setup $(E2B_SDKS)
	$(GO_TEST) -v ./lab/e2b

setup: build
	$(LAB) setup

demo: setup
	@$(AS_ROOT) unshare --net sh lab/demo.sh bin/amberlab

# Debian's ClickHouse server, for the tests. It is unpacked, so no service starts.
bin/clickhouse:
	sh monitor/index/indextest/unpack-server.sh $@ || { $(AS_ROOT) apt-get update && sh monitor/index/indextest/unpack-server.sh $@; }

# Temporal's server and an S3 server, for the tests of a fleet.
bin/fleet:
	@command -v micromamba >/dev/null || { echo "The fleet's tests need micromamba, to install Temporal and SeaweedFS from conda-forge." >&2; exit 1; }
	micromamba create --yes --quiet --prefix $(abspath $@) --channel conda-forge temporalio-cli=1.7.0 seaweedfs=4.18 || { rm -rf $@; exit 1; }

test-fleet: TIMEOUT := 2h
test-fleet: bin/fleet
	$(GO_TEST) -v -run TestHistory ./lab/campaign/fleet -runs 10000

test: build python $(E2B_SDKS) bin/fleet bin/clickhouse test-grafana-editors browser
	@command -v tshark >/dev/null || { $(AS_ROOT) apt-get update; $(AS_ROOT) env DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends tshark; }
	$(LAB) setup --vmm qemu
	$(GO_TEST) ./...
	$(MAKE) dist && AS_ROOT='$(AS_ROOT)' sh lab/dist/test.sh bin/dist
	@echo "Firecracker's driver was tested only against a stand-in for its API. The real suite did NOT run:"
	@echo "that is 'make test-firecracker FIRECRACKER=DIR'."

test-short:
	$(GO) test -short ./...

# Every built-in scenario, where `make test` takes one.
test-library: TIMEOUT := 1h
test-library: setup
	$(GO_TEST) -v -run TestLibrary ./lab/cli -library

toolbox: setup
	$(LAB) template build toolbox --vmm qemu

# Node, Go and Chromium in a guest. `make test` skips these unless the image is built.
test-toolbox: TEST_ENV := AMBERLAB_TEST_TOOLBOX=1
test-toolbox: toolbox
	$(GO_TEST) -run Toolbox ./lab/...

TRIALS ?= 1000

test-trials: TIMEOUT := 3h
test-trials: setup
	$(GO_TEST) -v -run TestTripThenSend ./lab/run -trials $(TRIALS)

SEED ?= 1
FROM ?= 0
FAULTS ?= 200
RUNS ?= 500

.PHONY: chaos soak

chaos soak: TIMEOUT := 3h
chaos: setup
	$(GO_TEST) -v -run TestChaos ./lab/chaos -seed $(SEED) -from $(FROM) -faults $(FAULTS)

soak: setup
	$(GO_TEST) -v -run TestRunsInARow ./lab/run -soak $(RUNS)

SUITE := bin/suite

test-firecracker: setup
	@test -d "$(FIRECRACKER)" || { echo "Name the folder that holds firecracker and jailer: make test-firecracker FIRECRACKER=DIR" >&2; exit 2; }
	rm -rf $(SUITE) && mkdir -p $(SUITE)/firecracker
	cp -L "$(FIRECRACKER)"/firecracker* "$(FIRECRACKER)"/jailer* $(SUITE)/firecracker/
	cp bin/amberlab lab/labtest/firecracker.sh $(SUITE)/
	cp --parents lab/demo.sh $(SUITE)/
	$(GO) test -c -o $(SUITE)/ ./vmm ./envd ./lab/run ./lab/cli ./lab/api ./lab/chaos
	$(GO) build -o bin/kvmhost ./lab/labtest/cmd/kvmhost
	$(AS_ROOT) bin/kvmhost $(SUITE) sh firecracker.sh

# The commands that read evidence, for a Mac.
MAC_ARCH ?= arm64

macos:
	GOOS=darwin GOARCH=$(MAC_ARCH) $(GO) build -trimpath -ldflags='$(LDFLAGS)' -o bin/amberlab-macos ./lab/cmd/amberlab

lint: macos lint-python lint-e2b lint-console lint-grafana
	$(GO) vet ./...
	$(GO) run $(GOLANGCI_LINT) run

# The gateway is measured against mitmproxy, which needs python3-venv unless it is installed.
MITMDUMP ?= $(or $(shell command -v mitmdump),$(CURDIR)/bin/mitmproxy/bin/mitmdump)

$(MITMDUMP):
	python3 -m venv bin/mitmproxy && bin/mitmproxy/bin/pip install --quiet mitmproxy

# A warm start is measured against these.
containers:
	@command -v runsc >/dev/null && command -v runc >/dev/null || { $(AS_ROOT) apt-get update; $(AS_ROOT) env DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends runsc runc; }

ROUNDS ?= 20

bench-speed: setup containers
	$(GO_TEST) -run '^$$' -bench Speed -benchtime 1x ./lab -rounds $(ROUNDS)

# These take their own rounds, as do the sensor's and the table of speeds.
ONCE := Gateway|Checkpoints|StoredSize

# A missed target fails this only at the end, so that it hides no other figure.
bench: TEST_ENV := MITMDUMP=$(MITMDUMP) AMBERLAB_TEST_TOOLBOX=1
bench: toolbox $(MITMDUMP) grafana bin/clickhouse browser containers
	@failed=0; take() { "$$@" -run '^$$' || failed=$$((failed + 1)); }; \
	take $(GO) test ./classifiers -bench Pack -cpu 1; \
	take $(GO) test ./replay/timeline -bench Timeline -benchtime 1x -timeout $(TIMEOUT); \
	take $(GO_TEST) ./lab -bench . -skip '$(ONCE)|SensorOnABuild|Speed' -benchtime 20x; \
	take $(GO_TEST) ./lab/run -bench FindingToPause -benchtime 100x; \
	take $(GO_TEST) ./lab -bench '$(ONCE)' -benchtime 1x; \
	take $(GO_TEST) ./monitor/index ./lab/campaign -bench . -benchtime 1x; \
	take $(GO_TEST) ./$(GRAFANA) -v -bench Panels -benchtime 1x; \
	take $(GO_TEST) ./$(CONSOLE) -v -bench MillionEvents -benchtime 1x; \
	take $(GO_TEST) ./lab -bench 'SensorOnABuild|Speed' -benchtime 1x -rounds=$(ROUNDS); \
	test $$failed = 0 || { echo "$$failed of the commands above failed, or missed a target." >&2; exit 1; }

FUZZTIME ?= 1m

fuzz:
	@grep -rHoE '^func Fuzz\w+' --include='*_test.go' . | while IFS=': ' read -r file _ name; do \
		$(GO) test -short -run '^$$' -fuzz "^$$name$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 100x "$$(dirname "$$file")" || exit; \
	done

# The BPF objects are committed, so only a change to the C needs clang, llvm and libbpf-dev.
generate:
	$(GO) generate ./...

clean:
	rm -rf bin $(ENVD) $(CONSOLE)/dist/app
