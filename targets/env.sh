# shellcheck shell=sh disable=SC2034 # the scripts that source this use its variables
# What the scripts of targets/ and qemu-tests/ share. Each of them sits one directory below the checkout.

root=$(cd "$(dirname "$0")/.." && pwd -P)
cache=${HELIOGRAPH_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/heliograph}
# One for each checkout: Cargo tells fresh from stale by file times, which mean nothing between two of them.
build=${HELIOGRAPH_BUILD:-$cache/build/$(printf %s "$root" | cksum | cut -d' ' -f1)}

linux_targets='x86_64-unknown-linux-musl aarch64-unknown-linux-musl armv7-unknown-linux-musleabihf
riscv64gc-unknown-linux-musl s390x-unknown-linux-musl'
board_targets='thumbv7em-none-eabihf thumbv6m-none-eabi riscv32imac-unknown-none-elf'

zig_version=0.17.1
zigbuild_version=0.24.1
zig_home=$cache/zig-$zig_version-$zigbuild_version

cargo_home=${CARGO_HOME:-$HOME/.cargo}
rust_version=$(rustc -V | cut -d' ' -f2)
rust_source=$(rustc --print sysroot)/lib/rustlib/src/rust/library
[ -d "$rust_source" ] || rust_source=$cache/rust-src-$rust_version

PATH=$zig_home/bin:$PATH:$cache/qemu/bin

export CARGO_ZIGBUILD_CACHE_DIR="$cache/zig-cache" ZIG_GLOBAL_CACHE_DIR="$cache/zig-cache"

# is_one_of WORD LIST
is_one_of() {
	for word in $2; do [ "$word" != "$1" ] || return 0; done
	return 1
}

say() { echo "${0##*/}: $*" >&2; }

# die CAUSE NEXT
die() {
	printf '%s: %s\n  next: %s\n' "${0##*/}" "$1" "$2" >&2
	exit 1
}
