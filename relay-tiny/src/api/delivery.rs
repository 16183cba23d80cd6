//! The answer to a poll that found messages: JSON around bodies that stay in the spool until they are sent.

use std::fmt::Write;
use std::io;
use std::time::Duration;

use serde_json::Value;

use crate::gate::Download;
use crate::rfc3339;
use crate::store::{Message, Taken};

pub struct Delivery {
    taken: Taken,
    /// All of the answer but the bodies.
    frame: String,
    /// For each message, the place in the frame where its body belongs.
    gaps: Vec<usize>,
    len: u64,
}

impl Delivery {
    pub fn new(taken: Taken, lease: Option<Duration>) -> Self {
        let (estate, station) = (Value::from(&*taken.queue.estate), Value::from(&*taken.queue.station));
        let queue = format!(r#""estate":{estate},"station":{station},"dir":"{}""#, taken.queue.direction.as_str());
        let mut frame = lease.map_or_else(String::new, |lease| {
            format!(r#"{{"lease":"{}","until":"{}","messages":"#, taken.lease, rfc3339(crate::unix_time() + lease))
        });
        let mut gaps = Vec::with_capacity(taken.messages.len());
        for Message { id, seq, accepted, .. } in &taken.messages {
            let (before, at) = (if gaps.is_empty() { '[' } else { ',' }, rfc3339(Duration::from_millis(*accepted)));
            let _ = write!(frame, r#"{before}{{"id":"{id}",{queue},"at":"{at}","seq":{seq},"body":""#);
            gaps.push(frame.len());
            frame.push_str("\"}");
        }
        frame.push_str(if lease.is_some() { "]}\n" } else { "]\n" });
        let len = frame.len() as u64 + taken.messages.iter().map(|message| u64::from(message.len)).sum::<u64>();
        Self { taken, frame, gaps, len }
    }
}

impl Download for Delivery {
    fn len(&self) -> u64 {
        self.len
    }

    fn read_at(&mut self, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        let mut window = Window { skip: position, buffer };
        let mut from = 0;
        let bodies = self.gaps.iter().copied().zip(self.taken.messages.iter().map(Some));
        for (gap, message) in bodies.chain([(self.frame.len(), None)]) {
            if let Some((start, part)) = window.over(gap - from) {
                part.copy_from_slice(&self.frame.as_bytes()[from + start..][..part.len()]);
            }
            if let Some(message) = message
                && let Some((start, part)) = window.over(message.len as usize)
            {
                self.taken.read_body(message, start, part)?;
            }
            from = gap;
        }
        Ok(())
    }

    fn weight(&self) -> usize {
        self.frame.capacity() + self.gaps.len() * size_of::<(usize, Message)>()
    }

    fn written(self: Box<Self>) {
        self.taken.delivered();
    }
}

/// The part of the answer that is wanted, as the pieces of the answer pass by in order.
struct Window<'a> {
    skip: u64,
    buffer: &'a mut [u8],
}

impl<'a> Window<'a> {
    /// If the next piece shows in the window: from where in the piece, and the buffer for it.
    fn over(&mut self, len: usize) -> Option<(usize, &'a mut [u8])> {
        let start = self.skip.min(len as u64) as usize;
        self.skip -= start as u64;
        let part = self.buffer.split_off_mut(..self.buffer.len().min(len - start))?;
        (!part.is_empty()).then_some((start, part))
    }
}
