//! The `trust` verbs and `open --set`.

use seal_bin::trust_file;
use seal_core::hex::Hex;
use seal_core::trust::Operation::{self, Add, Revoke};

use crate::{Desk, as_saved, person, short};

const TIME: &str = "2026-01-04T09:00:00Z";
const INIT: &str = "trust init --set set --estate acme --station db-a --anchor owner.pub";

impl Desk {
    /// Writes the file `change`: a request in which the owner adds or revokes `who`.
    fn propose(&self, operation: Operation, who: &str) {
        let (set, key) = (trust_file::load(&self.path("set")).unwrap(), *person(who).public());
        let change = set.propose(operation, who.parse().unwrap(), key, &person("owner"), TIME.parse().unwrap());
        self.write("change", format!("version: 1\nid: x\nstep:\n{}", change.unwrap()));
    }

    fn digest(&self) -> String {
        Hex(&trust_file::load(&self.path("set")).unwrap().digest()).to_string()
    }

    /// Its exit code and line.
    fn judge(&self, verb: &str) -> (i32, String) {
        let ran = self.run(&format!("trust {verb} --set set --in change"));
        (ran.code, String::from_utf8(ran.stdout).unwrap())
    }
}

/// Alice is a member, and bob is revoked.
fn team() -> Desk {
    let desk = Desk::new();
    desk.run(&format!("{INIT} --name owner")).ok();
    for (operation, who) in [(Add, "alice"), (Add, "bob"), (Revoke, "bob")] {
        desk.propose(operation, who);
        assert_eq!(desk.judge("apply").0, 0);
    }
    desk
}

#[test]
fn init_makes_a_private_set_and_never_replaces_one() {
    let desk = Desk::new();
    let said = desk.run(INIT).ok();
    assert!(said.contains(&format!("anchor {}", short("owner"))) && said.contains(&desk.digest()));
    let before = desk.text("set");
    desk.run(&format!("{INIT} --anchor bob.pub")).fails(1, "exists");
    assert_eq!((desk.text("set"), desk.mode("set")), (before, 0o600));
}

#[test]
fn verify_says_what_apply_does_and_a_change_applies_once() {
    let desk = team();
    desk.propose(Add, "station");
    let (before, foretold) = (desk.text("set"), desk.judge("verify"));
    assert_eq!(desk.text("set"), before);
    assert_eq!(desk.judge("apply"), foretold);
    let line = format!("applied add station {} by owner serial 4 digest {}\n", short("station"), desk.digest());
    assert_eq!(foretold, (0, line));
    let (code, again) = desk.judge("apply");
    assert!(code == 1 && again.starts_with("refused ") && again.lines().count() == 1, "{again}");
}

#[test]
fn of_rival_changes_made_at_once_only_one_applies() {
    let desk = team();
    desk.propose(Revoke, "alice");
    let applied = std::thread::scope(|scope| {
        let rivals = [(); 8].map(|()| scope.spawn(|| desk.judge("apply").0));
        rivals.map(|rival| rival.join().unwrap()).iter().filter(|&&code| code == 0).count()
    });
    assert_eq!(applied, 1);
}

#[test]
fn no_change_is_none_and_a_malformed_one_is_refused() {
    let desk = team();
    desk.propose(Add, "station");
    let (change, before) = (desk.text("change"), desk.text("set"));
    for line in ["trust-serial: x", "trust-sig: !", "trust-subject: nobody", "trust-utc: yesterday"] {
        desk.write("change", format!("{change}{line}\n"));
        let key = line.split(' ').next().unwrap();
        assert_eq!(desk.judge("apply"), (1, format!("refused the change's `{key}` line is missing or unreadable\n")));
    }
    desk.write("change", "id: 1\nstep: env\n");
    assert_eq!((desk.judge("apply"), desk.text("set")), ((3, "none\n".into()), before));
}

#[test]
fn show_has_stocks_layout_however_the_files_were_saved() {
    let desk = team();
    let (digest, [owner, alice, bob]) = (desk.digest(), ["owner", "alice", "bob"].map(short));
    let shown = format!(
        "estate:  acme\nstation: db-a\nserial:  3\ndigest:  {digest}\n\
         members: owner={owner} alice={alice} bob={bob} REVOKED\n\
         anchor:  owner            {owner}   changes only on this machine\n\
         member:  alice            {alice}   added {TIME} by owner\n\
         member:  bob              {bob}   REVOKED {TIME} by owner\n"
    );
    desk.propose(Add, "station");
    for (set, change) in as_saved(&desk.text("set")).into_iter().zip(as_saved(&desk.text("change"))) {
        desk.write("set", set);
        desk.write("change", change);
        assert_eq!(desk.run("trust show --set set").ok(), shown);
        assert_eq!(desk.run("trust digest --set set").ok(), format!("{digest}\n"));
        assert_eq!(desk.judge("verify").0, 0);
    }
}

#[test]
fn a_newer_set_is_refused_untouched() {
    let desk = team();
    let newer = desk.text("set").replace("version: 1", "version: 2");
    desk.write("set", &newer);
    desk.run("trust anchor --set set --anchor station.pub").fails(1, "version 2");
    desk.run("trust apply --set set --in change").fails(1, "version 2");
    assert_eq!(desk.text("set"), newer);
}

#[test]
fn a_new_anchor_keeps_the_members_and_shuts_out_the_old_key() {
    let desk = team();
    desk.run("trust anchor --set set --anchor bob.pub").fails(1, "revoked");
    desk.run(&format!("trust anchor --set set --anchor {}", person("station").public())).ok();
    let shown = desk.run("trust show --set set").ok();
    assert!(shown.contains("serial:  4\n") && shown.contains(&format!("members: owner={} alice=", short("station"))));
    desk.open("--set set --peer owner.pub", &[&desk.request("owner", 1, "x")]).fails(1, "");
}

#[test]
fn open_takes_its_senders_from_the_set_and_reports_a_revoked_one() {
    let desk = team();
    let (alice, bob) = (desk.request("alice", 1, "a"), desk.request("bob", 2, "b"));
    assert_eq!(desk.open("--set set --author-out author", &[&alice, &bob]).ok(), "1\na");
    assert_eq!(desk.text("author"), format!("alice {}\n", short("alice")));
    let said = format!("bob {}, who was revoked {TIME} by owner\n", short("bob"));
    desk.open("--set set --peer bob.pub --min-seq 5", &[&alice, &bob]).fails(4, &said);
    desk.open("--set set --peer absent", &[&alice]).fails(1, "absent");
}
