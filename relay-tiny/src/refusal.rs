//! Every way in which the relay says no.

macro_rules! refusals {
    ($($name:ident = $status:literal $reason:literal $text:literal,)*) => {
        /// A refused call changes nothing.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Refusal { $(#[doc = $text] $name,)* }

        impl Refusal {
            /// Each refusal, at the index of its discriminant.
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            /// The HTTP status.
            pub fn status(self) -> u16 {
                match self { $(Self::$name => $status,)* }
            }

            /// The code that programs read.
            pub fn reason(self) -> &'static str {
                match self { $(Self::$name => $reason,)* }
            }

            fn text(self) -> &'static str {
                match self { $(Self::$name => $text,)* }
            }
        }
    };
}

refusals! {
    BadHttp = 400 "bad-http" "this is not well-formed HTTP/1.1; the relay speaks no TLS, so https needs a proxy in front",
    BadRoute = 400 "bad-route" "a queue is /v1/ESTATE/STATION/c2s or /s2c, with names in UTF-8",
    NameTooLong = 400 "name-too-long" "an estate or station name is over the relay's MAX_NAME; use a shorter one",
    Unreadable = 400 "unreadable-request" "send a JSON object: seq and a padded base64 body to post, or lease to ack",
    BadLease = 400 "bad-lease" "a lease is a duration such as 30s or 500ms, above zero and 5m at most",
    NoCredential = 401 "no-credential" "send a token, as Authorization: Bearer TOKEN",
    BadCredential = 401 "bad-credential" "this estate has no such token; check the token and the estate's name",
    WrongDirection = 401 "wrong-direction" "control writes c2s and reads s2c, a station the reverse; use the other token",
    OutOfScope = 401 "out-of-scope" "this token is for another estate, station or direction",
    EstateWide = 401 "estate-wide-credential" "this relay takes only tokens for named stations",
    Unverifiable = 401 "authority-unverifiable" "no key that the relay holds for this estate may grant this; check its ESTATES",
    Expired = 401 "authority-expired" "this token is outside its time of validity; get a new one",
    Revoked = 401 "authority-revoked" "this token was revoked; get a new one",
    NotFound = 404 "not-found" "no such path; a queue is /v1/ESTATE/STATION/c2s or /s2c",
    WrongMethod = 405 "wrong-method" "this path does not take that method",
    SlowHead = 408 "head-timeout" "the request's head took longer than the relay's HEAD_TIMEOUT; try again",
    SlowBody = 408 "body-timeout" "the body stalled, or came more slowly than the relay's MIN_RATE; try again",
    NoSuchLease = 410 "no-such-lease" "that lease is unknown, spent or over; poll again",
    TooLarge = 413 "too-large" "the message is over the relay's MAX_MESSAGE; send it in parts",
    BadExpectation = 417 "bad-expectation" "the only Expect that the relay meets is 100-continue",
    QueueFull = 429 "queue-full" "the queue holds MAX_DEPTH messages; try again once it has been read",
    StationQueues = 429 "too-many-station-queues" "this station fills MAX_STATION_QUEUES queues; try again once one has been read",
    EstateQueues = 429 "too-many-estate-queues" "this estate fills MAX_ESTATE_QUEUES queues; try again once one has been read",
    StationFull = 429 "station-full" "this station has its share of the spool; try again once its queues have been read",
    EstateFull = 429 "estate-full" "this estate has its share of the spool; try again once its queues have been read",
    AddressBusy = 429 "address-busy" "this address has MAX_ADDRESS_CONNECTIONS open without a token; close some",
    HeadTooLarge = 431 "head-too-large" "the request's head is over the relay's MAX_HEAD, or has over 64 headers",
    UnknownCoding = 501 "unknown-coding" "the only Transfer-Encoding that the relay reads is chunked",
    NotDurable = 503 "not-durable" "the relay's disk is full or failing, and the message is not queued; try again later",
    RelayFull = 503 "relay-full" "the spool is at MAX_DISK or MAX_MESSAGES; try again later",
    RelayBusy = 503 "relay-busy" "the relay is at MAX_CONNECTIONS or MAX_BUFFERS; try again later",
    BadVersion = 505 "bad-http-version" "the relay speaks HTTP/1.1 and 1.0",
}

impl Refusal {
    /// The content type and the body of the answer. The contract has 404 and 405 in plain text.
    pub fn document(self) -> (&'static str, String) {
        match self {
            Self::NotFound | Self::WrongMethod => ("text/plain; charset=utf-8", format!("{}\n", self.text())),
            _ => ("application/json", format!("{{\"error\":\"{}\",\"reason\":\"{}\"}}\n", self.text(), self.reason())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_refusal_is_valid_json_and_in_the_manual() {
        let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/relay.md")).unwrap();
        for refusal in Refusal::ALL {
            if let ("application/json", body) = refusal.document() {
                assert_eq!(serde_json::from_str::<serde_json::Value>(&body).unwrap()["reason"], refusal.reason());
                assert!(manual.contains(&format!("`{}`", refusal.reason())), "{refusal:?} is not in docs/relay.md");
            }
        }
    }
}
