//! What a firmware's ELF file puts in flash.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use elf::ElfBytes;
use elf::endian::LittleEndian;

use crate::Figures;

/// The crates that may hold a panic site, as docs/embedded.md lists them.
const MAY_PANIC: &[&str] = &[
    "/base64ct-",
    "/cipher-",
    "/curve25519-dalek-",
    "/hkdf-",
    "/hmac-",
    "/universal-hash-",
    "/embedded-io-",
    "/semihosting-",
    "library/core/",
    "targets/boards/",
];

pub fn flash(image: &Path) -> u64 {
    sections(image).iter().map(|(_, bytes)| bytes.len() as u64).sum()
}

/// Finds each `core::panic::Location`: the address and length of a file's name, then a line and a column.
pub fn check_panic_sites(image: &Path) -> Figures {
    let sections = sections(image);
    let text = |address: usize, length: usize| {
        let bytes = sections.iter().find_map(|(start, bytes)| bytes.get(address.checked_sub(*start)?..)?.get(..length));
        str::from_utf8(bytes?).ok().filter(|file| file.ends_with(".rs") && !file.contains('\0'))
    };
    let mut sites = BTreeSet::new();
    for (_, bytes) in &sections {
        let words = Vec::from_iter(bytes.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word) as usize));
        sites.extend(words.windows(3).filter_map(|words| Some((text(words[0], words[1])?, words[2]))));
    }
    assert!(
        sites.iter().any(|(file, _)| file.starts_with("targets/boards/")),
        "the board's own assertion was not found"
    );
    let is_listed = |file: &str| MAY_PANIC.iter().any(|name| file.contains(name));
    let unlisted = Vec::from_iter(sites.iter().filter(|(file, _)| !is_listed(file)));
    assert!(unlisted.is_empty(), "these can panic: {unlisted:#?}");
    Figures { note: format!("none in seal-core or seal-firmware; {} elsewhere", sites.len()), ..Figures::default() }
}

/// The address and contents of each section that is loaded.
fn sections(image: &Path) -> Vec<(usize, Vec<u8>)> {
    let bytes = fs::read(image).unwrap();
    let file = ElfBytes::<LittleEndian>::minimal_parse(&bytes).unwrap();
    let headers = file.section_headers().unwrap().into_iter();
    let loaded = headers.filter(|header| header.sh_flags & u64::from(elf::abi::SHF_ALLOC) != 0);
    loaded.map(|header| (header.sh_addr as usize, file.section_data(&header).unwrap().0.to_vec())).collect()
}
