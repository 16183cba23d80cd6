//! What a stream is for. The context is signed and encrypted with the data.

use crate::{Direction, Name, PublicIdentity};

wire_enum! {
    /// What a stream is for. Neither kind can pass for the other.
    #[derive(Clone, Debug, PartialEq, Eq)]
    #[allow(clippy::large_enum_variant, reason = "there is no allocator to box with")]
    pub enum Context<'a> {
        /// Data in a pipeline.
        Stream {
            /// Any text that the two ends agree on, or none.
            label: &'a str,
        } = 0,
        /// One message of a link.
        Link {
            /// Where it belongs.
            route: Route,
        } = 1,
    }
}

wire_struct! {
    /// Where a link message belongs.
    #[derive(Clone, Debug, PartialEq, Eq, Hash)]
    pub struct Route {
        /// The estate.
        pub estate: Name,
        /// The station, whichever way the message travels.
        pub station: Name,
        /// Which way it travels.
        pub direction: Direction,
        /// What it carries.
        pub kind: Kind,
        /// The sender's count of its messages, which is also the relay's `seq`.
        pub seq: u64,
        /// The life of the link that it belongs to.
        pub epoch: Epoch,
        /// Who it is for.
        pub recipient: PublicIdentity,
    }
}

wire_enum! {
    /// What a link message carries.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub enum Kind {
        /// Records from the sender's outbox. It draws a report.
        Data = 0,
        /// A report that asks for one in return.
        Probe = 1,
        /// What the sender has sent and what it wants next.
        Report = 2,
        /// From a station: the epoch named is not in service.
        Dead = 3,
        /// From a new station: its one-time secret and first offer.
        Enrol = 4,
        /// From control: that enrolment is refused.
        Reject = 5,
    }
}

wire_struct! {
    /// One life of a link. Nothing sealed in one epoch counts in another.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Epoch {
        /// The station's random, single-use half. All zero until control has heard one.
        pub offer: [u8; 16],
        /// Control's random half.
        pub value: [u8; 16],
    }
}
