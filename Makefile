# Each target installs the system packages that it lacks; scripts/setup names them first.

PEERS := target/peers
TOOLS := target/python
WINE := target/wine
MATURIN := target/maturin

.PHONY: demo test test-all test-servers test-windows for-wine chaos lint test-gpu bench deb wheel windows macos

## Render the Mandelbrot set on this machine's best device. A debug build is ready far sooner.
demo:
	scripts/setup demo
	cargo build --locked -p kernq
	target/debug/kernq devices --local
	target/debug/kernq run examples/mandelbrot/job.toml --out out --png

## Everything that runs on a CPU.
test: $(TOOLS)/installed
	scripts/setup test
	cargo build --locked --all-targets
	cargo test --locked --no-fail-fast
	$(TOOLS)/bin/pytest -q python/tests

## Every test that needs no GPU.
test-all: test test-windows test-servers

## The tests that need servers, which run on loopback for as long as the tests do.
test-servers:
	scripts/setup test
	cargo build --locked --all-targets
	scripts/with-slurm cargo test --locked --test e2e -- --ignored slurm --test-threads 3
	scripts/with-servers cargo test --locked -- --ignored servers a_full_disk_pauses large_inputs nixos as_root

## The tests of kernq.exe, under Wine.
test-windows: for-wine
	scripts/setup test
	cargo build --locked --all-targets
	cargo test --locked --test e2e -- --ignored wine

for-wine: $(WINE)
	scripts/cross windows build --locked

## A long run of the fault harness. SEED=7 repeats a run's draws.
chaos:
	scripts/setup test
	cargo build --locked
	KERNQ_TEST_FAULTS=$(or $(FAULTS),1000) KERNQ_TEST_SEED=$(or $(SEED),$(shell date +%s)) \
		cargo test --locked --test e2e -- --exact chaos::nothing_is_lost --nocapture

## The linter and the type checker for Python, and the order of Rust modules.
lint: $(TOOLS)/installed
	python3 scripts/check_imports.py
	$(TOOLS)/bin/ruff check
	$(TOOLS)/bin/ruff format --check
	cd python && ../$(TOOLS)/bin/mypy

## The tests that need an NVIDIA GPU.
test-gpu:
	scripts/setup test
	cargo build --locked
	cargo test --locked --test e2e -- --ignored nvidia --skip nvidia_alone
	cargo test --locked --test e2e -- --ignored nvidia_alone --test-threads 1

## A Debian package, in dist/.
deb:
	scripts/setup demo
	cargo build --release --locked -p kernq
	scripts/deb

## A manylinux wheel with the Python package and the program, in dist/. Zig links it for glibc 2.28.
wheel:
	python3 -m venv $(MATURIN)
	$(MATURIN)/bin/pip install --quiet 'maturin[zig]>=1.9,<2'
	. $(MATURIN)/bin/activate && maturin build --release --zig --compatibility manylinux_2_28 --out dist

## kernq.exe, in dist/.
windows:
	scripts/cross windows build --locked --release --bin kernq
	install -D -t dist target/cross/x86_64-pc-windows-gnu/release/kernq.exe

## Lint and link the workspace for macOS, on a machine that is no Mac.
macos:
	scripts/cross macos build --locked --all-targets

## The figures of docs/performance.md. ROWS="sweep latency" picks some.
bench: $(PEERS)/installed
	cargo build --release --locked --bins --bench bench
	KERNQ_BENCH_PYTHON=$(abspath $(PEERS))/bin/python cargo bench --locked --bench bench -- $(ROWS)
	$(PEERS)/bin/python tests/bench/plot.py target/release/bench.png target/release/bench.json

$(WINE):
	scripts/wine-prefix $@

$(PEERS)/installed:
	scripts/setup test
	python3 -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet 'ray==2.61.*' pyopencl matplotlib ./python
	if command -v nvidia-smi; then $(PEERS)/bin/pip install --quiet cupy-cuda13x kernel_tuner torch; fi
	touch $@

$(TOOLS)/installed: python/pyproject.toml
	scripts/setup test
	python3 -m venv $(TOOLS)
	$(TOOLS)/bin/pip install --quiet --editable './python[dev]'
	touch $@
