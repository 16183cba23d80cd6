//! Stock heliograph's test vectors, which live in `../shared` beside the checkout.

use std::string::{String, ToString};
use std::vec::Vec;

use serde_json::Value;

use crate::Identity;
use crate::codec::Encode;
use crate::hex::Hex;

/// `None`, with a note, where they are absent.
pub fn load(name: &str) -> Option<Value> {
    let path = std::format!("{}/../../shared/vectors/{name}", env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read(&path).inspect_err(|error| std::eprintln!("skipped: {path}: {error}")).ok()?;
    Some(serde_json::from_slice(&text).unwrap())
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().filter(|list| !list.is_empty()).unwrap()
}

pub fn identity(value: &Value) -> Identity {
    text(&value["secret"]).parse().unwrap()
}

pub fn hex_of(value: &dyn Encode) -> String {
    let mut bytes = Vec::new();
    value.encode(&mut |part: &[u8]| bytes.extend(part));
    Hex(&bytes).to_string()
}
