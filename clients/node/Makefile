# The machine's Node, or one that is fetched if that is too old.
NPM := ../../scripts/with-node.sh npm
INSTALLED := node_modules/.package-lock.json

.PHONY: test lint bench compile

test lint bench: $(INSTALLED)
	$(NPM) run --silent $@

compile: $(INSTALLED)
	$(NPM) exec tsc

$(INSTALLED): package.json package-lock.json
	$(NPM) ci --no-audit --no-fund --loglevel error
