use std::convert::Infallible;

use base64ct::{Base64, Encoding};
use embedded_io::{BufRead, ErrorType, Read, Write};
use seal_core::framing::{Delivery, Error, Post, acknowledgement, buffer_for, post_len, read_answer};
use serde_json::{Value, json};

/// Each element as its number and body, or `None` for rubbish.
type Batch = Vec<Option<(u64, Vec<u8>)>>;

const ONE: &str = r#"{"seq":1,"body":"b25l"}"#;
const TWO: &str = r#"{"seq":2,"body":"dHdv"}"#;

fn message(seq: u64, body: &[u8]) -> Option<(u64, Vec<u8>)> {
    Some((seq, body.to_vec()))
}

/// Reads an answer whole and in pieces of every size, which must all agree.
fn read(answer: &str) -> (Batch, Result<Option<String>, Error<Infallible>>) {
    let in_pieces = |size| {
        let mut batch = Vec::new();
        let lease = read_answer(Pieces(answer.as_bytes(), size), &mut [0; buffer_for(12)], &mut |delivery| {
            batch.push(if let Delivery::Message { seq, body } = delivery { message(seq, body) } else { None });
        });
        (batch, lease.map(|lease| lease.map(|id| id.to_string())))
    };
    let whole = in_pieces(usize::MAX);
    (1..answer.len().min(100)).for_each(|size| assert_eq!(in_pieces(size), whole, "{answer} in pieces of {size}"));
    whole
}

#[test]
fn plain_and_leased_answers_are_read() {
    let both = vec![message(1, b"one"), message(2, b"two")];
    assert_eq!(read(&format!("[{ONE},{TWO}]\n")), (both.clone(), Ok(None)));
    let leased = format!(r#"{{"lease":"L-1","until":"2031-01-01T00:00:00Z","messages":[{ONE},{TWO}]}}"#);
    assert_eq!(read(&leased), (both, Ok(Some("L-1".into()))));
    assert_eq!(read("[]"), (vec![], Ok(None)));
    assert_eq!(read(r#"{"lease":"","until":"","messages":[]}"#), (vec![], Ok(None)));
}

#[test]
fn spacing_order_escapes_and_unknown_fields_change_nothing() {
    let answer = "\r\n{ \"messages\" : [ { \"id\" : [ {\"seq\": 9}, -1.5e+3, null, \"\\\"]\\\\\" ] ,\t\"b\\u006fdy\" : \
        \"\\/\\u002B8=\" , \"a key longer than sixteen bytes\": true, \"seq\" : 18446744073709551615 } ] , \"lease\" : \"x\" } ";
    assert!(serde_json::from_str::<Value>(answer).is_ok());
    assert_eq!(read(answer), (vec![message(u64::MAX, b"\xff\xef")], Ok(Some("x".into()))));
}

#[test]
fn one_malformed_message_in_a_batch_costs_only_itself() {
    let deep = format!("{}{}", r#"[{"]":"#.repeat(5000), "0") + &"}]".repeat(5000);
    let bad_seqs =
        ["-1", "1.5", "1e3", "18446744073709551616", "100000000000000000000000", "\"1\"", "null", "[1]", &deep];
    let too_large = format!("\"{}\"", "A".repeat(20));
    let bad_bodies = ["null", "7", "{}", r#""b25""#, r#""b2 5l""#, r#""=b25""#, r#""b25l\n""#, r#""é=""#, &too_large];
    let bad_seqs = bad_seqs.map(|seq| format!(r#"{{"seq":{seq},"body":"b25l"}}"#));
    let bad_bodies = bad_bodies.map(|body| format!(r#"{{"seq":1,"body":{body}}}"#));
    let others = ["null", "7", "\"text\"", "[]", "{}", r#"{"seq":1}"#, r#"{"body":"b25l"}"#, &deep].map(String::from);
    for bad in [&bad_seqs[..], &bad_bodies, &others].concat() {
        let expected = (vec![message(1, b"one"), None, message(2, b"two")], Ok(None));
        assert_eq!(read(&format!("[{ONE},{bad},{TWO}]")), expected, "{bad:.60}");
    }
}

#[test]
fn an_answer_cut_anywhere_is_cut_and_gives_no_lease_to_acknowledge() {
    let answer = format!(r#"{{"lease":"\u004c","more":[{{"a":"]"}}],"messages":[{ONE},{TWO}]}}"#);
    for length in 0..answer.len() {
        let (batch, lease) = read(&answer[..length]);
        assert_eq!(lease, Err(Error::Cut), "{}", &answer[..length]);
        assert_eq!(batch.len(), [ONE, TWO].iter().filter(|whole| answer[..length].contains(**whole)).count());
    }
}

#[test]
fn what_is_not_an_answer_is_malformed() {
    for answer in
        ["<html>Sign in</html>", "{}", "null", r#"{"error":"no"}"#, "[] []", "[,]", "[1 2]", r#"{"messages"[]}"#]
    {
        assert_eq!(read(answer).1, Err(Error::Malformed), "{answer}");
    }
}

#[test]
fn a_lease_cannot_smuggle_anything_into_its_acknowledgement() {
    for lease in
        [json!("a\",\"b"), json!("a\\"), json!("a\nb"), json!("a b"), json!("é"), json!("x".repeat(129)), json!(7)]
    {
        assert_eq!(read(&json!({"lease": lease, "messages": []}).to_string()).1, Err(Error::Malformed), "{lease}");
    }
    assert_eq!(acknowledgement(&"L-1".try_into().unwrap()).concat(), br#"{"lease":"L-1"}"#);
}

#[test]
fn a_post_is_json_of_the_stated_length_however_it_is_written() {
    let data: Vec<u8> = (0..7000_u32).map(|index| (index * 7) as u8).collect();
    for (length, seq) in (0..20).chain([3071, 3072, 3073, 7000]).zip([0, 9, 10, u64::MAX].into_iter().cycle()) {
        for piece in [1, 2, 3, 4, 5, 7000] {
            let mut post = Post::new(seq, Vec::new()).unwrap();
            data[..length].chunks(piece).for_each(|part| post.write_all(part).unwrap());
            let posted = post.finish().unwrap();
            let body = Base64::encode(&data[..length], &mut [0; 10_000]).unwrap().to_owned();
            assert_eq!(serde_json::from_slice::<Value>(&posted).unwrap(), json!({"seq": seq, "body": body}));
            assert_eq!(posted.len(), post_len(seq, length));
        }
    }
}

/// A source whose buffer holds at most so many bytes.
struct Pieces<'a>(&'a [u8], usize);

impl ErrorType for Pieces<'_> {
    type Error = Infallible;
}

impl Read for Pieces<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Infallible> {
        self.0.read(buffer)
    }
}

impl BufRead for Pieces<'_> {
    fn fill_buf(&mut self) -> Result<&[u8], Infallible> {
        Ok(&self.0[..self.0.len().min(self.1)])
    }

    fn consume(&mut self, count: usize) {
        self.0 = &self.0[count..];
    }
}
