//! `wireup collect`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::{Path, PathBuf};

use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use serde_json::{Value, json};
use wireup_real::Collected;

use crate::exit::Failure;
use crate::output::{Readers, print, print_json, write_file_for, write_new_file};
use crate::overwrite::Overwrite;

#[derive(Args)]
#[command(after_help = "Example:\n  srun -N 16 wireup collect --out hosts && wireup explain hosts")]
pub(crate) struct CollectArgs {
    /// The folder in which to write HOST.wireup.json
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Use this instead of the host name, where hosts share one
    #[arg(long, value_name = "HOST", value_parser = NonEmptyStringValueParser::new())]
    name: Option<String>,
    #[command(flatten)]
    overwrite: Overwrite,
    /// Print one JSON object instead of the file's name
    #[arg(long)]
    json: bool,
}

pub(crate) fn collect(args: &CollectArgs) -> Result<bool, Failure> {
    let collected = Collected::read(args.name.as_deref())?;
    // A host name may hold anything, and must neither leave the folder nor hide the file.
    let stem = collected.host().replace(|c: char| !c.is_alphanumeric() && !"-_.".contains(c), "_");
    let stem = if stem.is_empty() || stem.starts_with('.') { format!("_{stem}") } else { stem };
    let path = args.out.join(format!("{stem}.wireup.json"));
    fs::create_dir_all(&args.out).map_err(|error| Failure::writing(&args.out, &error))?;
    // Only root may list a firewall, so its rules are not for everyone who can read the folder.
    let readers = if collected.has_firewall() { Readers::Owner } else { Readers::Usual };
    store(&path, &collected, readers, args.overwrite)?;
    if readers == Readers::Owner {
        hand_over(&path, &args.out);
    }
    let unread = collected.unread_firewall();
    if args.json {
        print_json(
            &json!({ "format": 1, "host": collected.host(), "file": path.to_string_lossy(), "unread_firewall": unread }),
        )?;
    } else {
        print(&format!("wrote {}\n", path.display()))?;
        if let Some(why) = unread {
            eprintln!("warning: the firewall of {} could not be read: {why}", collected.host());
        }
    }
    Ok(true)
}

/// Gives the file to whoever ran `sudo`, or else to the folder's owner, who will want to read it.
fn hand_over(file: &Path, folder: &Path) {
    let asker = std::env::var("SUDO_UID").ok().and_then(|uid| uid.parse().ok());
    let owner = asker.or_else(|| Some(fs::metadata(folder).ok()?.uid()));
    // Where that is not allowed, the file stays with its maker.
    let _ = lchown(file, owner, None);
}

/// Hosts of one name may write at the same time, so the file is first made only if it is not there.
fn store(
    path: &Path,
    collected: &Collected,
    readers: Readers,
    overwrite: Overwrite,
) -> Result<(), Failure> {
    let text = serde_json::to_string_pretty(collected).expect("a capture is plain data") + "\n";
    match write_new_file(readers, path, &text) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        written => return written.map_err(|error| Failure::writing(path, &error)),
    }
    let old = fs::read(path).ok().and_then(|old| serde_json::from_slice(&old).ok());
    if overwrite.force || old.is_some_and(|old| is_same_host(&old, &json!(collected))) {
        return write_file_for(readers, path, |file| file.write_all(text.as_bytes()));
    }
    Err(Failure::bad_input(format!(
        "{} is not a capture of this host; where hosts share a name give each a --name, or give --force to replace it",
        path.display()
    )))
}

/// Interfaces and addresses come and go, but two hosts of one name differ on an interface that both have.
fn is_same_host(old: &Value, new: &Value) -> bool {
    let (before, now) = (addresses(old), addresses(new));
    let differs = |(name, nets): (&&str, &BTreeSet<&str>)| {
        now.get(name).is_some_and(|others| others.is_disjoint(nets))
    };
    let shares_an_interface = before.keys().any(|name| now.contains_key(name));
    old["host"] == new["host"]
        && (before == now || (shares_an_interface && !before.iter().any(differs)))
}

/// Those of each interface that has any, apart from loopback.
fn addresses(capture: &Value) -> BTreeMap<&str, BTreeSet<&str>> {
    let mut found = BTreeMap::<_, BTreeSet<_>>::new();
    for interface in capture["interfaces"].as_array().into_iter().flatten() {
        let Some(name) = interface["name"].as_str().filter(|&name| name != "lo") else { continue };
        let addresses = interface["addresses"].as_array().into_iter().flatten();
        for net in addresses.filter_map(|address| address["net"].as_str()) {
            found.entry(name).or_default().insert(net);
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn capture(host: &str, interfaces: &[(&str, &str)]) -> Value {
        let interface =
            |&(name, net): &(&str, &str)| json!({ "name": name, "addresses": [{ "net": net }] });
        let interfaces: Vec<_> = interfaces.iter().map(interface).collect();
        json!({ "host": host, "interfaces": interfaces })
    }

    #[test]
    fn a_host_is_known_by_its_name_and_its_addresses() {
        let docker = ("docker0", "172.17.0.1/16");
        let old = capture("n", &[("eth0", "10.0.0.1/24"), docker]);
        assert!(is_same_host(&old, &capture("n", &[("eth0", "10.0.0.1/24")])));
        assert!(!is_same_host(&old, &capture("m", &[("eth0", "10.0.0.1/24"), docker])));
        assert!(!is_same_host(&old, &capture("n", &[("eth0", "10.0.0.2/24"), docker])));
        assert!(!is_same_host(&old, &capture("n", &[("eno1", "10.0.0.2/24")])));
    }
}
