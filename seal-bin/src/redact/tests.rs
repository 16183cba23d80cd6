use super::*;

const KEY_LINE: &str = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj";
const BEGIN: &str = "-----BEGIN RSA PRIVATE KEY-----";
const END: &str = "-----END RSA PRIVATE KEY-----";
const OWN_KEY: &str = "rQ7mW2cLp9-Zk4_TuB8nYd1Fo6Jv3RiC5wMb0qKz";

fn redactor(patterns: &[&str]) -> Redactor {
    let given = [&b"hunter2"[..], b"two\nlines", b"abab!", b"\xff\x1b[0m\x00z", b""].map(Vec::from);
    let secrets = Secrets { given: given.to_vec().into(), own: vec![OWN_KEY.into(), b"stock-token".into()].into() };
    Redactor::new(&secrets, &patterns.iter().map(|pattern| pattern.to_string()).collect::<Vec<_>>()).unwrap()
}

fn run<'a>(redactor: &mut Redactor, pieces: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut out = Vec::new();
    for piece in pieces {
        redactor.push(piece, &mut out);
    }
    redactor.finish(&mut out);
    out
}

/// In `case`, «this» must become the usual marker and ‹this› a private key's, wherever the input is split.
#[track_caller]
fn check(patterns: &[&str], case: &str) {
    let input = case.replace(['«', '»', '‹', '›'], "").into_bytes();
    let mut expected = String::new();
    for part in case.split_inclusive(['»', '›']) {
        expected += part.split(['«', '‹']).next().unwrap();
        expected += match part.chars().last() {
            Some('»') => "***REDACTED***",
            Some('›') => "***REDACTED PRIVATE KEY***",
            _ => "",
        };
    }
    let mut redactor = redactor(patterns);
    assert_eq!(String::from_utf8_lossy(&run(&mut redactor, input.chunks(1))), expected);
    for at in 0..=input.len() {
        assert_eq!(
            String::from_utf8_lossy(&run(&mut redactor, [&input[..at], &input[at..]])),
            expected,
            "split at {at}"
        );
    }
}

fn shown_before_more_comes(written: &str) -> String {
    let mut out = Vec::new();
    redactor(&[]).push(written.as_bytes(), &mut out);
    String::from_utf8(out).unwrap()
}

/// A seeded generator of numbers below its argument.
fn dice(mut state: u64) -> impl FnMut(usize) -> usize {
    move |sides| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize % sides
    }
}

#[test]
fn each_of_stocks_kinds_is_masked() {
    let names = "password passwd pwd secret token apikey api_key api-key client_secret AccountKey sas connectionstring";
    for name in names.split(' ') {
        check(&[], &format!("{name}=«v4lue» DB_{}: «x»,ok\n", name.to_uppercase()));
    }
    for vendor in ["ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-", "xoxb-", "xoxp-", "sk-0123"] {
        check(&[], &format!("«{vendor}0123456789abcDEF» («{vendor}0123456789abcDEFgh»)"));
    }
    for case in [
        r#"{"token" : "«a b,c\"d»", 'pwd':'«e f»'}; {sas=«g»};password="«unclosed» here"#,
        r#"{\"secret\": \"«abc\»"}"#,
        "postgres://app:«p:4ss»@db/x redis://:«pw»@cache HTTPS://«t0ken»@host/repo",
        "postgres://app:«p@ss»@db/x db://u:«pw»@host,bob@example",
        "Bearer «abc.def_ghi~j+k/l-==» Basic «dXNlcjpwYXNzd29yZA==»\r\n",
        "authorization: Digest «12345678» rest",
        "«AKIA0123456789ABCDEF» «ASIA0123456789ABCDEF»",
        "«eyJhbGciOi.eyJzdWIi.c2lnbmF0». \\neyJ«hbGciOi.eyJzdWIi.c2lnbmF0»",
    ] {
        check(&[], case);
    }
}

#[test]
fn our_own_secrets_and_the_given_ones_are_masked() {
    check(
        &[],
        "«hl1.eyJlIjoiYWNtZSIsInMi.c2ln-bmF0_dXJl». «hle1.AAAAAWh0dHBzOi8vcmVsYXk»\n%20hl1.«0123456789abcdef.g»",
    );
    check(&[], "x«hunter2»y hunter «two\nlines» ab«abab!» «hunter2hunter2» hunter");
    assert_eq!(run(&mut redactor(&[]), [&b"\xfe\xff\x1b[0m\x00z\xff"[..]]), b"\xfe***REDACTED***\xff");

    let path = tempfile::tempdir().unwrap();
    let public = *crate::keys::generate(&path.path().join("key")).unwrap().public();
    let masked = run(&mut redactor(&[]), [&std::fs::read(path.path().join("key")).unwrap()[..]]);
    let expected =
        format!("{{\n  \"version\": 1,\n  \"secret\": \"***REDACTED***\",\n  \"public\": \"{public}\"\n}}\n");
    assert_eq!(String::from_utf8(masked).unwrap(), expected);
}

#[test]
fn colours_neither_hide_nor_split_a_secret() {
    check(&[], "\x1b[36mpassword\x1b[0m=\x1b[1;32m«abc\x1b[Kdef»\x1b[0m next");
    check(&[], "\x1b[31m«g\x1b[mhp_0123456789abcdef»\x1b[0m «hun\x1b[1mter2» \x1b«hunter2» \x1b[«hunter2» \x1b[1");
}

#[test]
fn near_misses_and_binary_are_left_alone() {
    for case in [
        "password\n=x password: \nnext tokens=3 \"token\": \"\", \"a\": \"b\" read \"password: \" x \"y\"",
        "https://host:8080/a@b ssh://git@host https://host?mail=a@b",
        "Bearer short Basic authentication Authorization: Digest 1234567",
        "disk-0123456789abcdefghijkl ghp_0123456789abcde AKIA0123456789ABCDE ASIA0123456789ABCDEFG eyJhbGciOi.eyJzdWIi",
        "-----BEGIN CERTIFICATE-----\nMIIEvQIBADANBgkq\n-----END RSA PRIVATE KEY-----\n-----",
    ] {
        check(&[], case);
    }
    let mut roll = dice(1);
    let binary: Vec<u8> = (0..1 << 20).map(|_| roll(256) as u8).collect();
    assert!(run(&mut redactor(&[]), binary.chunks(4093)) == binary);
}

#[test]
fn a_private_key_is_masked_whole_however_it_is_printed() {
    let body = format!("{KEY_LINE}\n").repeat(6);
    for key in [
        format!("{BEGIN}\n{body}Ab3\n{END}"),
        format!("{BEGIN}\nProc-Type: 4,ENCRYPTED\nDEK-Info: DES-EDE3-CBC,0123456789ABCDEF\n\n{body}{END}"),
        format!("-----BEGIN PGP PRIVATE KEY BLOCK-----\n\n{body}Ab\n=crc4\n-----END PGP PRIVATE KEY BLOCK-----"),
    ] {
        for line_break in ["\n", "\r\n", "\n    ", "\\n", " "] {
            check(&[], &format!("before secret: ‹{}›\nafter\n", key.replace('\n', line_break)));
        }
    }
    check(&[], &format!("1 | ‹{BEGIN}›\n2 | ‹{KEY_LINE}›\n3 | ‹{KEY_LINE}\n4 | Ab3\n5 | {END}›\n"));
}

#[test]
fn a_key_with_no_end_does_not_swallow_the_log() {
    let log = "the step goes on\n".repeat(6);
    check(&[], &format!("‹{BEGIN}\n{KEY_LINE}\nMIIEvQIBAD›\n{log}{KEY_LINE}\n"));
    check(&[], &format!("id_rsa:‹{BEGIN}›\nid_dsa:‹{BEGIN}›\n{log}{END}"));
    check(&[], &format!("‹{BEGIN}\n{KEY_LINE}{BEGIN}\n{KEY_LINE}›"));
    let endless = format!("{BEGIN}\n{}", format!("{KEY_LINE}\n").repeat(2000));
    let out = run(&mut redactor(&[]), [endless.as_bytes()]);
    assert!(out.len() > endless.len() - WINDOW as usize - 100);
}

#[test]
fn a_prompt_shows_at_once_and_a_possible_secret_waits() {
    for (written, shown) in [
        ("Password: ", "Password: "),
        ("working... done", "working... done"),
        ("\r 42% [====>  ] finish\x1b[0m ", "\r 42% [====>  ] finish\x1b[0m "),
        ("token=q", "token=***REDACTED***"),
        ("it is hunter", "it is "),
        ("db://u:pa", "db://u:"),
    ] {
        assert_eq!(shown_before_more_comes(written), shown);
    }
}

#[test]
fn a_long_key_of_our_own_holds_up_no_prompt_and_shows_at_most_two_bytes() {
    for prompt in ["so far", "so farQ"] {
        assert_eq!(shown_before_more_comes(prompt), prompt);
    }
    let (mut redactor, line) = (redactor(&[]), format!("{OWN_KEY}\n"));
    for at in 0..line.len() {
        let out = run(&mut redactor, [&line[..at], &line[at..]].map(str::as_bytes));
        assert_eq!(
            String::from_utf8(out).unwrap(),
            format!("{}***REDACTED***\n", if at < 3 { &line[..at] } else { "" })
        );
    }
    assert_eq!(run(&mut redactor, line.as_bytes().chunks(1)), b"rQ***REDACTED***\n");
    check(&[], "«stock-token»");
}

#[test]
fn a_wrong_guess_at_a_secret_waits_just_as_a_right_one_does() {
    for (secret, style) in ["hunter2", OWN_KEY].into_iter().flat_map(|secret| [(secret, ""), (secret, "\x1b[0m")]) {
        for known in 3..secret.len() - 1 {
            for guess in [&secret[known..=known], "X", "-"] {
                assert_eq!(shown_before_more_comes(&format!("try {}{style}{guess}", &secret[..known])), "try ");
            }
        }
    }
    for wrong in ["hunted ", "hunted.", "hunter3"] {
        assert_eq!(shown_before_more_comes(wrong), wrong);
    }
}

#[test]
fn an_endless_line_is_held_within_a_bound_and_a_secret_in_it_is_still_masked() {
    for start in ["", "token=", "token=\"a ", "db://u:", "eyJ", BEGIN] {
        for filler in ["x", "\x1b[0m", "hunter2."] {
            let (mut redactor, mut out, piece) = (redactor(&[]), Vec::new(), filler.repeat(30_000 / filler.len()));
            redactor.push(start.as_bytes(), &mut out);
            for _ in 0..8 {
                redactor.push(piece.as_bytes(), &mut out);
                assert!(redactor.held.bytes.len().max(redactor.held.masks.len()) <= WINDOW as usize + 100);
            }
            out.extend(run(&mut redactor, [&b" - pwd=abc."[..]]));
            assert!(out.ends_with(b" pwd=***REDACTED***"));
        }
    }
}

#[test]
fn the_owners_patterns_mean_what_regular_expressions_mean() {
    check(&[r"ACME-\d{4}(-[a-f]{2,3})?"], "ACME-123 «ACME-1234»5 «ACME-1234-abc»d «ACME-1234»-a");
    check(&[r"(?i)pin (?<secret>[^a-c\s]+)"], "PIN «12»B pin \n3");
    check(&[r"\w+@corp|^id.*$|\bx+\b", "é+"], "to «bob@corp» id 1 xxa «xx»\r\n«id 2»\r\n«éé» «x»");
    check(&[r"<(?<secret>.+)>!", r"(?:a|b?)[]-]\."], "<«c>d»>! <e>\n«a].»c«-.»");
}

#[test]
fn a_counted_repeat_matches_just_those_counts_at_one_step_for_each_copy() {
    for (least, most) in (0..4).flat_map(|least| (least.max(1)..5).map(move |most| (least, most))) {
        let line = |count| {
            let text = format!("<{}>", "xy".repeat(count));
            if (least..=most).contains(&count) { format!("«{text}» ") } else { text + " " }
        };
        check(&[&format!("<(xy|z){{{least},{most}}}>")], &String::from_iter((0..6).map(line)));
    }
    check(&["<(x?){2,3}>"], "«<>» «<x>» «<xxx>» <xxxx>");
    check(&["<(|x|yz){2,}>"], "«<>» «<x>» «<yzxyzx>» <y>");
    for pattern in ["x{2,1000}", "(|x){0,500}y", "(x?){500}y"] {
        let mut automaton = Automaton::default();
        automaton.add_pattern(pattern, Meaning::Secret).unwrap();
        assert!(automaton.states.iter().all(|state| state.followers.len() <= 2), "{pattern}");
    }
}

#[test]
fn a_pattern_that_would_be_misread_is_refused() {
    let long = ["a{2000}", "((((){99}){99}){99}){99}a"].map(String::from).into_iter().chain(["(".repeat(9999)]);
    let bad = r"a* ( a) [a a\ \1 \p{L} a** a+? a{2,1} a{x} (?=a)b [[:digit:]] [z-a] [é] a^b a$b \<a a| (?<secret>a)|b";
    for pattern in bad.split(' ').chain([""]).map(String::from).chain(long) {
        let failure = Redactor::new(&Secrets::default(), std::slice::from_ref(&pattern)).err().expect(&pattern);
        assert!(failure.cause.contains(&pattern) && failure.code == 2);
    }
    let given = vec![vec![b'x'; WINDOW as usize + 1]].into();
    assert!(Redactor::new(&Secrets { given, ..Secrets::default() }, &[]).is_err());
}

#[test]
fn no_split_of_any_mixture_changes_the_result() {
    let words = [
        BEGIN, END, KEY_LINE, "\n", " ", "\"", "'", "\\", "=", ":", "@", ".", "-", "token", "://", "http", "eyJ",
        "sk-", "hunter", "2", "ab", "!", "\x1b", "[", "m", "\x1b[0m", "Bearer ", "hl1.",
    ];
    let (mut roll, mut redactor) = (dice(7), redactor(&[r"a(?<secret>b+)\S*@", "2$"]));
    for _ in 0..3000 {
        let input: String = (0..roll(60)).map(|_| words[roll(words.len())]).collect();
        let (whole, size) = (run(&mut redactor, [input.as_bytes()]), 1 + roll(9));
        assert!(run(&mut redactor, input.as_bytes().chunks(size)) == whole, "{input:?} by {size}");
        assert!(!whole.windows(7).any(|window| window == b"hunter2"), "{input:?}");
    }
}
