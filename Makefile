# Each target installs what it needs. ARGS goes to the program: make run ARGS="--port 9000"

TARGET := $(or $(CARGO_TARGET_DIR),target)
VENVS := $(TARGET)/venvs

.PHONY: run build test lint bench quality goldens

run: build
	$(TARGET)/release/voxhall serve $(ARGS)

build:
	@tools/setup.sh rust
	@tools/setup.sh espeak || echo "Going on without eSpeak NG: only English voices will work."
	cargo build --release --locked

test: lint
	@tools/setup.sh espeak
	cargo test --locked

lint: $(VENVS)/lint/installed
	@tools/setup.sh rust lint
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	$(VENVS)/lint/bin/ruff check
	$(VENVS)/lint/bin/ruff format --check
	$(VENVS)/lint/bin/mypy

# Speed beside piper-tts. Run it on an otherwise idle machine.
bench: build $(VENVS)/bench/installed
	$(VENVS)/bench/bin/python tools/bench.py $(ARGS)

# Word error rate beside piper-tts, and the waveform beside ONNX Runtime's.
quality: build $(VENVS)/quality/installed
	$(VENVS)/quality/bin/python tools/quality.py $(ARGS)

# Rewrites the reference files that the tests compare with.
goldens: build $(VENVS)/quality/installed
	$(VENVS)/quality/bin/python tools/record_goldens.py

$(VENVS)/%/installed: tools/requirements/%.txt
	@tools/setup.sh python
	python3 -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check -r $<
	touch $@
