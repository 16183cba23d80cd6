use std::vec::Vec;
use std::{format, vec};

use embedded_storage::nor_flash::{self, ErrorType, NorFlashErrorKind, ReadNorFlash};
use seal_core::Identity;
use seal_core::codec::Raw;

use super::*;

const BLOCK: usize = 2048;
const SIZE: usize = 8 * BLOCK;

/// Flash that holds to every rule of the trait, and loses its power part-way through an operation.
#[derive(Clone)]
struct Chip<const WORD: usize> {
    bytes: Vec<u8>,
    written: Vec<bool>,
    operations_left: usize,
    erasures: [u32; SIZE / BLOCK],
}

impl<const WORD: usize> Chip<WORD> {
    fn new() -> Self {
        Self { bytes: vec![0x5a; SIZE], written: vec![true; SIZE], operations_left: usize::MAX, erasures: [0; _] }
    }

    fn open(&mut self) -> Storage<'_> {
        Storage::open(self, 0..SIZE as u32).unwrap()
    }

    /// How much of an operation of `length` bytes is carried out.
    fn spend(&mut self, length: usize) -> usize {
        let left = self.operations_left;
        self.operations_left = left.saturating_sub(1);
        [0, length / 2 + 1].get(left).map_or(length, |&part| part.min(length - 1))
    }
}

impl<const WORD: usize> ErrorType for Chip<WORD> {
    type Error = NorFlashErrorKind;
}

impl<const WORD: usize> ReadNorFlash for Chip<WORD> {
    const READ_SIZE: usize = WORD;

    fn read(&mut self, at: u32, bytes: &mut [u8]) -> Result<(), Self::Error> {
        nor_flash::check_read(self, at, bytes.len()).unwrap();
        bytes.copy_from_slice(&self.bytes[at as usize..][..bytes.len()]);
        Ok(())
    }

    fn capacity(&self) -> usize {
        SIZE
    }
}

impl<const WORD: usize> NorFlash for Chip<WORD> {
    const WRITE_SIZE: usize = WORD;
    const ERASE_SIZE: usize = 1024;

    fn erase(&mut self, from: u32, to: u32) -> Result<(), Self::Error> {
        nor_flash::check_erase(self, from, to).unwrap();
        let (from, to) = (from as usize, to as usize);
        // The header goes last, which leaves a block that looks better than it is.
        let done = to - self.spend(to - from)..to;
        self.bytes[done.clone()].fill(0xff);
        self.written[done.clone()].fill(false);
        self.erasures[from / BLOCK] += 1;
        if done.start == from { Ok(()) } else { Err(NorFlashErrorKind::Other) }
    }

    fn write(&mut self, at: u32, bytes: &[u8]) -> Result<(), Self::Error> {
        nor_flash::check_write(self, at, bytes.len()).unwrap();
        let done = self.spend(bytes.len());
        for (at, byte) in (at as usize..).zip(&bytes[..done]) {
            assert!(!std::mem::replace(&mut self.written[at], true), "byte {at} was written twice");
            self.bytes[at] = *byte;
        }
        if done == bytes.len() { Ok(()) } else { Err(NorFlashErrorKind::Other) }
    }
}

fn value(number: usize) -> Vec<u8> {
    vec![number as u8; 100 + number * 131 % 800]
}

fn state(storage: &Storage) -> Option<Vec<u8>> {
    storage.state(&mut [0; 1024]).unwrap().map(<[u8]>::to_vec)
}

fn push(logs: &mut Logs, body: &[u8]) -> Result<Vec<u8>, Fault> {
    let end = logs.end().after(&Raw(body));
    let record = [&(body.len() as u32).to_be_bytes(), body, &end.chain].concat();
    logs.append(&Raw(&record), end).map(|()| record)
}

fn unreported(logs: &Logs) -> Vec<u8> {
    let (mut bytes, length) = (vec![], logs.end().position - logs.base().position);
    logs.read(logs.base().position, length as usize, &mut |part: &[u8]| bytes.extend(part)).unwrap();
    bytes
}

fn for_each_word_size(tests: [fn(); 3]) {
    tests.iter().for_each(|test| test());
}

#[test]
fn a_power_cut_leaves_the_old_state_or_the_new_and_saving_goes_on() {
    fn test<const WORD: usize>() {
        for cut in 1..220 {
            let (mut chip, mut saved) = (Chip::<WORD>::new(), None);
            // Cut twice running, so that the second may fall in the recovery from the first.
            for (operations, numbers) in [(cut, 0..40), (1 + cut % 7, 40..80), (usize::MAX, 80..90)] {
                chip.operations_left = operations;
                let mut storage = chip.open();
                let failed = numbers
                    .map(value)
                    .find(|value| storage.save_state(&Raw(value)).map(|()| saved = Some(value.clone())).is_err());
                assert_eq!(failed.is_some(), operations != usize::MAX);
                let found = state(&chip.open());
                assert!(found == saved || (found.is_some() && found == failed), "cut {cut}");
                saved = found;
            }
        }
    }
    for_each_word_size([test::<1>, test::<4>, test::<32>]);
}

#[test]
fn decay_anywhere_never_brings_back_an_older_state() {
    let mut chip = Chip::<4>::new();
    let mut lost = 0;
    for number in 0..8 {
        chip.open().save_state(&Raw(&value(number))).unwrap();
        for at in (2 * BLOCK..4 * BLOCK).step_by(3) {
            chip.bytes[at] ^= 0x10;
            let found = state(&chip.open());
            assert!(found.is_none() || found == Some(value(number)), "byte {at} after save {number}");
            lost += usize::from(found.is_none());
            chip.bytes[at] ^= 0x10;
        }
    }
    assert!(lost > 0);
}

#[test]
fn a_power_cut_loses_no_unreported_record() {
    fn test<const WORD: usize>() {
        for cut in (1..600).step_by(3) {
            let mut chip = Chip::<WORD>::new();
            let (mut stream, mut marks) = (vec![], vec![Mark::default()]);
            for operations in [cut, 1 + cut % 5, 150] {
                chip.operations_left = operations;
                let mut storage = chip.open();
                let (mut logs, mut reported) = (Logs(&mut storage), Mark::default());
                let last = loop {
                    let body = vec![marks.len() as u8; 17 + marks.len() * 89 % 270];
                    if logs.room() < 300 {
                        reported = marks[marks.len() - 1 - cut % 4];
                        logs.release(reported);
                    }
                    let Ok(record) = push(&mut logs, &body) else { break body };
                    stream.extend(record);
                    marks.push(logs.end());
                };
                let (base, end) = (logs.base(), logs.end());

                let mut storage = chip.open();
                let logs = Logs(&mut storage);
                if logs.end() != end {
                    assert_eq!(logs.end(), end.after(&Raw(&last)), "cut {cut}");
                    stream.extend([&(last.len() as u32).to_be_bytes(), &last[..], &logs.end().chain].concat());
                    marks.push(logs.end());
                }
                assert!((base.position..=reported.position.max(base.position)).contains(&logs.base().position));
                assert_eq!(unreported(&logs), stream[logs.base().position as usize..], "cut {cut}");
            }
        }
    }
    for_each_word_size([test::<1>, test::<8>, test::<32>]);
}

#[test]
fn records_fit_while_there_is_room_and_all_of_it_comes_back() {
    let mut chip = Chip::<32>::new();
    let mut storage = chip.open();
    let mut logs = Logs(&mut storage);
    for size in [17, 21, 150, 285, 17] {
        assert!(logs.room() >= 2016);
        while logs.room() >= size as u64 + 12 {
            push(&mut logs, &vec![1; size]).unwrap();
        }
        logs.release(logs.end());
    }
}

#[test]
fn a_decayed_log_is_given_up_and_never_sent_wrong() {
    let mut chip = Chip::<4>::new();
    let mut storage = chip.open();
    let stream: Vec<u8> = (0..24).flat_map(|number| push(&mut Logs(&mut storage), &[number; 250]).unwrap()).collect();
    for at in (4 * BLOCK..SIZE).step_by(29) {
        let mut decayed = chip.clone();
        decayed.bytes[at] ^= 1;
        let mut storage = decayed.open();
        let logs = Logs(&mut storage);
        assert_eq!(unreported(&logs), stream[logs.base().position as usize..logs.end().position as usize]);
    }
}

#[test]
fn wear_is_spread_over_the_blocks() {
    let mut chip = Chip::<4>::new();
    for _ in 0..900 {
        chip.open().save_state(&Raw(&[7; 200])).unwrap();
    }
    // Nine of these fit a block.
    assert_eq!(chip.erasures, [0, 0, 50, 50, 0, 0, 0, 0]);
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let mut chip = Chip::<4>::new();
    chip.open().save_state(&Raw(b"state")).unwrap();
    let header = &mut chip.bytes[2 * BLOCK..][..32];
    header[3] += 1;
    let check = seal_core::codec::digest(&Raw(&header[..24]));
    header[24..].copy_from_slice(&check[..8]);
    let before = chip.bytes.clone();
    assert_eq!(Storage::open(&mut chip, 0..SIZE as u32).err(), Some(StartError::NewerFormat));
    assert_eq!(chip.bytes, before);
}

#[test]
fn a_range_that_is_short_unaligned_or_outside_the_chip_is_refused() {
    for range in [0..5 * BLOCK as u32, 4..SIZE as u32, 0..SIZE as u32 + 2048, 0..0] {
        assert_eq!(Storage::open(&mut Chip::<4>::new(), range).err(), Some(StartError::Layout));
    }
}

struct Counter(u8, u8);

impl Entropy for Counter {
    fn fill(&mut self, bytes: &mut [u8]) {
        self.0 = self.0.wrapping_add(self.1);
        bytes.fill(self.0);
    }
}

fn code(relay: &str, secret: u8) -> std::string::String {
    let (estate, station, control) = ("e".parse().unwrap(), "s".parse().unwrap(), Identity::from_bytes(&[1; 64]));
    let (mut text, control) = (std::string::String::new(), *control.public());
    let code = Code { relay, estate, station, token: "first", control, secret: [secret; 16], expires: 0 };
    code.write(&mut [0; 512], &mut text).unwrap();
    text
}

#[test]
fn the_same_code_keeps_the_key_and_token_and_another_starts_afresh() {
    let (mut chip, mut entropy, mut buffer) = (Chip::<4>::new(), Counter(0, 1), [0; MAX_SETTINGS]);
    let mut storage = chip.open();
    storage.enrol(&code("http://relay", 1), &mut entropy).unwrap();
    let key = storage.settings(&mut buffer).unwrap().key.to_vec();
    storage.save_token("lasting", &mut buffer).unwrap();
    assert!(storage.save_token("two\r\nlines", &mut buffer).is_err());
    storage.save_state(&Raw(b"state")).unwrap();
    push(&mut Logs(&mut storage), b"log").unwrap();

    let mut storage = chip.open();
    storage.enrol(&format!("\u{feff}{}\r\n\r\n", code("http://relay", 1)), &mut entropy).unwrap();
    let settings = storage.settings(&mut buffer).unwrap();
    assert_eq!((settings.key, settings.pending, settings.code.token), (&key[..], false, "lasting"));
    assert!(state(&storage).is_some());

    storage.enrol(&code("http://relay", 2), &mut entropy).unwrap();
    let settings = storage.settings(&mut buffer).unwrap();
    assert!(settings.key != key && settings.pending);
    assert_eq!((state(&storage), unreported(&Logs(&mut storage))), (None, vec![]));
}

#[test]
fn no_key_is_made_with_a_stuck_generator_or_for_an_unusable_relay() {
    let mut chip = Chip::<4>::new();
    let mut storage = chip.open();
    assert_eq!(storage.enrol(&code("http://relay", 1), &mut Counter(9, 0)), Err(StartError::NoEntropy));
    assert_eq!(storage.enrol(&code("ftp://relay", 1), &mut Counter(0, 1)), Err(StartError::Relay));
    assert!(!storage.is_enrolled());
}
