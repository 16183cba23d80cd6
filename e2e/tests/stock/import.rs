//! `heliograph import`.

use std::fs;
use std::path::PathBuf;

use e2e::{ESTATE, Outcome, Process, files_under};
use serde_json::json;

use crate::relay::CONTROL_TOKEN;
use crate::station::{NAME, REPLIES, Stock, status};

const ROOT: &str = ".config/heliograph";

/// A station, and a stock control that has sent it 41 requests and had 7 replies.
fn with_stock_control() -> Stock {
    let stock = Stock::unknown();
    let [identity, peer] = ["identity.json", "peer"].map(|kind| format!("{ROOT}/keys/prod.{kind}"));
    stock.tool(&format!("keygen --out {identity}")).ok();
    stock.write("control.pub", stock.tool(&format!("public --identity {identity}")).ok());
    stock.write(&peer, stock.tool("public --identity station.key").ok());
    stock.plant_set();
    fs::copy(stock.world.path("set"), stock.world.path(&format!("{ROOT}/keys/prod.trusted-set"))).unwrap();
    let estate = json!({
        "name": "prod", "transport": "relay", "dir": stock.relay.url.clone() + "/", "branch": "", "scope": NAME,
        "relay_estate": ESTATE, "identity": stock.world.path(&identity), "peer": "/on/another/machine/prod.peer",
    });
    stock.write(&format!("{ROOT}/estates/prod.json"), format!("\u{feff}{estate:#}").replace('\n', "\r\n"));
    stock.write(&format!("{ROOT}/state/prod.relay-state.json"), r#"{"out_seq":41,"seen_seq":7}"#);
    stock.seen.set(41);
    stock.out.set(7);
    stock
}

fn import(stock: &Stock) -> Outcome {
    Process::spawn(
        stock.world.control(&["import", "prod", "--from", ROOT]).env("HELIOGRAPH_RELAY_TOKEN", CONTROL_TOKEN),
    )
    .finish()
}

fn snapshot(stock: &Stock) -> Vec<(PathBuf, Vec<u8>)> {
    let mut files = files_under(&stock.world.path(ROOT));
    files.sort();
    files.into_iter().map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

fn assert_it_runs_a_step_and_changes_trust(stock: &Stock) {
    let before = stock.seen.get();
    stock.world.send(&["x"]);
    stock.run(&stock.take(), "ok\n", 0);
    assert_eq!((stock.world.ok(&["watch"]).as_str(), stock.seen.get()), ("ok\n", before + 1));
    let member = format!("member-{before}");
    stock.tool(&format!("keygen --out {member}")).ok();
    let add = stock.world.spawn(&["trust", "add", &member, &member, "--wait", "80s"]);
    stock.change_set();
    add.finish().ok();
}

#[test]
fn an_import_carries_on_where_stock_left_off_and_alters_none_of_its_files() {
    let mut stock = with_stock_control();
    stock.world.home = stock.world.path("fresh");
    let before = snapshot(&stock);
    import(&stock).ok();
    assert_eq!(stock.world.ok(&["public"]), fs::read_to_string(stock.world.path("control.pub")).unwrap());

    stock.out.set(6);
    stock.relay.put(REPLIES, &stock.seal("status", &status("stopped", "", "")));
    assert_eq!(stock.world.json(&["status"])["state"], "never heard");
    assert_it_runs_a_step_and_changes_trust(&stock);
    // A second import takes neither the counters nor the set back.
    import(&stock).ok();
    assert_it_runs_a_step_and_changes_trust(&stock);
    assert_eq!(snapshot(&stock), before);
}

#[test]
fn a_station_imported_into_an_estate_keeps_the_key_and_token_that_it_had() {
    let stock = with_stock_control();
    import(&stock).says(1, "in stock's files");
    stock.world.use_url(&stock.relay.url);
    let own = stock.world.ok(&["public"]);
    import(&stock).ok();
    assert_it_runs_a_step_and_changes_trust(&stock);
    assert_eq!(stock.world.ok(&["public"]), own);
}

#[test]
fn an_import_that_would_guess_or_replace_something_is_refused() {
    let mut stock = with_stock_control();
    stock.world.use_url(&stock.relay.url);
    stock.world.ok(&["station", "add", NAME, "station.key"]);
    import(&stock).says(1, "already has another station");

    stock.world.home = stock.world.path("fresh");
    stock.world.run(&["import", "prod", "--from", ROOT]).says(2, "token is missing");
    stock.write(&format!("{ROOT}/state/prod.relay-state.json"), r#"{"out_seq":4"#);
    import(&stock).says(1, "prod.relay-state.json");
    stock.write(&format!("{ROOT}/estates/prod.json"), r#"{"transport":"git"}"#);
    import(&stock).says(1, "only an estate on a relay");
    assert!(!stock.world.home.exists());
}
