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

bench: build
	bench/seal
	bench/relay
	bench/link

dist: setup
	targets/dist

setup:
	@scripts/setup
