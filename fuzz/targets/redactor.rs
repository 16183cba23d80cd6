//! The redactor: any pattern compiles or is refused, and where the output is split changes nothing.
#![no_main]

use std::cell::RefCell;

use seal_bin::redact::{Redactor, Secrets};

const SECRET: &[u8] = b"hunter2hunter2";

thread_local! {
    /// Compiling the built-in rules is slow, so inputs with no pattern of their own share one.
    static USUAL: RefCell<Redactor> = RefCell::new(Redactor::new(&secrets(), &[]).unwrap());
}

// An input that starts with a slash has a pattern on its first line.
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    match input.strip_prefix(b"/").and_then(|rest| str::from_utf8(rest).ok()?.split_once('\n')) {
        Some((pattern, text)) => {
            let own = Redactor::new(&secrets(), &[pattern.into()]);
            own.into_iter().for_each(|mut redactor| check(&mut redactor, text.as_bytes()));
        }
        None => USUAL.with_borrow_mut(|redactor| check(redactor, input)),
    }
});

fn secrets() -> Secrets {
    Secrets { given: vec![SECRET.to_vec()].into(), ..Secrets::default() }
}

fn check(redactor: &mut Redactor, text: &[u8]) {
    let [whole, split] = [usize::MAX, 1].map(|size| {
        let mut out = Vec::new();
        text.chunks(size).for_each(|piece| redactor.push(piece, &mut out));
        redactor.finish(&mut out);
        out
    });
    assert_eq!(whole.escape_ascii().to_string(), split.escape_ascii().to_string());
    assert!(!whole.windows(SECRET.len()).any(|part| part == SECRET));
}
