use seal_core::Identity;
use seal_core::link::{Code, CodeError};

#[test]
fn a_code_of_any_length_is_base64url_and_nothing_else() {
    let control = *Identity::from_bytes(&[1; 64]).public();
    for token in ["???>>>~~~", "???>>>~~~a", "???>>>~~~ab"] {
        let (estate, station) = ("e".parse().unwrap(), "s".parse().unwrap());
        let code = Code { relay: "http://r", estate, station, token, control, secret: [0xfb; 16], expires: u64::MAX };
        let mut text = String::new();
        code.write(&mut [0; 256], &mut text).unwrap();
        let read = |text: String| Code::parse(&text, &mut [0; 256]).map(|read| read == code);

        assert_eq!(read(format!("\u{201c}{}\u{a0}{}\u{201d}", &text[..40], &text[40..])), Ok(true));
        for other in [text.replace('-', "+"), text.replace('_', "/"), format!("{text}="), format!("{text}==")] {
            assert_eq!(read(other), Err(CodeError::Damaged));
        }
    }
}
