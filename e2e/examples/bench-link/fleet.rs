//! A fleet run against stations that live in this process, on seal-core, behind the real relay.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::time::Instant;

use e2e::{ESTATE, Programs, World};
use seal_core::codec::Encode;
use seal_core::framing::{self, Delivery};
use seal_core::link::{self, Fault, Machine, MemoryOutbox, Now, Opened, Outbox, Outcome, Place, Station, Status};
use seal_core::{Direction, Identity, PublicIdentity};

pub fn scaling() {
    seal_bin::files::allow_many_open();
    let [hundred, thousand] = [100, 1000].map(|count| {
        let world = World::under(Path::new(super::DISK), Programs::default());
        let control: PublicIdentity = world.ok(&["public"]).trim().parse().unwrap();
        for number in 0..count {
            let (name, identity) = (format!("s{number}"), Identity::generate(&mut seal_bin::rng()));
            super::time(&mut world.control(&["station", "add", &name, &identity.public().to_string()]));
            let token = String::from_utf8(world.control(&["token", &name]).output().unwrap().stdout).unwrap();
            let place = Place { estate: ESTATE.parse().unwrap(), station: name.parse().unwrap() };
            let relay = Relay {
                stream: BufReader::new(TcpStream::connect(&world.address).unwrap()),
                token,
                path: format!("/v1/{ESTATE}/{name}"),
            };
            // It ends when the relay does.
            std::thread::spawn(move || {
                serve(&identity, Memory { control, outbox: MemoryOutbox::default() }, &place, relay)
            });
        }
        // The first run opens the epochs.
        super::time(&mut world.control(&["run", "--all", "hello"]));
        super::median_of(3, || super::time(&mut world.control(&["run", "--all", "hello"])))
    });
    println!(
        "a fleet run on 100 stations: {hundred:.2} s; on 1,000: {thousand:.2} s; {:.1} times (target about 10)",
        thousand / hundred
    );
}

struct Memory {
    control: PublicIdentity,
    outbox: MemoryOutbox<4096>,
}

impl Machine for Memory {
    fn save(&mut self, _: &dyn Encode) -> Result<(), Fault> {
        Ok(())
    }

    fn outbox(&mut self, _: &PublicIdentity) -> &mut dyn Outbox {
        &mut self.outbox
    }

    fn trusts(&self, operator: &PublicIdentity) -> bool {
        *operator == self.control
    }

    fn random(&mut self) -> [u8; 16] {
        seal_bin::random()
    }
}

fn serve(identity: &Identity, mut machine: Memory, place: &Place, mut relay: Relay) -> io::Result<()> {
    let status = Status::new("0".parse().unwrap(), "bench".parse().unwrap(), 1024);
    let mut station = Station::<1, 8, 2048>::restore(&mut machine, None, status);
    let (began, control) = (Instant::now(), machine.control);
    let now = || Now { monotonic: began.elapsed().as_millis() as u64, unix: Some(seal_bin::unix_millis()) };
    let (mut text, mut span) = ([0; 4096], [0; 4096]);
    loop {
        let answer = relay.call("GET", "c2s", &[])?;
        let mut deliver = |delivery: Delivery<'_>| {
            if let Delivery::Message { seq, body } = delivery
                && let Ok(Opened::Message(message)) = link::open(
                    identity,
                    place,
                    Direction::ToStation,
                    &|sender| *sender == control,
                    (seq, body),
                    &mut span,
                )
            {
                station.receive(&mut machine, &message, now()).unwrap();
            }
        };
        framing::read_answer(&answer[..], &mut text, &mut deliver).map_err(|_| io::ErrorKind::InvalidData)?;
        while let Some(mut job) = station.start(&mut machine, &mut span, now()) {
            station.output(&mut machine, &mut job.run, b"hello\n", now().unix);
            station.finish(&mut machine, job.run, Outcome::Exited { code: 0 }, "", now());
        }
        while let Some((_, message)) = station.transmit(&mut machine, 4096, now()) {
            let body =
                seal_bin::relay::PostBody::default().seal(&message, (identity, &control), place, &machine.outbox);
            relay.call("POST", "s2c", &body.unwrap())?;
        }
    }
}

/// One keep-alive connection.
struct Relay {
    stream: BufReader<TcpStream>,
    token: String,
    path: String,
}

impl Relay {
    fn call(&mut self, method: &str, queue: &str, body: &[u8]) -> io::Result<Vec<u8>> {
        let head = format!(
            "{method} {}/{queue} HTTP/1.1\r\nHost: relay\r\nAuthorization: Bearer {}\r\nContent-Length: {}\r\n\r\n",
            self.path,
            self.token.trim(),
            body.len()
        );
        self.stream.get_mut().write_all(&[head.as_bytes(), body].concat())?;
        let headers = self.stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let length =
            headers.filter_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok()).last();
        let mut answer = vec![0; length.ok_or(io::ErrorKind::UnexpectedEof)?];
        self.stream.read_exact(&mut answer).map(|()| answer)
    }
}
