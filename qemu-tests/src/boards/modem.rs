//! The far end of a board's UART: a modem that takes Hayes commands and can reach one address.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::thread::{self, JoinHandle};

/// A real modem finds `+++` by the silence around it. No request holds these bytes, so this one needs no timer.
const HANG_UP: &[u8] = b"+++ATH\r";

/// Listens for the board that `qemu` will run, and gives it the option that connects its UART.
pub fn attach(qemu: &mut Command, reachable: &str) {
    let (listener, reachable) = (TcpListener::bind("127.0.0.1:0").unwrap(), reachable.to_owned());
    qemu.args(["-serial", &format!("tcp:{},nodelay=on", listener.local_addr().unwrap())]);
    thread::spawn(move || serve(listener.accept()?.0, &reachable));
}

fn serve(mut uart: TcpStream, reachable: &str) -> io::Result<()> {
    uart.set_nodelay(true)?;
    let (mut call, mut recent, mut buffer) = (None::<Call>, vec![], [0; 4096]);
    while let length @ 1.. = uart.read(&mut buffer)? {
        let mut passed_on = 0;
        for (index, &byte) in buffer[..length].iter().enumerate() {
            recent.push(byte);
            if byte != b'\r' {
                continue;
            }
            let line = std::mem::take(&mut recent);
            if line.ends_with(HANG_UP) {
                call.take().map(Call::end).unwrap_or_default();
                uart.write_all(b"\r\nOK\r\n")?;
            } else if let (None, Some(dialled)) = (&call, line.trim_ascii().strip_prefix(b"ATD")) {
                let line = (dialled == reachable.as_bytes()).then(|| TcpStream::connect(reachable).ok()).flatten();
                uart.write_all(if line.is_some() { b"\r\nCONNECT\r\n" } else { b"\r\nNO ANSWER\r\n" })?;
                call = line.map(|line| Call::begin(line, &uart)).transpose()?;
                passed_on = index + 1;
            }
        }
        if let Some(call) = &mut call {
            // The other direction reports a line that has dropped.
            let _ = call.line.write_all(&buffer[passed_on..length]);
        }
    }
    Ok(())
}

struct Call {
    line: TcpStream,
    downstream: JoinHandle<io::Result<()>>,
}

impl Call {
    fn begin(line: TcpStream, uart: &TcpStream) -> io::Result<Self> {
        line.set_nodelay(true)?;
        let (mut from, mut to) = (line.try_clone()?, uart.try_clone()?);
        let downstream = thread::spawn(move || {
            let _ = io::copy(&mut from, &mut to);
            to.write_all(b"\r\nNO CARRIER\r\n")
        });
        Ok(Self { line, downstream })
    }

    fn end(self) {
        let _ = self.line.shutdown(Shutdown::Both);
        let _ = self.downstream.join();
    }
}
