//! What the two ends say to each other: requests, replies and a station's status.

use core::fmt;

use crate::Name;
use crate::codec::{Decode, Encode, Reader, Sink};
use crate::hex::Hex;

wire_struct! {
    /// Names a request and its log. Control picks it at random.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
    pub struct RunId {
        /// Shown as 16 hex digits.
        pub bytes: [u8; 8],
    }
}

impl RunId {
    /// Reads 16 hex digits.
    pub fn parse(text: &str) -> Option<Self> {
        crate::hex::parse(text.chars()).map(|bytes| Self { bytes })
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Hex(&self.bytes).fmt(f)
    }
}

wire_struct! {
    /// One record from control.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Request<'a> {
        /// The id that its answer will carry.
        pub id: RunId,
        /// When control made it, in Unix seconds.
        pub issued: u64,
        /// The last second in which it may start, or [`Request::NEVER`].
        pub expires: u64,
        /// What is asked.
        pub order: Order<'a>,
    }
}

impl Request<'_> {
    /// The expiry of a request that may start at any time.
    pub const NEVER: u64 = u64::MAX;
}

wire_enum! {
    /// What control asks of a station.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub enum Order<'a> {
        /// Run a step, after those asked for before it.
        Step {
            /// The step's name; for a script, a label.
            name: Name,
            /// The text to run, if it is not one of the station's own steps.
            script: Option<&'a [u8]>,
            /// Its variables.
            vars: Vars<'a>,
            /// Whether the engineer confirmed that it may be an action.
            confirmed: bool,
            /// Seconds that it may run for, or 0 for no limit.
            timeout: u32,
        } = 0,
        /// End or withdraw the request with this one's id. That request's answer is the confirmation.
        Cancel = 1,
        /// Stop the station.
        Stop = 2,
        /// Use this relay token from now on. The first one confirms an enrolment.
        Token {
            /// The token.
            token: &'a str,
        } = 3,
        /// Apply a change to the trusted set, if one is given, and send the set back.
        Trust {
            /// The `trust-*` lines of a signed change.
            change: Option<&'a str>,
        } = 4,
        /// List the steps on offer.
        ListSteps = 5,
        /// Make the station's next key, and send its public half back.
        NextKey = 6,
    }
}

/// The variables of a step: pairs of a name and any bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Vars<'a>(&'a [u8]);

impl<'a> Vars<'a> {
    /// Takes encoded `(&str, &[u8])` pairs, end to end.
    pub fn new(pairs: &'a [u8]) -> Option<Self> {
        let mut rest = pairs;
        while !rest.is_empty() {
            <(&str, &[u8])>::decode(&mut rest)?;
        }
        Some(Self(pairs))
    }

    /// Each name and value, in the order given.
    pub fn iter(&self) -> impl Iterator<Item = (&'a str, &'a [u8])> + use<'a> {
        let mut rest = self.0;
        core::iter::from_fn(move || Decode::decode(&mut rest))
    }
}

impl Encode for Vars<'_> {
    fn encode(&self, out: &mut dyn Sink) {
        self.0.encode(out);
    }
}

impl<'a: 'b, 'b> Decode<'a> for Vars<'b> {
    fn read(input: &mut Reader<'a>) -> Self {
        let vars = Self::new(Decode::read(input));
        input.checked(vars)
    }
}

wire_enum! {
    /// One record from a station. Times are Unix milliseconds, or 0 on a station with no clock.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Reply<'a> {
        /// A request's turn has come.
        Started {
            /// The request.
            id: RunId,
            /// When.
            time: u64,
        } = 0,
        /// Part of a log. Where one part starts beyond the end of the last, output was cut.
        Output {
            /// The request.
            id: RunId,
            /// When the station read it.
            time: u64,
            /// How many bytes of the log come before it.
            offset: u64,
            /// The bytes.
            bytes: &'a [u8],
        } = 1,
        /// The answer to a request. A crash can cause a second one, and the first stands.
        Ended {
            /// The request.
            id: RunId,
            /// When.
            time: u64,
            /// The length of the whole log, unless a crash lost count.
            length: Option<u64>,
            /// How it ended.
            outcome: Outcome,
            /// The station's words for the reason, if it has any.
            detail: &'a str,
        } = 2,
    }
}

impl Reply<'_> {
    /// The request that it belongs to.
    pub fn id(&self) -> RunId {
        let (Self::Started { id, .. } | Self::Output { id, .. } | Self::Ended { id, .. }) = self;
        *id
    }
}

wire_enum! {
    /// How a request ended.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub enum Outcome {
        /// It ran to its end.
        Exited {
            /// Its exit code; 128 plus the number if a signal ended it.
            code: u8,
        } = 0,
        /// It started, and was ended on request.
        Cancelled = 1,
        /// It started, and was ended by its time limit.
        TimedOut = 2,
        /// It may have started, and the station went down before it ended.
        Interrupted = 3,
        /// The station's rules forbid it. It never ran, and nor did any with a later outcome in this list.
        Refused = 4,
        /// It was cancelled while it waited.
        Withdrawn = 5,
        /// Its expiry came before its turn.
        Expired = 6,
        /// The station's inbox was full.
        Busy = 7,
        /// Its author was revoked while it waited.
        Untrusted = 8,
        /// Its epoch ended while it waited.
        EpochEnded = 9,
        /// The station does not understand it.
        Unreadable = 10,
    }
}

impl Outcome {
    /// Its name in logs and JSON.
    pub const fn word(self) -> &'static str {
        match self {
            Self::Exited { .. } => "exited",
            Self::Cancelled => "cancelled",
            Self::TimedOut => "timed-out",
            Self::Interrupted => "interrupted",
            Self::Refused => "refused",
            Self::Withdrawn => "withdrawn",
            Self::Expired => "expired",
            Self::Busy => "busy",
            Self::Untrusted => "untrusted",
            Self::EpochEnded => "epoch-ended",
            Self::Unreadable => "unreadable",
        }
    }
}

wire_struct! {
    /// How a station is. Every message from a station carries one.
    #[derive(Clone, Debug, PartialEq, Eq, Hash)]
    pub struct Status {
        /// What it is doing.
        pub activity: Activity,
        /// Why it could not save its state, if that failed last time.
        pub fault: Option<Fault>,
        /// Whether it still awaits the confirmation of its enrolment.
        pub pending: bool,
        /// Whether its owner allows actions.
        pub actions: bool,
        /// Whether its owner allows scripts.
        pub scripts: bool,
        /// The most bytes of records that it takes in one message.
        pub max_records: u32,
        /// Deliveries that it has refused since it started.
        pub rubbish: u32,
        /// The oldest request of this link that it has taken and not yet answered.
        pub oldest: Option<RunId>,
        /// The version of its software.
        pub version: Name,
        /// Its processor.
        pub architecture: Name,
    }
}

impl Status {
    /// An idle station that allows neither actions nor scripts.
    pub fn new(version: Name, architecture: Name, max_records: u32) -> Self {
        let (pending, actions, scripts) = (false, false, false);
        Self {
            activity: Activity::Idle,
            fault: None,
            pending,
            actions,
            scripts,
            max_records,
            rubbish: 0,
            oldest: None,
            version,
            architecture,
        }
    }
}

wire_enum! {
    /// What a station is doing.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub enum Activity {
        /// Waiting for a request.
        Idle = 0,
        /// Running a step, for any operator.
        Running = 1,
        /// Holding a request until this operator vouches for the time.
        AwaitingTime = 2,
        /// This is its last word before it exits.
        Stopped = 3,
    }
}

wire_enum! {
    /// Why storage failed.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub enum Fault {
        /// There is no room.
        Full = 0,
        /// It cannot be written.
        ReadOnly = 1,
        /// Anything else.
        Failed = 2,
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Full => "its disk is full",
            Self::ReadOnly => "its disk is read-only",
            Self::Failed => "its disk reports errors",
        })
    }
}

wire_enum! {
    /// Why control refused an enrolment.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub enum Rejection {
        /// Another key has already used the code.
        Used = 0,
        /// The code was too old when control saw it.
        Lapsed = 1,
    }
}
