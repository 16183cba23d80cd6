//! The real relay, as its clients and its operator meet it. Every server here is on loopback.

mod contract;
mod deployment;
mod faults;
mod limits;
mod operation;
mod parsers;
mod storage;
mod support;
mod tokens;

/// Requests and replies of the station `s` in the estate `e`.
const C2S: &str = "/v1/e/s/c2s";
const S2C: &str = "/v1/e/s/s2c";
