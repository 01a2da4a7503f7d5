//! A host's `/sys`: its interfaces, and one socket of plain cores.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::{fs, io};

use wireup_sim::hosting::HostView;

use super::{MEMORY, cores, links};

pub(super) fn write(sys: &Path, view: HostView, host: usize) -> io::Result<()> {
    let put = |folder: &str, files: &[(&str, String)]| {
        fs::create_dir_all(sys.join(folder))?;
        files.iter().try_for_each(|(name, text)| {
            fs::write(sys.join(folder).join(name), format!("{text}\n"))
        })
    };
    put("class/net", &[])?;
    for link in links(view, host) {
        let name = &link.interface.name;
        let folder = format!("devices/virtual/net/{name}");
        let files = [
            ("address", link.mac.map(|byte| format!("{byte:02x}")).join(":")),
            ("addr_len", "6".to_owned()),
            ("carrier", u8::from(link.is_running()).to_string()),
            ("dev_id", "0x0".to_owned()),
            (
                "flags",
                format!("{:#x}", link.flags() & !(libc::IFF_RUNNING | libc::IFF_LOWER_UP) as u32),
            ),
            ("ifindex", link.index.to_string()),
            ("iflink", link.index.to_string()),
            ("mtu", link.interface.mtu.to_string()),
            ("operstate", link.state().1.to_owned()),
            ("speed", link.speed().map_or("-1".to_owned(), |speed| speed.to_string())),
            ("type", link.hardware_type().to_string()),
        ];
        put(&folder, &files)?;
        if link.is_bridge {
            put(&format!("{folder}/bridge"), &[])?;
        }
        symlink(format!("../../{folder}"), sys.join("class/net").join(name))?;
    }

    let count = cores(view);
    let (all, all_mask) = (format!("0-{}", count - 1), mask(count, |_| true));
    put("devices/system/cpu", &["online", "possible", "present"].map(|name| (name, all.clone())))?;
    for core in 0..count {
        let files = [
            ("core_id", core.to_string()),
            ("physical_package_id", "0".to_owned()),
            ("core_siblings", all_mask.clone()),
            ("core_siblings_list", all.clone()),
            ("thread_siblings", mask(count, |other| other == core)),
            ("thread_siblings_list", core.to_string()),
        ];
        put(&format!("devices/system/cpu/cpu{core}/topology"), &files)?;
    }
    put("devices/system/node", &["online", "possible"].map(|name| (name, "0".to_owned())))?;
    let memory = format!("Node 0 MemTotal: {0} kB\nNode 0 MemFree: {0} kB", MEMORY >> 10);
    let node = [
        ("cpumap", all_mask),
        ("cpulist", all),
        ("distance", "10".to_owned()),
        ("meminfo", memory),
    ];
    put("devices/system/node/node0", &node)
}

/// A set of cores as Linux prints it: words of 32 bits, the highest first.
pub(super) fn mask(count: u32, has: impl Fn(u32) -> bool) -> String {
    let word = |index: u32| {
        let cores = (32 * index..count.min(32 * index + 32)).filter(|&core| has(core));
        format!("{:08x}", cores.fold(0u32, |word, core| word | 1 << (core % 32)))
    };
    (0..count.div_ceil(32)).rev().map(word).collect::<Vec<_>>().join(",")
}
