//! A modem on the UART that takes Hayes commands, and dials `HOST:PORT`.

use seal_firmware::{Clock, Decimal, Dropped, Peer, Transport};

use crate::{Timer, board};

/// Milliseconds of silence on each side of `+++`, which takes a modem out of data mode.
const GUARD: u32 = 1100;
const DIAL_TIMEOUT: u32 = 60_000;

pub struct Modem<'a>(pub &'a Timer);

impl Transport for Modem<'_> {
    fn connect(&mut self, peer: Peer<'_>) -> Result<(), Dropped> {
        // This modem has no TLS, and the token must not go out in the clear to a relay that expects it.
        if peer.tls {
            return Err(Dropped);
        }
        self.0.sleep(GUARD);
        self.send(b"+++")?;
        self.0.sleep(GUARD);
        self.send(b"ATH\rATD")?;
        self.send(peer.host.as_bytes())?;
        self.send(b":")?;
        self.send(Decimal::new(peer.port.into()).digits())?;
        self.send(b"\r")?;
        // What is left of the last connection may come first.
        let (mut recent, mut byte) = ([0; 9], [0]);
        while self.receive(&mut byte, DIAL_TIMEOUT)? > 0 && &recent != b"NO ANSWER" {
            let [_, older @ ..] = recent;
            let [newer @ .., last] = &mut recent;
            (*newer, [*last]) = (older, byte);
            if &recent == b"CONNECT\r\n" {
                return Ok(());
            }
        }
        Err(Dropped)
    }

    #[inline(never)]
    fn send(&mut self, bytes: &[u8]) -> Result<(), Dropped> {
        bytes.iter().copied().for_each(board::send);
        Ok(())
    }

    fn receive(&mut self, buffer: &mut [u8], timeout: u32) -> Result<usize, Dropped> {
        let until = self.0.millis() + u64::from(timeout);
        loop {
            let length = buffer.iter_mut().map_while(|slot| board::receive().map(|byte| *slot = byte)).count();
            match until.saturating_sub(self.0.millis()) {
                left @ 1.. if length == 0 => board::sleep(left.min(1000) as u32 * 1000),
                _ => return Ok(length),
            }
        }
    }
}
