//! Each target has one board. This picks its module and its memory map.

use std::{env, fs, io, path::PathBuf};

fn main() -> io::Result<()> {
    println!(r#"cargo::rustc-check-cfg=cfg(board, values("microbit", "mps2", "virt"))"#);
    println!("cargo::rerun-if-changed=memory");
    let board = match env::var("TARGET").unwrap_or_default().as_str() {
        "thumbv6m-none-eabi" => "microbit",
        "thumbv7em-none-eabihf" => "mps2",
        "riscv32imac-unknown-none-elf" => "virt",
        _ => return Ok(()),
    };
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default());
    fs::copy(format!("memory/{board}.x"), out.join("memory.x"))?;
    fs::write(out.join("device.x"), "")?;
    println!(r#"cargo::rustc-cfg=board="{board}""#);
    println!("cargo::rustc-link-search={}", out.display());
    println!("cargo::rustc-link-arg-bins=-Tlink.x");
    Ok(())
}
