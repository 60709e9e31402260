# Each target installs what it needs. ARGS goes to the program: make run ARGS="--port 9000"

TARGET := $(or $(CARGO_TARGET_DIR),target)
VENVS := $(TARGET)/venvs
CHECKPOINTS := $(TARGET)/checkpoints

.PHONY: run build test lint clients bench bench-piper bench-qwen3 bench-orpheus bench-whisper parity parity-qwen3 parity-orpheus quality goldens

run: build
	$(TARGET)/release/voxhall serve $(ARGS)

build:
	@tools/setup.sh rust
	@tools/setup.sh espeak || echo "Going on without eSpeak NG: only English voices will work."
	cargo build --release --locked

test: lint $(VENVS)/clients/installed
	@tools/setup.sh espeak ffmpeg
	cargo test --locked
	PROFILE_FOLDER=debug $(VENVS)/clients/bin/python tools/clients.py

lint: $(VENVS)/lint/installed
	@tools/setup.sh rust lint
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	$(VENVS)/lint/bin/ruff check
	$(VENVS)/lint/bin/ruff format --check
	$(VENVS)/lint/bin/mypy

# Real clients, with Whisper listening to what they get; then requests made up from the API's description.
clients: build $(VENVS)/agents/installed $(VENVS)/quality/installed
	@tools/setup.sh ffmpeg
	$(VENVS)/agents/bin/python tools/clients.py --agents --save $(TARGET)/clients
	$(VENVS)/quality/bin/python tools/transcripts.py $(TARGET)/clients
	$(VENVS)/agents/bin/python tools/fuzz_api.py

# Speed beside each family's own Python package. Run it on an otherwise idle machine.
bench:
	$(MAKE) bench-piper
	$(MAKE) bench-qwen3
	$(MAKE) bench-orpheus
	$(MAKE) bench-whisper

bench-piper: build $(VENVS)/bench/installed
	$(VENVS)/bench/bin/python tools/piper_bench.py $(ARGS)

bench-qwen3: build $(VENVS)/qwen3/installed
	cargo build --release --locked --example machine_limits
	$(VENVS)/qwen3/bin/python tools/qwen3_bench.py $(CHECKPOINTS)/qwen3/custom-0.6b $(ARGS)

bench-orpheus: build $(VENVS)/orpheus/installed
	cargo build --release --locked --example machine_limits
	$(VENVS)/orpheus/bin/python tools/orpheus_bench.py $(CHECKPOINTS)/orpheus-bench $(ARGS)

bench-whisper: build $(VENVS)/quality/installed
	$(VENVS)/quality/bin/python tools/whisper_bench.py $(ARGS)

# Each family beside its makers' code at the real sizes. It keeps 10 GB of random weights.
parity: parity-qwen3 parity-orpheus

parity-qwen3 parity-orpheus: parity-%: $(VENVS)/%/installed
	$(VENVS)/$*/bin/python tools/$*_goldens.py $(CHECKPOINTS)/$*
	VOXHALL_PARITY=$(abspath $(CHECKPOINTS)/$*) cargo test --locked -- --ignored --nocapture $*::

# Word error rate beside piper-tts, and the waveform beside ONNX Runtime's.
quality: build $(VENVS)/quality/installed
	$(VENVS)/quality/bin/python tools/quality.py $(ARGS)

# Rewrites the reference files that the tests compare with.
goldens: build $(VENVS)/quality/installed $(VENVS)/qwen3/installed $(VENVS)/orpheus/installed
	$(VENVS)/quality/bin/python tools/piper_goldens.py
	$(VENVS)/qwen3/bin/python tools/qwen3_goldens.py
	$(VENVS)/qwen3/bin/python tools/smollm_goldens.py
	$(VENVS)/orpheus/bin/python tools/orpheus_goldens.py
	$(VENVS)/orpheus/bin/python tools/chat_goldens.py
	$(VENVS)/quality/bin/python tools/whisper_goldens.py

$(VENVS)/%/installed: tools/requirements/%.txt
	@tools/setup.sh python
	python3 -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check -r $<
	touch $@
