# The machine's Node, or one that is fetched if that is too old.
NPM := ../../scripts/with-node.sh npm
INSTALLED := node_modules/.package-lock.json
VERSIONS := oldest newest

.PHONY: test quick lint bench end-to-end compile $(VERSIONS:%=test-%)

test: $(INSTALLED)
	$(NPM) run --silent test
	@$(MAKE) --no-print-directory $(VERSIONS:%=test-%)

quick: compile
	../../scripts/with-node.sh node --test --test-reporter=dot \
	    $$(ls build/test/*.test.js build/test/nest/*.test.js | grep -v /package.test)

lint bench end-to-end: $(INSTALLED)
	$(NPM) run --silent $@

compile: $(INSTALLED)
	$(NPM) exec tsc

# A copy of the build finds that folder's packages first, and the library's own for the rest.
$(VERSIONS:%=test-%): test-%: compile test/versions/%/$(INSTALLED)
	rm -rf test/versions/$*/build
	cp -r build test/versions/$*/build
	VERSIONS=$* $(NPM) --prefix test/versions/$* run --silent test

$(INSTALLED): package.json package-lock.json
	$(NPM) ci --no-audit --no-fund --loglevel error

test/versions/%/$(INSTALLED): test/versions/%/package.json test/versions/%/package-lock.json
	$(NPM) --prefix test/versions/$* ci --no-audit --no-fund --loglevel error
