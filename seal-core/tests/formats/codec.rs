use chacha20::ChaCha8Rng;
use rand_core::{Rng, SeedableRng};
use seal_core::codec::{Decode, Encode, encode_into, length_of};
use seal_core::{Direction, Name, wire_enum, wire_struct};

wire_struct! {
    /// One field of each kind.
    #[derive(Debug, PartialEq)]
    struct Sample<'a> {
        numbers: (u8, u16, u32, u64),
        flag: bool,
        name: Name,
        bytes: &'a [u8],
        choices: heapless::Vec<Choice<'a>, 2>,
    }
}

wire_enum! {
    #[derive(Debug, PartialEq)]
    enum Choice<'a> {
        Way { direction: Option<Direction>, } = 1,
        Text { text: &'a str, } = 4,
    }
}

const ENCODED: &[u8] = b"\x01\0\x02\0\0\0\x03\0\0\0\0\0\0\0\x04\
    \x01\0\0\0\x02db\0\0\0\x01\xff\0\0\0\x02\x01\x01\x01\x04\0\0\0\x02\xc3\xa9";

fn sample() -> Sample<'static> {
    let choices = [Choice::Way { direction: Some(Direction::ToControl) }, Choice::Text { text: "é" }].into();
    Sample { numbers: (1, 2, 3, 4), flag: true, name: "db".parse().unwrap(), bytes: &[0xff], choices }
}

fn encoded(value: &dyn Encode) -> Vec<u8> {
    encode_into(value, &mut vec![0; length_of(value)]).unwrap().to_vec()
}

#[test]
fn a_value_has_the_documented_bytes() {
    assert_eq!(encoded(&sample()), ENCODED);
    assert_eq!(Sample::decode_all(ENCODED), Some(sample()));
}

#[test]
fn whatever_decodes_is_the_one_encoding_of_its_value() {
    let (mut rng, mut decoded) = (ChaCha8Rng::seed_from_u64(0), 0);
    for _ in 0..100_000 {
        let mut bytes = ENCODED.to_vec();
        for _ in 0..=rng.next_u32() % 3 {
            let (at, byte) = (rng.next_u32() as usize % bytes.len(), (rng.next_u32() >> (rng.next_u32() % 32)) as u8);
            match rng.next_u32() % 4 {
                0 => bytes.insert(at, byte),
                1 => drop(bytes.remove(at)),
                _ => bytes[at] = byte,
            }
        }
        if let Some(value) = Sample::decode_all(&bytes) {
            assert_eq!(encoded(&value), bytes);
            decoded += 1;
        }
    }
    assert!(decoded > 1000, "only {decoded} inputs tested anything");
}

#[test]
fn a_cut_or_lengthened_encoding_is_refused() {
    assert!((0..ENCODED.len()).all(|length| Sample::decode_all(&ENCODED[..length]).is_none()));
    assert_eq!(Sample::decode_all(&[ENCODED, &[0]].concat()), None);
}

#[test]
fn a_count_or_length_past_what_there_is_room_for_is_refused() {
    assert_eq!(heapless::Vec::<u8, 2>::decode_all(b"\0\0\0\x03abc"), None);
    assert_eq!(heapless::Vec::<[u8; 0], 2>::decode_all(b"\xff\xff\xff\xff"), None);
    assert_eq!(<&[u8]>::decode_all(b"\xff\xff\xff\xffabc"), None);
}

#[test]
fn a_value_that_does_not_fit_is_not_written_in_part() {
    let mut buffer = vec![0; ENCODED.len() - 1];
    assert_eq!(encode_into(&sample(), &mut buffer), None);
    assert!(buffer.iter().all(|&byte| byte == 0));
}

#[test]
fn a_name_is_safe_in_a_path_a_url_and_a_command_line() {
    for good in ["a", "db-1.eu_W", ".hidden", "...", &"x".repeat(64)] {
        assert_eq!(Name::decode_all(&encoded(&good)).unwrap().as_str(), good);
    }
    for bad in ["", ".", "..", "-rf", "a/b", "a b", "a~b", "a\n", "a%2f", "é", &"x".repeat(65)] {
        assert_eq!(Name::decode_all(&encoded(&bad)), None, "{bad:?}");
    }
}
