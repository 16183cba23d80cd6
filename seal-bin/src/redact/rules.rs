//! What is masked by default: all of stock heliograph's kinds, and our own tokens and codes.

use super::pattern::Meaning;

const SECRETS: &[&str] = &[
    // An assignment, as in a key file. Its quotes may be escaped, and a quoted value may hold blanks.
    concat!(
        r"(?i)(pass(word|wd|phrase)|pwd|secret([_-]?(access[_-]?)?key)?|token|api[_-]?key|accountkey|sas",
        r#"|connectionstring)(\\?["'])?[ \t]*[:=][ \t]*("#,
        r#"(\\?["'])?(?<secret>([^"'\s,;}\\]|\\[^"'\s])[^"'\s,;}]*)"#,
        r#"|"(?<secret>([^"\s,;}\\]|\\.)([^"\\]|\\.)*)""#,
        r"|'(?<secret>[^'\s,;}][^']*)')",
    ),
    // A URL's password, or a token in its user's place.
    r#"://[^/@:\s]*:(?<secret>[^/@\s]+(?:@[^/@\s,;"']+)*)@"#,
    r"(?i)https?://(?<secret>[^/@:?#,\s]+)@",
    // HTTP credentials.
    r"Bearer (?<secret>[\w.~+/-]{16,}=*)",
    r"Basic (?<secret>[A-Za-z0-9+/]{16,}=*)",
    r"(?i)authorization:[ \t]*[\w-]+[ \t]+(?<secret>\S{8,})",
    // Vendors' tokens.
    r"\b(gh[pousr]_|github_pat_)\w{16,}",
    r"\bA[KS]IA[0-9A-Z]{16}\b",
    r"\b(?<secret>A[KS]IA[0-9A-Z]{16})[a-z_]",
    r"\bxox[abposr]-[\w-]{10,}",
    r"\bglpat-[\w-]{16,}",
    r"\bsk-[\w-]{20,}",
    // A JWT; then a relay token or an enrolment code. Inside a word their fixed start is left
    // showing, since otherwise every last `e` or `h` of a prompt would have to wait for more.
    r"\beyJ[\w-]{6,}\.[\w-]{6,}\.[\w-]{6,}",
    r"eyJ(?<secret>[\w-]{6,}\.[\w-]{6,}\.[\w-]{6,})",
    r"\bhle?1\.[\w-]{16,}(\.[\w-]+)?",
    r"hle?1\.(?<secret>[\w-]{16,}(\.[\w-]+)?)",
];

pub fn built_in<'a>() -> impl Iterator<Item = (&'a str, Meaning)> {
    SECRETS.iter().map(|pattern| (*pattern, Meaning::Secret)).chain([
        (r"-----BEGIN ([A-Z0-9]+ ){0,3}PRIVATE KEY( BLOCK)?-----", Meaning::KeyBegins),
        (r"-----END ([A-Z0-9]+ ){0,3}PRIVATE KEY( BLOCK)?-----(?<secret>)", Meaning::KeyEnds),
    ])
}
