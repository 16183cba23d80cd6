//! Our programs beside stand-ins for stock heliograph's relay and station.

mod control;
mod import;
mod relay;
mod station;
mod through_relay;
