# Packages and the fleet. The Makefile includes this after its own first target.

DIST := $(TARGET)/dist
FLEET_PROGRAMS := $(abspath $(TARGET)/fleet)
FLEET_CHECKPOINT := $(CHECKPOINTS)/fleet

.PHONY: dist dist-test fleet-test

dist: build
	@tools/deploy_setup.sh dist
	python3 tools/dist.py $(TARGET)/$(or $(PROFILE_FOLDER),release)/voxhall $(DIST)

dist-test: dist $(VENVS)/deploy/installed
	@tools/deploy_setup.sh dist-test
	$(VENVS)/deploy/bin/python tools/dist_test.py $(DIST)

# The chart on a real API server, then two replicas with S3 storage behind HAProxy, all on loopback.
fleet-test: build $(VENVS)/deploy/installed $(FLEET_CHECKPOINT)/config.json
	@tools/deploy_setup.sh fleet-test $(FLEET_PROGRAMS)
	$(VENVS)/deploy/bin/python tools/fleet_test.py $(FLEET_PROGRAMS)/bin $(FLEET_CHECKPOINT)

$(FLEET_CHECKPOINT)/config.json: | build
	mkdir -p $(@D)
	cargo run --release --locked --example small_checkpoint -- $(@D)
