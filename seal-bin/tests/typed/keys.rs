//! Key files, and keys that are typed or pasted.

use seal_core::Identity;
use zeroize::Zeroizing;

use crate::{Desk, Ran, as_saved, person, short};

fn secret(identity: &Identity) -> String {
    identity.expose_text(&mut Zeroizing::new([0; 86])).into()
}

#[test]
fn keygen_writes_stocks_file_privately_and_never_replaces_one() {
    let desk = Desk::new();
    let said = desk.run("keygen --out new/dir/k").ok();
    let made = seal_bin::keys::load_identity(&desk.path("new/dir/k")).unwrap();
    let (secret, public) = (secret(&made), made.public());
    let file = format!("{{\n  \"version\": 1,\n  \"secret\": \"{secret}\",\n  \"public\": \"{public}\"\n}}\n");
    assert!(said.starts_with(&format!("wrote new/dir/k\nfingerprint: {}\n", public.fingerprint().short())));
    assert_eq!((desk.mode("new/dir/k"), desk.mode("new/dir"), desk.mode("new")), (0o600, 0o700, 0o700));

    std::os::unix::fs::symlink("nowhere", desk.path("dangling")).unwrap();
    for taken in ["new/dir/k", "new/dir", "dangling"] {
        desk.run(&format!("keygen --out {taken}")).fails(1, "never replaced");
    }
    assert_eq!(desk.text("new/dir/k"), file);
    assert!(!desk.path("nowhere").exists());
}

#[test]
fn keys_load_however_they_were_saved() {
    let (desk, fingerprint) = (Desk::new(), short("alice") + "\n");
    let public = desk.text("alice.pub");
    let wrapped = format!("{}\n{}", &public[..72], &public[72..]);
    for (flag, text) in [
        ("identity", desk.text("alice.key")),
        ("peer", desk.text("alice.key")),
        ("peer", public),
        ("peer", wrapped.clone()),
    ] {
        for saved in as_saved(&text) {
            desk.write("saved", saved);
            assert_eq!(desk.run(&format!("fingerprint --{flag} saved")).ok(), fingerprint);
        }
    }
    assert_eq!(Ran::of(desk.command("fingerprint --peer").arg(wrapped)).ok(), fingerprint);
}

#[test]
fn every_generated_key_is_a_usable_peer_even_one_that_starts_with_a_hyphen() {
    let keys: Vec<_> = (0..=255).map(|seed| *Identity::from_bytes(&[seed; 64]).public()).collect();
    keys.iter().for_each(|key| assert_eq!(seal_bin::keys::parse_peer(&key.to_string(), ""), Ok(*key)));
    let key = keys.iter().find(|key| key.to_string().starts_with('-')).unwrap();
    for spelling in ["--peer ", "--peer=", "-peer ", "-peer="] {
        let printed = Desk::new().run(&format!("fingerprint {spelling}{key}")).ok();
        assert_eq!(printed, format!("{}\n", key.fingerprint().short()));
    }
}

#[test]
fn a_secret_given_for_a_public_key_is_refused_and_not_repeated() {
    let desk = Desk::new();
    let secrets: Vec<_> = (0..=255).map(|seed| secret(&Identity::from_bytes(&[seed; 64]))).collect();
    let taken = secrets.iter().filter(|secret| seal_bin::keys::parse_peer(secret, "").is_ok()).count();
    assert!(taken <= 2, "{taken} of 256");

    let secret = secret(&person("alice"));
    desk.write("bare", &secret);
    desk.write("half", format!(r#"{{"secret":"{secret}"}}"#));
    for (line, cause) in [
        (format!("seal --identity bob.key --to {secret}"), "it is a secret key"),
        (format!("seal --identity bob.key --to {}", &secret[..80]), "86 characters"),
        ("seal --identity bob.key --to bare".into(), "it is a secret key"),
        ("seal --identity bob.key --to half".into(), "only a secret key"),
        (format!("public --identity {secret}"), "the name of a key file"),
        (format!(r#"public --identity {{"secret":"{secret}"}}"#), "the name of a key file"),
        ("public --identity bare".into(), "a bare key"),
    ] {
        assert!(!desk.run(&line).fails(1, cause).contains(&secret[..40]));
    }
}

#[test]
fn a_file_of_the_wrong_kind_is_named_for_what_it_is() {
    let desk = Desk::new();
    desk.run("public --identity alice.pub").fails(1, "a public key, not a secret one");
    let (age, key_file) = (format!("age1{}", "q".repeat(58)), desk.text("alice.key"));
    for (text, cause) in [
        (format!("# public key: {age}\nAGE-SECRET-KEY-1{}\n", "Q".repeat(58)), "an age key"),
        (age.clone(), "an age key"),
        ("ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 alice@example.com\n".into(), "an SSH key"),
        ("-----BEGIN OPENSSH PRIVATE KEY-----\nAAAA\n".into(), "an SSH key"),
        ("-----BEGIN RSA PRIVATE KEY-----\nAAAA\n".into(), "a PEM key"),
        ("\r\n".into(), "empty"),
        (key_file[..60].into(), "cut short"),
        (key_file.replace("\"version\": 1", "\"version\": 2"), "a newer"),
    ] {
        desk.write("other", text);
        desk.run("fingerprint --identity other").fails(1, cause);
        desk.run("fingerprint --peer other").fails(1, cause);
    }
    desk.run(&format!("seal --identity alice.key --to {age}")).fails(1, "an age key");
    desk.run("seal --identity alice.key --to age1").fails(1, "cannot read age1");
}

#[test]
fn no_output_option_replaces_the_key() {
    let (desk, route) = (Desk::new(), "--peer bob.pub --estate e --station s --dir c2s --kind request");
    let before = desk.text("alice.key");
    desk.run("seal --identity alice.key --to bob.pub --out ./alice.key").fails(2, "never replaced");
    desk.run(&format!("seal --identity alice.key {route} --in bob.pub --out alice.key")).fails(2, "never replaced");
    assert_eq!(desk.text("alice.key"), before);
}
