# Not 6379: Debian's redis-server package starts a service of its own there.
PORT ?= 6390
REDIS_SERVER ?= redis-server
PREFIX ?= /usr/local
DIST ?= dist
SOAK ?= 30
FUZZ_SECONDS ?= 180

TARGET := $(or $(CARGO_TARGET_DIR),target)
LIBRARY := $(if $(filter /%,$(TARGET)),,$(CURDIR)/)$(TARGET)/release/libcacheguard.so
TOOL := $(TARGET)/release/cacheguard
ARM := $(TARGET)/cross/aarch64-unknown-linux-gnu
MATRIX := redis-server=7.2 redis-server=7.4 redis-server=8.8 valkey-server=9.1
MATRIX_SYSTEM := system

override REDIS_SERVER := $(if $(findstring /,$(REDIS_SERVER)),$(abspath $(REDIS_SERVER)),$(REDIS_SERVER))
export REDIS_SERVER
export CACHEGUARD_LIB := $(LIBRARY)

ACTIONLINT := actionlint=1
MYSQL := mysql-server=9

CARGO_TEST := scripts/cargo-test.sh --package cacheguard --package cacheguard-core --package cacheguard-follow
MAVEN := mvn --quiet -f clients/java

.PHONY: build build-arm module tool help run demo shop soak fuzz lint lint-module lint-libraries lint-java version dist dist-arm install
.PHONY: test lane-module lane-libraries test-module test-java test-python test-node test-spec test-matrix test-arm
.PHONY: quick-module quick-tool quick-follow quick-python quick-node quick-java quick-spec spec-drivers
.PHONY: matrix-servers bench bench-end-to-end bench-follow bench-module bench-java bench-python bench-node

build: module tool ## Build target/release/libcacheguard.so, and the tool target/release/cacheguard

module:
	@scripts/setup.sh build
	cargo build --release --locked

tool:
	@scripts/setup.sh build
	cargo build --profile tool --locked --package cacheguard-cli
	@install -C -D "$(TARGET)/tool/cacheguard" "$(TOOL)"

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

run: module ## Start a server with the module on loopback (PORT=, REDIS_SERVER=)
	@scripts/setup.sh server
	@exec scripts/run.sh "$(LIBRARY)" "$(TARGET)/run" "$(PORT)"

demo: module ## Send the same traffic to a database with and without cacheguard (DATABASE_URL=)
	@scripts/setup.sh server
	@$(MAKE) --no-print-directory -C examples demo

shop: ## Start the Spring Boot example on port 8080, beside `make run` (PORT=, SHOP_ARGS=)
	@scripts/setup.sh java
	$(MAVEN) -Ptests -DskipTests --projects :spring-shop --also-make package
	@exec java -jar examples/spring-shop/target/spring-shop.jar --spring.data.redis.port=$(PORT) $(SHOP_ARGS)

# The module's tests mostly compile and the libraries' mostly wait, so they run side by side.
test: module ## Run every test (REDIS_SERVER=)
	@scripts/setup.sh server git openssl monitoring java python node postgresql mariadb
	@$(MAKE) --no-print-directory --jobs 2 lane-module lane-libraries

lane-module:
	@MAKEFLAGS= $(MAKE) --no-print-directory test-module

lane-libraries:
	@MAKEFLAGS= $(MAKE) --no-print-directory test-python test-node test-java test-spec
	@MAKEFLAGS= $(MAKE) --no-print-directory -C examples test-demo

test-module: build ## Run the tests of the module and the tool
	@scripts/setup.sh server git openssl monitoring postgresql mariadb
	@if command -v micromamba >/dev/null; then scripts/server-path.sh $(MYSQL) >/dev/null; \
	else echo "Skipping the tests on MySQL, which comes from conda-forge by micromamba"; fi
	$(CARGO_TEST) -- $$(command -v micromamba >/dev/null || echo --skip mysql)

test-python: module ## Run the tests of the Python library
	@scripts/setup.sh server git openssl postgresql mariadb
	@$(MAKE) --no-print-directory -C clients/python test

test-node: module ## Run the tests of the Node library
	@scripts/setup.sh server openssl postgresql
	@$(MAKE) --no-print-directory -C clients/node test

test-java: module ## Run the tests of the Java libraries and the shop
	@scripts/setup.sh server java openssl postgresql mariadb
	$(MAVEN) -Ptests verify

test-spec: spec-drivers ## Run the libraries' shared scenarios
	$(MAVEN)/tests/lettuce
	$(MAVEN)/tests/lettuce -Pnewest
	@set -e; if command -v micromamba >/dev/null; then valkey=$$(scripts/server-path.sh valkey-server=9.1); \
	else echo "Skipping the scenarios on Valkey, which comes from conda-forge by micromamba"; fi; \
	VALKEY_SERVER=$$valkey $(MAKE) --no-print-directory -C clients/python spec

spec-drivers: module
	@scripts/setup.sh server java openssl
	$(MAVEN) -Ptests -DskipTests --projects :cacheguard-client-tests --also-make package
	@$(MAKE) --no-print-directory -C clients/node compile

# Each of these takes under two minutes on a warm build. CONTRIBUTING.md says what they leave out.
quick-module: module ## Test the module, without clusters, failovers, packages and earlier releases
	@scripts/setup.sh server openssl
	$(CARGO_TEST) -- --skip packaging:: --skip upgrades:: --skip panics:: --skip tool:: \
	    --skip cluster:: --skip failover::

quick-tool: build ## Test the tool, without the follower
	@scripts/setup.sh server openssl monitoring
	$(CARGO_TEST) --test server -- tool:: --skip tool::follow

quick-follow: build ## Test the follower, on PostgreSQL only
	@scripts/setup.sh server openssl postgresql
	$(CARGO_TEST) --lib --
	$(CARGO_TEST) --test server -- tool::follow --skip mysql --skip mariadb --skip binary_log

quick-python: module ## Test the Python library, on the newest Django only
	@scripts/setup.sh server git openssl postgresql
	@$(MAKE) --no-print-directory -C clients/python quick

quick-node: module ## Test the Node library, on one version of Nest
	@scripts/setup.sh server openssl postgresql
	@$(MAKE) --no-print-directory -C clients/node quick

quick-java: module ## Test the Java libraries, on one version of Spring Boot
	@scripts/setup.sh server java openssl postgresql
	$(MAVEN) -Ptests verify --projects :cacheguard-client-tests,:cacheguard-boot3-tests --also-make \
	    -Dtest='*Test,!InstallTest,!ClassPathTest,!ClientsTest,!MariaDbTest' -Dsurefire.failIfNoSpecifiedTests=false

quick-spec: spec-drivers ## Play the shared scenarios on one server
	@$(MAKE) --no-print-directory -C clients/python quick-spec

test-matrix: module ## Run the server tests on Redis 7.0, 7.2, 7.4, 8.8 and Valkey 9.1 (needs micromamba)
	@scripts/setup.sh server git openssl postgresql
	@set -e; for package in $(MATRIX_SYSTEM) $(MATRIX); do \
	    server="$(REDIS_SERVER)"; [ $$package = system ] || server=$$(scripts/server-path.sh $$package); \
	    REDIS_SERVER="$$server" $(CARGO_TEST) --test server -- --skip packaging:: --skip tool::live --skip tool::prometheus \
	        --skip mysql --skip mariadb --skip follow::binary_log --skip follow::postgresql --skip follow::spellings; \
	done

matrix-servers:
	@set -e; for package in $(MATRIX) $(MYSQL) $(ACTIONLINT); do scripts/server-path.sh $$package; done

test-arm: ## Test the aarch64 archive under qemu (needs micromamba)
	@$(MAKE) --no-print-directory dist-arm DIST="$(ARM)/dist"
	@scripts/test-arm.sh "$(ARM)/dist"

soak: module ## Run the random and fault tests for longer, with a new seed (SOAK=, SEED=)
	@scripts/setup.sh server
	SOAK=$(SOAK) SEED=$(or $(SEED),$(shell date +%s)) $(CARGO_TEST) --test server -- model:: history:: plain::histories under_load mid_stream

fuzz: ## Fuzz each parser (FUZZ_SECONDS=, SEED=)
	@scripts/setup.sh build fuzz
	@set -e; for target in $$(cargo fuzz list); do \
	    cargo fuzz run --sanitizer none $$target -- -dict=fuzz/words.dict -max_total_time=$(FUZZ_SECONDS) \
	        -seed=$(or $(SEED),0) -verbosity=0 -print_final_stats=1; \
	done

lint: lint-module lint-libraries lint-java ## Check formatting, lints and types, as CI does

lint-module:
	@scripts/setup.sh build lint
	cargo fmt --all --check
	cargo fmt --check --manifest-path fuzz/Cargo.toml
	cargo clippy --locked --workspace --all-targets --all-features -- -D warnings
	cargo clippy --locked --manifest-path fuzz/Cargo.toml --no-default-features -- -D warnings
	shellcheck .ci/run scripts/*.sh
	scripts/version.sh --check
	"$$(scripts/server-path.sh $(ACTIONLINT))"

lint-libraries:
	@$(MAKE) --no-print-directory -C examples lint
	@$(MAKE) --no-print-directory -C clients/python lint
	@$(MAKE) --no-print-directory -C clients/node lint

lint-java:
	@scripts/setup.sh java
	$(MAVEN) -Ptests,benchmark test-compile spotless:check checkstyle:check

bench: $(if $(ONLY),,bench-end-to-end bench-follow) bench-module ## Run the next three, or with ONLY= a part of the last

bench-end-to-end: build ## Measure an application on PostgreSQL behind GET and SET, cache-manager and cacheguard
	@scripts/setup.sh server postgresql
	@CACHEGUARD_TOOL="$(abspath $(TOOL))" $(MAKE) --no-print-directory -C clients/node end-to-end

bench-follow: build ## Measure the follower on PostgreSQL, MariaDB and MySQL (needs micromamba)
	@scripts/setup.sh server postgresql mariadb
	cargo bench --locked --profile client --bench follow

bench-module: module ## Measure against GET, Lua, polling, memcached and RedisBloom (PEER_BLOOM=, ONLY=)
	@scripts/setup.sh server bench
	@set -e; set -- "$(REDIS_SERVER)"; for package in redis-server=8.8 valkey-server=9.1; do \
	    if server=$$(scripts/server-path.sh $$package); then set -- "$$@" "$$server"; else echo "Skipping $$package"; fi; \
	done; cargo bench --locked --profile client --bench compare -- "$$@"

bench-java: module ## Measure the Java libraries against Spring's own cache, Redisson and JetCache (ONLY=)
	@scripts/setup.sh server java postgresql
	$(MAVEN) -Pbenchmark package
	cd clients/java/benchmark/target && java -cp "classes:$$(cat classpath)" cacheguard.benchmark.Benchmark $(ONLY)

bench-python: module ## Measure the Python library against redis-py, dogpile.cache and cashews
	@scripts/setup.sh server postgresql
	@$(MAKE) --no-print-directory -C clients/python bench

bench-node: module ## Measure the Node library against node-redis, cache-manager and BentoCache, and auto-limit (ONLY=)
	@scripts/setup.sh server postgresql
	@$(MAKE) --no-print-directory -C clients/node bench

version: ## Copy the version in Cargo.toml to the libraries and the docs
	@scripts/version.sh

dist: build ## Write an archive and a .deb to dist/ (DIST=)
	@scripts/dist.sh "$(LIBRARY)" "$(TOOL)" "$$(uname -m)" "$(DIST)"

dist-arm: build-arm ## The same for aarch64, built on another processor (needs micromamba)
	@scripts/dist.sh "$(ARM)/release/libcacheguard.so" "$(ARM)/tool/cacheguard" aarch64 "$(DIST)"

build-arm:
	@scripts/setup.sh build cross
	scripts/cargo-arm.sh build --release --locked
	scripts/cargo-arm.sh build --profile tool --locked --package cacheguard-cli

# Under sudo there is often no cargo, so a library that is already built is installed as it is.
install: $(if $(shell command -v cargo),build) ## Install the library, the tool and the example config (PREFIX=, DESTDIR=)
	@test -f "$(LIBRARY)" -a -f "$(TOOL)" || { echo "Run make first, as a user who has cargo." >&2; exit 1; }
	install -D -m 755 "$(LIBRARY)" "$(DESTDIR)$(PREFIX)/lib/redis/modules/libcacheguard.so"
	install -D -m 755 "$(TOOL)" "$(DESTDIR)$(PREFIX)/bin/cacheguard"
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/share/doc/cacheguard" redis.conf.example README.md LICENSE
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/share/cacheguard" monitoring/alerts.yml monitoring/dashboard.json
