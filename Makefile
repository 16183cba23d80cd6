# The developer's entry points. Each installs what it needs.
.PHONY: build demo test lint qemu bench dist setup

build:
	cargo build --release --locked

demo: build
	scripts/demo

test: setup
	cargo build --workspace --locked
	cargo test --workspace --locked
	scripts/relay-contract target/debug/heliograph-relay
	qemu-tests/run

lint: setup
	scripts/lint

qemu: setup
	qemu-tests/run

# The relay's is last, since it fails if it misses a target.
bench: build
	bench/seal
	bench/link
	bench/relay

dist: setup
	targets/dist

setup:
	@scripts/setup
