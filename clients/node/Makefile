# The machine's Node, or one that is fetched if that is too old.
NPM := ../../scripts/with-node.sh npm
INSTALLED := node_modules/.package-lock.json

.PHONY: test lint bench

test lint bench: $(INSTALLED)
	$(NPM) run --silent $@

$(INSTALLED): package.json package-lock.json
	$(NPM) ci --no-audit --no-fund --loglevel error
