# Not 6379: Debian's redis-server package starts a service of its own there.
PORT ?= 6390
REDIS_SERVER ?= redis-server
export REDIS_SERVER

TARGET := $(or $(CARGO_TARGET_DIR),target)
LIBRARY := $(TARGET)/release/libcacheguard.so
MATRIX := redis-server=7.2 redis-server=7.4 redis-server=8.8 valkey-server=9.1

.PHONY: build help run test test-matrix lint

build: ## Build target/release/libcacheguard.so
	@scripts/setup.sh build
	cargo build --release --locked

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

run: build ## Start a server with the module on loopback (PORT=, REDIS_SERVER=)
	@scripts/setup.sh server
	@scripts/run.sh $(LIBRARY) $(TARGET)/run $(PORT)

test: build ## Run every test (REDIS_SERVER=)
	@scripts/setup.sh server
	cargo test --locked

test-matrix: build ## Run the server tests on Redis 7.0, 7.2, 7.4, 8.8 and Valkey 9.1 (needs micromamba)
	@scripts/setup.sh server
	@set -e; for package in system $(MATRIX); do \
	    server=$(REDIS_SERVER); [ $$package = system ] || server=$$(scripts/server-path.sh $$package); \
	    $$server --version; \
	    REDIS_SERVER=$$server CACHEGUARD_LIB=$(LIBRARY) cargo test --locked --test server; \
	done

lint: ## Check formatting, lints and types, as CI does
	@scripts/setup.sh build lint
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	shellcheck .ci/run scripts/*.sh
