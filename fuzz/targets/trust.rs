//! Trusted sets and changes: what is read is written back the same, and no stranger's change applies.
#![no_main]

use heliograph_fuzz::ALICE;
use seal_core::Utc;
use seal_core::trust::{Change, TrustedSet};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(text) = str::from_utf8(input) else { return };
    if let Ok(set) = TrustedSet::parse(text) {
        assert!(set.members_line().to_string().bytes().all(|byte| matches!(byte, b' '..=b'~')));
        assert_eq!(TrustedSet::parse(&set.to_string()), Ok(set));
    }
    if let Ok(Some(change)) = Change::parse(text) {
        let name = || "a".parse().unwrap();
        assert!(TrustedSet::new(name(), name(), name(), *ALICE.public(), Utc::from_unix(0)).check(&change).is_err());
        assert_eq!(Change::parse(&change.to_string()), Ok(Some(change)));
    }
});
