//! `trust`: a trusted set's file, handled on the station's machine. No verb here signs a change.

use std::path::Path;

use seal_bin::cli::{Args, Flag, Verb, print};
use seal_bin::{Failure, Result, files, keys, now, trust_file};
use seal_core::Name;
use seal_core::hex::Hex;
use seal_core::trust::{Change, TrustedSet};

use super::{given, needed};

const SET: Flag = Flag::with("set", "FILE", "the trusted set");
const IN: Flag = Flag::with("in", "FILE", "a signed change, or a whole request that holds one");
const ANCHOR: Flag = Flag::with("anchor", "PUB", "the anchor's public key, or a file that holds it");
const NAME: Flag = Flag::with("name", "NAME", "what to call the anchor");

pub const INIT: Verb = Verb {
    name: "trust init",
    synopsis: "--set FILE --estate NAME --station NAME --anchor PUB [--name NAME]",
    about: "Create a trusted set. An existing file is never replaced.",
    flags: &[
        SET,
        Flag::with("estate", "NAME", "the estate"),
        Flag::with("station", "NAME", "the station"),
        ANCHOR,
        NAME,
    ],
    example: "heliograph-seal trust init --set trusted-set --estate acme --station db-a --anchor owner.pub",
    run: init,
};

pub const SHOW: Verb = Verb {
    name: "trust show",
    synopsis: "--set FILE",
    about: "List who is in a trusted set.",
    flags: &[SET],
    example: "heliograph-seal trust show --set trusted-set",
    run: show,
};

pub const DIGEST: Verb = Verb {
    name: "trust digest",
    synopsis: "--set FILE",
    about: "Print a trusted set's digest.",
    flags: &[SET],
    example: "heliograph-seal trust digest --set trusted-set",
    run: |args| print(format_args!("{}\n", Hex(&trust_file::load(path(args)?)?.digest()))),
};

pub const VERIFY: Verb = Verb {
    name: "trust verify",
    synopsis: "--set FILE --in FILE",
    about: "Print what `trust apply` would, and write nothing.",
    flags: &[SET, IN],
    example: "heliograph-seal trust verify --set trusted-set --in request",
    run: |args| change(args, |_| Ok(())),
};

pub const APPLY: Verb = Verb {
    name: "trust apply",
    synopsis: "--set FILE --in FILE",
    about: "Check a signed change and make it.\n\nPrints `applied ...` (exit 0), `refused ...` (1) or `none` (3).",
    flags: &[SET, IN],
    example: "heliograph-seal trust apply --set trusted-set --in request",
    run: apply,
};

pub const REANCHOR: Verb = Verb {
    name: "trust anchor",
    synopsis: "--set FILE --anchor PUB [--name NAME]",
    about: "Replace a trusted set's anchor, and keep its members.",
    flags: &[SET, ANCHOR, NAME],
    example: "heliograph-seal trust anchor --set trusted-set --anchor new-owner.pub",
    run: reanchor,
};

fn init(args: &mut Args) -> Result<u8> {
    let (path, key) = (path(args)?, keys::load_peer(needed(args, "anchor")?)?);
    let [estate, station] = ["estate", "station"].map(|flag| name(needed(args, flag)?, flag));
    let anchor = name(given(args, "name").unwrap_or("anchor".as_ref()), "name")?;
    let set = TrustedSet::new(estate?, station?, anchor, key, now());
    trust_file::create(&set, path)?;
    announce(&set, path)
}

fn reanchor(args: &mut Args) -> Result<u8> {
    let (path, key) = (path(args)?, keys::load_peer(needed(args, "anchor")?)?);
    let _lock = trust_file::lock(path)?;
    let mut set = trust_file::load(path)?;
    let anchor = given(args, "name").map_or_else(|| Ok(set.anchor().name.clone()), |text| name(text, "name"))?;
    set.replace_anchor(anchor, key, now()).map_err(|refusal| {
        Failure::new(format_args!("cannot replace the anchor: {refusal}"))
            .next("give a key and a name that are new to the set")
    })?;
    trust_file::save(&set, path)?;
    announce(&set, path)
}

fn announce(set: &TrustedSet, path: &Path) -> Result<u8> {
    let (anchor, fingerprint) = (&set.anchor().name, set.anchor().key.fingerprint());
    print(format_args!(
        "wrote {}\nanchor: {anchor} {}\nserial: {}\ndigest: {}\n",
        path.display(),
        fingerprint.short(),
        set.serial(),
        Hex(&set.digest())
    ))
}

fn show(args: &mut Args) -> Result<u8> {
    let set = trust_file::load(path(args)?)?;
    let mut text = format!("estate:  {}\nstation: {}\nserial:  {}\n", set.estate(), set.station(), set.serial());
    text += &format!("digest:  {}\nmembers: {}\n", Hex(&set.digest()), set.members_line());
    for (index, entry) in set.entries().enumerate() {
        let (role, history) = match index {
            0 => ("anchor", "changes only on this machine".into()),
            _ if entry.is_revoked() => ("member", format!("REVOKED {} by {}", entry.revoked.at(), entry.revoked.by())),
            _ => ("member", format!("added {} by {}", entry.added.at(), entry.added.by())),
        };
        text += &format!("{role}:  {:16} {}   {history}\n", entry.name, entry.key.fingerprint().short());
    }
    print(text)
}

fn apply(args: &mut Args) -> Result<u8> {
    let path = path(args)?;
    let _lock = trust_file::lock(path)?;
    change(args, |set| trust_file::save(set, path))
}

/// Applies the change to a copy of the set, which `keep` may save, and prints stock's one line.
fn change(args: &Args, keep: impl Fn(&TrustedSet) -> Result<()>) -> Result<u8> {
    let mut set = trust_file::load(path(args)?)?;
    let Some(change) = Change::parse(&files::read_text(needed(args, "in")?.as_ref())?).transpose() else {
        return print("none\n").map(|_| 3);
    };
    let applied = change.and_then(|change| set.apply(&change, now()).map(|()| change)).map_err(Failure::new);
    match applied.and_then(|change| keep(&set).map(|()| change)) {
        Ok(Change { operation, subject: (name, key), author: (author, _), .. }) => print(format_args!(
            "applied {} {name} {} by {author} serial {} digest {}\n",
            operation.as_str(),
            key.fingerprint().short(),
            set.serial(),
            Hex(&set.digest())
        )),
        Err(failure) => print(format_args!("refused {}\n", Failure::new(failure.cause))).map(|_| 1),
    }
}

fn path(args: &Args) -> Result<&Path> {
    args.finish()?;
    needed(args, "set").map(Path::new)
}

fn name(text: &std::ffi::OsStr, flag: &str) -> Result<Name> {
    let text = text.to_string_lossy();
    text.parse()
        .map_err(|why| Failure::new(format_args!("cannot use --{flag} {text}: {why}")).next("choose another name"))
}
