# Every target installs what it lacks. Only `build` and `demo` leave the cluster out.
SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.ONESHELL:
.SILENT:
.PHONY: build cluster demo test lint bench

setup = environment="$$(scripts/setup $(1))"; eval "$$environment"
compile = cargo build --release --locked

build:
	$(call setup,build)
	$(compile)
	echo "$$THAWLINE_BIN"

cluster:
	$(call setup,build)
	$(compile) --workspace
	echo "$$THAWLINE_BIN-cluster"

demo:
	$(call setup,build)
	$(compile)
	"$$THAWLINE_BIN" demo $(DEMO_FLAGS)

test:
	$(call setup,test)
	$(compile) --workspace
	cargo test --release --locked --workspace
	"$$(scripts/python-env)/bin/pytest" -q $(PYTEST_FLAGS)

lint:
	$(call setup,test)
	cargo fmt --all --check
	cargo clippy --release --locked --workspace --all-targets -- --deny warnings
	tools="$$(scripts/python-env)/bin"
	"$$tools/ruff" check
	"$$tools/ruff" format --check
	"$$tools/mypy"
	"$$tools/shellcheck" scripts/* .ci/run
	npm run --silent lint
	cd integration-tests/benchmarks
	(cd loadgen && test -z "$$(gofmt -l .)" && go vet ./...)
	mvn --batch-mode --quiet --file jvm/pom.xml compile

bench:
	$(call setup,test)
	$(compile) --workspace
	scripts/bench $(BENCH_FLAGS)
