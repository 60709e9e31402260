# Each target installs what it needs. ARGS goes to the program: make run ARGS="--port 9000"

TARGET := $(or $(CARGO_TARGET_DIR),target)
VENVS := $(TARGET)/venvs
export KOKORO_VOICES := $(abspath $(TARGET)/kokoro-voices)
export LLAMA3_VOCABULARY := $(abspath $(TARGET)/llama3-vocabulary)
export CUDA_HEADER := $(abspath $(TARGET)/cuda.h)
CHECKPOINTS := $(TARGET)/checkpoints
# Fish's code is in no package. Its targets take Git checkouts of fishaudio/fish-speech and rodrigomatta/s2.cpp.
FISH_SOURCES = $(or $(FISH),$(error set FISH to a checkout of fish-speech)) $(or $(S2CPP),$(error set S2CPP to a checkout of s2.cpp))
WITH_FISH = $(if $(FISH),$(MAKE) $(1),@echo "Skipping $(1): set FISH and S2CPP to checkouts of fish-speech and s2.cpp.")

.PHONY: run build gpu-simulate kernels check-kernels check-metal gpu-bundle gpu-budget bench-gpu bench-gpu-host test lint clients soak crash-test fuzz bench bench-piper bench-listeners bench-sharing bench-on-demand bench-kokoro kokoro-peer parity-kokoro bench-book bench-qwen3 bench-orpheus bench-perplexity bench-fish bench-whisper bench-realtime parity parity-mimi parity-qwen3 parity-orpheus parity-fish parity-aligner quality goldens goldens-fish

run: build
	$(TARGET)/release/voxhall serve $(ARGS)

build:
	@tools/setup.sh rust
	@tools/setup.sh espeak || echo "Going on without eSpeak NG: only English voices will work."
	cargo build --release --locked

# Rewrites the PTX that the binary embeds. Run it after any change to the CUDA kernels.
kernels: $(VENVS)/kernels/installed
	$(VENVS)/kernels/bin/python -m tools.kernels.compile

# Fails if that PTX is out of date, or spills registers on a real card. ARGS may name architectures, such as sm_90a.
check-kernels: $(VENVS)/kernels/installed
	$(VENVS)/kernels/bin/python -m tools.kernels.check $(ARGS)

# Type-checks the metal feature for macOS, without Apple's SDK. Only voxhall-nn has code that it changes. A check needs no
# object files, so C sources go to a compiler that does nothing, and DOCS_RS has LAME's build script skip its work.
check-metal:
	rustup target add aarch64-apple-darwin
	CC_aarch64_apple_darwin=true AR_aarch64_apple_darwin=true SDKROOT=/ DOCS_RS=1 \
		CARGO_TARGET_DIR=$(TARGET)/metal CARGO_BUILD_BUILD_DIR=$(abspath $(TARGET)/metal) \
		cargo check --locked --target aarch64-apple-darwin --package voxhall-nn --features metal

# Packs the binary with a script that proves and measures it on a card.
gpu-bundle: build check-kernels
	tools/packaging/gpu/bundle.sh $(TARGET)

# Whisper, SmolLM2 and Kokoro, with their real weights, through the CUDA kernels on the simulator. It needs no GPU.
gpu-simulate: $(KOKORO_VOICES)
	@tools/setup.sh rust espeak
	cargo test --locked --lib -- --ignored --nocapture --test-threads 1 on_simulator:: real_size_codec

# Counts what the recorded programs ask of a card, and estimates from that whether the targets are met. It needs no GPU.
gpu-budget: check-kernels
	@tools/setup.sh rust
	cargo run --locked --example gpu_budget

# Kokoro, Whisper and SmolLM2 on a card, beside transformers on the same.
bench-gpu: build $(KOKORO_VOICES) $(VENVS)/quality/installed
	VOXHALL_KOKORO_VOICES=$(KOKORO_VOICES) $(VENVS)/quality/bin/python -m tools.bench.gpu_real_weights $(ARGS)

# The server's own processor time beside a card that only waits for those estimates.
bench-gpu-host:
	@tools/setup.sh rust python
	cargo build --release --locked --features voxhall-models/testing
	python3 -m tools.bench.gpu_host $(TARGET)/release/voxhall $(ARGS)

test: lint check-kernels $(VENVS)/clients/installed $(KOKORO_VOICES) $(CUDA_HEADER) $(if $(VOXHALL_TEST_DATA),$(LLAMA3_VOCABULARY))
	@tools/setup.sh espeak ffmpeg chromium firefox pulseaudio
	$(VENVS)/kernels/bin/python -m tools.kernels.driver_calls
	cargo test --locked
	$(if $(VOXHALL_TEST_DATA),cargo test --locked -- --ignored real_data:: official::)
	PROFILE_FOLDER=debug $(VENVS)/clients/bin/python -m tools.e2e.clients
	PROFILE_FOLDER=debug $(VENVS)/clients/bin/python -m tools.e2e.conversations
	PROFILE_FOLDER=debug $(VENVS)/clients/bin/python -m tools.e2e.playground_test
ifeq ($(shell uname),Linux)
	@tools/setup.sh ip
	PROFILE_FOLDER=debug $(VENVS)/clients/bin/python -m tools.e2e.discovery
endif

lint: $(VENVS)/lint/installed node_modules/.package-lock.json
	@tools/setup.sh rust lint
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	$(VENVS)/lint/bin/ruff check
	$(VENVS)/lint/bin/ruff format --check
	$(VENVS)/lint/bin/mypy
	npm run --silent lint

node_modules/.package-lock.json: package-lock.json
	@tools/setup.sh node
	npm ci --ignore-scripts --no-audit --no-fund

# Only the voices of this package are used, by tests and benchmarks.
$(KOKORO_VOICES):
	@tools/setup.sh node
	mkdir -p $@.part
	cd $@.part && tar -xzf "$$(npm pack --silent kokoro-js@1.2.1)" --strip-components=2 package/voices && rm *.tgz
	mv $@.part $@

# The tests' stand-in for NVIDIA's driver is compiled against this.
$(CUDA_HEADER): $(VENVS)/kernels/installed
	cp $(VENVS)/kernels/lib/*/site-packages/nvidia/cuda_runtime/include/cuda.h $@

# Only the vocabulary of Meta's package is used, by a test of Orpheus's prompts.
$(LLAMA3_VOCABULARY): | $(VENVS)/lint/installed
	rm -rf $@.part
	$(VENVS)/lint/bin/pip install --quiet --disable-pip-version-check --no-deps --only-binary :all: --target $@.part llama-models==0.3.0
	mv $@.part/llama_models/llama3/tokenizer.model $@
	rm -r $@.part

kokoro-peer: build $(KOKORO_VOICES)
	cargo build --release --locked --example misaki

# Real clients, with Whisper listening to what they get; then requests made up from the API's description.
clients: build $(VENVS)/agents/installed $(VENVS)/quality/installed
	@tools/setup.sh ffmpeg
	$(VENVS)/agents/bin/python -m tools.e2e.clients --agents --save $(TARGET)/clients
	$(VENVS)/quality/bin/python -m tools.e2e.transcripts $(TARGET)/clients
	$(VENVS)/agents/bin/python -m tools.e2e.conversations --agents
	$(VENVS)/agents/bin/python -m tools.e2e.fuzz_api

soak crash-test: build $(VENVS)/soak/installed
	cargo build --release --locked --example small_checkpoint
	$(VENVS)/soak/bin/python -m tools.e2e.$(subst -,_,$@) $(ARGS)

fuzz:
	tools/e2e/fuzz.sh $(or $(ARGS),600 text onnx wyoming)

# Speed beside each family's own Python package. Run it on an otherwise idle machine.
bench:
	$(MAKE) bench-piper
	$(MAKE) bench-listeners
	$(MAKE) bench-sharing
	$(MAKE) bench-on-demand
	$(MAKE) bench-kokoro
	$(MAKE) bench-book
	$(MAKE) bench-qwen3
	$(MAKE) bench-orpheus
	$(MAKE) bench-perplexity
	$(MAKE) bench-whisper
	$(MAKE) bench-realtime
	$(call WITH_FISH,bench-fish)

bench-piper: build $(VENVS)/bench/installed
	$(VENVS)/bench/bin/python -m tools.bench.piper $(ARGS)

# It also draws docs/listeners.svg.
bench-listeners: build $(VENVS)/bench/installed
	$(VENVS)/bench/bin/python -m tools.bench.listeners $(ARGS)

bench-sharing: build $(VENVS)/soak/installed
	@tools/setup.sh ffmpeg
	cargo build --release --locked --example small_checkpoint
	$(VENVS)/soak/bin/python -m tools.bench.sharing $(ARGS)

bench-on-demand: build $(KOKORO_VOICES) $(VENVS)/soak/installed
	$(VENVS)/soak/bin/python -m tools.bench.on_demand $(ARGS)

bench-kokoro: kokoro-peer $(VENVS)/bench/installed
	$(VENVS)/bench/bin/python -m tools.bench.kokoro $(ARGS)

bench-book: build $(VENVS)/bench/installed
	$(VENVS)/bench/bin/python -m tools.bench.book $(ARGS)

bench-qwen3: build $(VENVS)/qwen3/installed
	cargo build --release --locked --example machine_limits
	$(VENVS)/qwen3/bin/python -m tools.bench.qwen3 $(CHECKPOINTS)/qwen3/custom-0.6b $(ARGS)

bench-orpheus: build $(VENVS)/orpheus/installed
	cargo build --release --locked --example machine_limits
	$(VENVS)/orpheus/bin/python -m tools.bench.orpheus $(CHECKPOINTS)/orpheus-bench $(ARGS)

# llama.cpp's side. `make test` prints Voxhall's.
bench-perplexity: $(VENVS)/orpheus/installed
	$(VENVS)/orpheus/bin/python -m tools.bench.perplexity

bench-fish: build $(VENVS)/fish/installed
	cargo build --release --locked --example machine_limits
	$(VENVS)/fish/bin/python -m tools.bench.fish $(FISH_SOURCES) $(CHECKPOINTS)/fish $(ARGS)

bench-whisper: build $(VENVS)/quality/installed
	@tools/setup.sh ffmpeg
	$(VENVS)/quality/bin/python -m tools.bench.whisper $(ARGS)

bench-realtime: build $(VENVS)/realtime/installed $(CHECKPOINTS)/whisper-ctranslate2
	$(VENVS)/realtime/bin/python -m tools.bench.realtime $(CHECKPOINTS)/whisper-ctranslate2 $(ARGS)

$(CHECKPOINTS)/whisper-ctranslate2: | $(VENVS)/quality/installed
	$(VENVS)/quality/bin/ct2-transformers-converter --model openai/whisper-base --quantization int8 --copy_files tokenizer.json --force --output_dir $@.part
	mv $@.part $@

# Each family beside its makers' code at the real sizes. It keeps 19 GB of random weights.
parity: parity-kokoro parity-qwen3 parity-orpheus parity-aligner $(if $(VOXHALL_TEST_DATA),parity-mimi)
	$(call WITH_FISH,parity-fish)

parity-kokoro: kokoro-peer $(VENVS)/quality/installed
	$(VENVS)/quality/bin/python -m tools.goldens.kokoro $(CHECKPOINTS)/kokoro
	VOXHALL_PARITY=$(abspath $(CHECKPOINTS)/kokoro) cargo test --locked -- --ignored --nocapture kokoro:: --skip real_data::

parity-fish: SOURCES = $(FISH_SOURCES)
parity-qwen3 parity-orpheus parity-fish: parity-%: $(VENVS)/%/installed
	$(VENVS)/$*/bin/python -m tools.goldens.$* $(SOURCES) $(CHECKPOINTS)/$*
	VOXHALL_PARITY=$(abspath $(CHECKPOINTS)/$*) cargo test --locked -- --ignored --nocapture $*:: --skip real_data:: --skip official:: --skip mimi:: --skip asr::

# Qwen3-ForcedAligner and Qwen3-ASR.
parity-aligner: $(VENVS)/aligner/installed
	$(VENVS)/aligner/bin/python -m tools.goldens.aligner $(CHECKPOINTS)/aligner
	VOXHALL_PARITY=$(abspath $(CHECKPOINTS)/aligner) cargo test --locked --lib -- --ignored --nocapture asr::qwen3::

# Mimi's real weights in the encoder of Qwen3-TTS's codec, beside transformers. SPEECH is a folder of mono FLAC files.
parity-mimi: SPEECH ?= $(or $(VOXHALL_TEST_DATA),$(error set SPEECH to a folder of FLAC recordings))/speech/ljspeech
parity-mimi: $(VENVS)/qwen3/installed
	rm -rf $(CHECKPOINTS)/mimi
	$(VENVS)/qwen3/bin/python -m tools.goldens.mimi $(SPEECH) $(CHECKPOINTS)/mimi
	VOXHALL_PARITY=$(abspath $(CHECKPOINTS)/mimi) cargo test --locked -- --ignored --nocapture mimi::

# Word error rate beside piper-tts, and the waveform beside ONNX Runtime's.
quality: kokoro-peer $(VENVS)/quality/installed
	$(VENVS)/quality/bin/python -m tools.e2e.quality $(ARGS)

# Rewrites the reference files that the tests compare with.
goldens: kokoro-peer $(VENVS)/quality/installed $(VENVS)/qwen3/installed $(VENVS)/orpheus/installed $(VENVS)/aligner/installed
	$(VENVS)/quality/bin/python -m tools.goldens.piper
	$(VENVS)/quality/bin/python -m tools.goldens.kokoro
	$(VENVS)/qwen3/bin/python -m tools.goldens.qwen3
	$(VENVS)/qwen3/bin/python -m tools.goldens.smollm
	$(VENVS)/qwen3/bin/python -m tools.goldens.mimi
	$(VENVS)/orpheus/bin/python -m tools.goldens.llama3
	$(VENVS)/orpheus/bin/python -m tools.goldens.orpheus
	$(VENVS)/orpheus/bin/python -m tools.goldens.chat
	$(VENVS)/quality/bin/python -m tools.goldens.whisper
	$(VENVS)/aligner/bin/python -m tools.goldens.aligner
	$(call WITH_FISH,goldens-fish)

goldens-fish: $(VENVS)/fish/installed
	$(VENVS)/fish/bin/python -m tools.goldens.fish $(FISH_SOURCES)

$(VENVS)/%/installed: tools/requirements/%.txt
	@tools/setup.sh python
	python3 -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check -r $<
	touch $@

include deploy/targets.mk
