# Packages and the fleet. The Makefile includes this after its own first target.

DIST := $(TARGET)/dist
FLEET_PROGRAMS := $(abspath $(TARGET)/fleet)
FLEET_CHECKPOINT := $(CHECKPOINTS)/fleet

.PHONY: dist dist-test wheel-test fleet-test

dist: build
	@tools/packaging/setup.sh dist
	python3 -m tools.packaging.dist $(TARGET)/$(or $(PROFILE_FOLDER),release)/voxhall $(DIST)

dist-test: dist $(VENVS)/deploy/installed
	@tools/packaging/setup.sh dist-test
	$(VENVS)/deploy/bin/python -m tools.packaging.dist_test $(DIST)

wheel-test: dist $(VENVS)/deploy/installed
	$(VENVS)/deploy/bin/python -m tools.packaging.dist_test --only-wheel $(DIST)

# The chart on a real API server, then two replicas with S3 storage behind HAProxy, all on loopback.
fleet-test: build $(VENVS)/deploy/installed $(FLEET_CHECKPOINT)/config.json
	@tools/packaging/setup.sh fleet-test $(FLEET_PROGRAMS)
	$(VENVS)/deploy/bin/python -m tools.packaging.fleet_test $(FLEET_PROGRAMS)/bin $(FLEET_CHECKPOINT)

$(FLEET_CHECKPOINT)/config.json: | build
	mkdir -p $(@D)
	cargo run --release --locked --example small_checkpoint -- $(@D)
