//! `doctor`: every problem in one go, taking no waiting message.

use seal_bin::checks::{self, Checks};
use seal_bin::cli::{Args, Verb};
use seal_bin::relay::Trouble;
use seal_bin::{Failure, Result};

use super::{ESTATE, JSON, STATION, estate, named_station};
use crate::fleet::{self, DEFAULT_PARALLEL};
use crate::mailbox::Mailbox;
use crate::screen;

pub const DOCTOR: Verb = Verb {
    name: "doctor",
    synopsis: "[-s STATION]",
    about: "Test this machine's set-up and its path to the relay, and report every problem.\n\nIt takes no waiting message. `stations --ping` tests the stations themselves.",
    flags: &[ESTATE, STATION, JSON],
    example: "heliograph doctor",
    run: doctor,
};

fn doctor(args: &mut Args) -> Result<u8> {
    args.finish()?;
    let mut checks = Checks::default();
    checks.add("clock", checks::clock());
    let Some(estate) = checks.keep("settings", estate(args), |estate| estate.settings_dir.display().to_string()) else {
        return checks.report(args.has("json"));
    };
    checks.add("key", checks::private(&estate.key_path()).map(|()| estate.identity.public().fingerprint()));
    for (name, directory) in [("state", &estate.links_dir), ("logs", &estate.logs_dir)] {
        checks.add(
            name,
            checks::disk(directory.ancestors().find(|directory| directory.exists()).unwrap_or(".".as_ref())),
        );
    }
    let health = estate.http.get(&format!("{}/health", estate.url), None, |body| {
        checks::is_health(&body.start()).then_some(()).ok_or(Trouble::Impostor(200))
    });
    let is_reachable = checks.relay(health);

    let stations = named_station(&estate, args)?.map_or_else(|| estate.stations(), |station| vec![station]);
    if is_reachable && stations.is_empty() {
        let url = format!("{}/v1/{}/~heliograph-preflight/s2c?wait=0", estate.url, estate.name);
        checks.add(
            "token",
            estate
                .http
                .get(&url, Some(&estate.own_token()), |_| Ok("the relay accepts it"))
                .map_err(|trouble| trouble.failure()),
        );
    }
    for (station, findings) in stations
        .iter()
        .zip(fleet::each(&estate, &stations, DEFAULT_PARALLEL, |session| examine(&session.mailbox, is_reachable)))
    {
        findings
            .unwrap_or_else(|failure| vec![Err(failure)])
            .into_iter()
            .for_each(|finding| checks.add(station.as_str(), finding));
    }
    checks.report(args.has("json"))
}

fn examine(mailbox: &Mailbox, is_reachable: bool) -> Result<Vec<Result<String>>> {
    let waiting = if is_reachable { mailbox.peek().unwrap_or_else(|problem| Some(problem.into())) } else { None };
    let (link, station) = (mailbox.lock()?, &mailbox.station);
    let earlier = link
        .last_refusal()
        .map(|text| text.split_once('\n').map_or(Failure::new(&text), |(cause, next)| Failure::new(cause).next(next)));
    let replant = format!("see `heliograph station verify --help`, or run `heliograph plant {station} --replace`");
    let mut problems: Vec<Failure> = waiting.or(earlier).into_iter().collect();
    problems.extend(link.peer.refused.iter().map(|cause| Failure::new(cause).next(&replant)));
    if mailbox.is_stock {
        problems.extend(crate::stock::summary(mailbox)?.problem);
    }
    if let Some(fault) = link.control.status().and_then(|status| status.fault) {
        problems.push(
            Failure::new(format_args!("it cannot record requests: {fault}"))
                .next("somebody at the machine must mend the disk"),
        );
    }
    if let Some(ahead) = link
        .control
        .station_time()
        .and_then(|time| time.checked_sub(seal_bin::unix_millis()))
        .filter(|&ahead| ahead > 300_000)
    {
        problems.push(
            Failure::new(format_args!(
                "its clock is at least {} ahead of this one, so requests expire early",
                screen::span(ahead)
            ))
            .next("correct whichever is wrong"),
        );
    }
    let state = match (link.peer.key, link.peer.code) {
        _ if link.peer.revoked => return Ok(vec![Ok("revoked".into())]),
        (Some(key), _) => format!(
            "pinned as {}{}",
            key.fingerprint(),
            if is_reachable { ", and the relay accepts the token" } else { "" }
        ),
        (None, Some((_, expires))) if expires * 1000 < seal_bin::unix_millis() => {
            problems.push(
                Failure::new("its enrolment code lapsed unused").next(format_args!("heliograph plant {station}")),
            );
            String::new()
        }
        (None, _) => "planted; its enrolment has not been taken in yet".into(),
    };
    Ok(if problems.is_empty() { vec![Ok(state)] } else { problems.into_iter().map(Err).collect() })
}
