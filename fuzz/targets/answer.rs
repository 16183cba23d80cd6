//! A relay's answer: any JSON array gives each of its elements, as serde_json sees them.
#![no_main]

use base64ct::{Base64, Encoding};
use seal_core::framing::{Delivery, acknowledgement, read_answer};
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut batch = Vec::new();
    let lease = read_answer(input, &mut vec![0; input.len()], &mut |delivery| {
        batch.push(if let Delivery::Message { seq, body } = delivery { Some((seq, body.to_vec())) } else { None });
    });
    if let Ok(Some(lease)) = &lease {
        assert_eq!(serde_json::from_slice::<Value>(&acknowledgement(lease).concat()).unwrap()["lease"], lease.as_str());
    }
    if let Ok(Value::Array(elements)) = serde_json::from_slice(input) {
        let message =
            |element: &Value| Some((element["seq"].as_u64()?, Base64::decode_vec(element["body"].as_str()?).ok()?));
        assert_eq!((lease, batch), (Ok(None), elements.iter().map(message).collect()));
    }

    // Stock's reading of the same, which must not depend on where the input is split.
    let as_stock = |size| {
        let (source, mut messages) = (std::io::BufReader::with_capacity(size, input), Vec::new());
        let read =
            seal_bin::v1::read_messages(source, "answer".as_ref(), |seq, body| messages.push((seq, body.clone())));
        read.ok().map(|()| messages)
    };
    assert_eq!(as_stock(3), as_stock(4096));
});
